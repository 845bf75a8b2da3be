// The inspections that read patterns and offsets.
#include <algorithm>
#include <cstring>
#include <numeric>
#include <tuple>

#include "runtime/inspect/tables.h"

namespace sparloom::inspect {
namespace {

Integers table_for(const ir::Buffer& buffer, int64_t size) {
  return buffer ? Integers(buffer->type, size) : Integers();
}

GroupedEntries copy_entries(const ir::GroupEntries& request, Pattern& pattern, ir::Type index_type) {
  GroupedEntries result;
  if (request.indices && request.indices->type != index_type) {
    result.indices = pattern.indices().converted_to(request.indices->type);
  }
  result.positions = table_for(request.positions, pattern.description().length);
  for (int64_t at = 0; at < result.positions.size(); ++at) result.positions.set(at, at);
  return result;
}

// A counting sort, which keeps the stored order within each line.
GroupedEntries sort_entries(const ir::GroupEntries& request, Pattern& pattern) {
  const int64_t length = pattern.description().length;
  GroupedEntries result = {.indices = table_for(request.indices, length),
                           .positions = table_for(request.positions, length)};
  const bool wants_indices = static_cast<bool>(request.indices);
  const bool wants_positions = static_cast<bool>(request.positions);
  if (!wants_indices && !wants_positions) return result;

  const Integers& starts = pattern.line_offsets(request.axis);
  Integers next(starts.type(), starts.size());
  std::memcpy(next.owner().get(), starts.data(), starts.bytes());
  const bool by_rows = request.axis == 1;
  pattern.for_each_entry([&](int64_t position, int64_t row, int64_t column) {
    const int64_t line = by_rows ? row : column;
    const int64_t at = next[line];
    next.set(line, at + 1);
    if (wants_indices) result.indices.set(at, by_rows ? column : row);
    if (wants_positions) result.positions.set(at, position);
  });
  const int64_t entries = pattern.end() - pattern.begin();
  if (wants_indices) result.indices.fill(entries, length, 0);
  if (wants_positions) result.positions.fill(entries, length, 0);
  return result;
}

struct Piece {
  int64_t line, begin, end, slot;

  int64_t length() const { return end - begin; }
};

// Writes pieces to their table a window at a time.
class PieceWriter {
 public:
  PieceWriter(Integers& table, int64_t sort_window) : table_(table), sort_window_(sort_window) {}

  void add(const Piece& piece) {
    if (sort_window_ <= 1) {
      write(written_++, piece);
      return;
    }
    window_.push_back(piece);
    if (std::ssize(window_) == sort_window_) flush();
  }

  void flush() {
    if (window_.empty()) return;
    const int64_t longest = std::ranges::max(window_, {}, &Piece::length).length();
    if (longest > 8 * std::ssize(window_)) {
      std::ranges::sort(window_, {}, [](const Piece& piece) {
        return std::tuple(-piece.length(), piece.line, piece.begin);
      });
      for (const Piece& piece : window_) write(written_++, piece);
    } else {
      places_.assign(longest + 1, 0);
      for (const Piece& piece : window_) ++places_[longest - piece.length()];
      std::exclusive_scan(places_.begin(), places_.end(), places_.begin(), written_);
      for (const Piece& piece : window_) write(places_[longest - piece.length()]++, piece);
      written_ += std::ssize(window_);
    }
    window_.clear();
  }

 private:
  void write(int64_t place, const Piece& piece) {
    if (table_.size() == 0) return;
    table_.set(4 * place, piece.line);
    table_.set(4 * place + 1, piece.begin);
    table_.set(4 * place + 2, piece.end);
    table_.set(4 * place + 3, piece.slot);
  }

  Integers& table_;
  int64_t sort_window_;
  int64_t written_ = 0;
  std::vector<Piece> window_;
  std::vector<int64_t> places_;
};

int64_t pieces_in(int64_t length, int64_t limit) { return length <= limit ? 1 : (length - 1) / limit + 1; }

}  // namespace

GroupedEntries group_entries(const ir::GroupEntries& request, Pattern& pattern, ir::Type index_type) {
  GroupedEntries result = pattern.is_native(request.axis) ? copy_entries(request, pattern, index_type)
                                                          : sort_entries(request, pattern);
  if (request.offsets)
    result.offsets = pattern.line_offsets(request.axis).converted_to(request.offsets->type);
  return result;
}

Pieces cut_lines(const ir::CutLines& request, const Integers& offsets) {
  if (request.limit < 1) throw ir::InternalError("a piece must be able to hold an entry");
  const int64_t lines = offsets.size() - 1;
  Pieces result;
  for (int64_t line = 0; line < lines; ++line) {
    const int64_t count = pieces_in(offsets[line + 1] - offsets[line], request.limit);
    result.piece_count += count;
    result.slot_count += count > 1 ? count : 0;
  }
  result.pieces = table_for(request.pieces, 4 * result.piece_count);
  result.slots = table_for(request.slots, 2 * result.slot_count);

  PieceWriter writer(result.pieces, request.sort_window);
  int64_t first_slot = 0;
  for (int64_t line = 0; line < lines; ++line) {
    int64_t begin = offsets[line];
    const int64_t length = offsets[line + 1] - begin;
    const int64_t count = pieces_in(length, request.limit);
    if (count == 1) {
      writer.add({line, begin, begin + length, -1});
      continue;
    }
    for (int64_t piece = 0; piece < count; ++piece) {
      const int64_t end = begin + length / count + (piece < length % count ? 1 : 0);
      const int64_t slot = first_slot + piece;
      writer.add({line, begin, end, slot});
      begin = end;
      if (!request.slots) continue;
      result.slots.set(2 * slot, first_slot);
      result.slots.set(2 * slot + 1, count);
    }
    first_slot += count;
  }
  writer.flush();
  return result;
}

Integers expand_lines(const ir::ExpandLines& request, const Integers& offsets, int64_t length) {
  if (!request.lines) return {};
  const int64_t lines = offsets.size() - 1;
  Integers result(request.lines->type, length);
  result.fill(0, offsets[0], -1);
  for (int64_t line = 0; line < lines; ++line) result.fill(offsets[line], offsets[line + 1], line);
  result.fill(offsets[lines], length, -1);
  return result;
}

}  // namespace sparloom::inspect
