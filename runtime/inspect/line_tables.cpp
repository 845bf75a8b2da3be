// The inspections that read patterns and offsets.
#include <algorithm>
#include <cstring>
#include <numeric>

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

int64_t pieces_in(int64_t length, int64_t limit) { return length <= limit ? 1 : (length - 1) / limit + 1; }

// In the lines' order. The pieces of one line differ in length by one at most.
template <class Visitor>
void for_each_piece(const Integers& offsets, int64_t limit, const Visitor& visit) {
  int64_t slot = 0;
  for (int64_t line = 0; line + 1 < offsets.size(); ++line) {
    int64_t begin = offsets[line];
    const int64_t length = offsets[line + 1] - begin;
    if (length <= limit) {
      visit(Piece{line, begin, begin + length, -1});
      continue;
    }
    for (int64_t piece = 0, count = pieces_in(length, limit); piece < count; ++piece) {
      const int64_t end = begin + length / count + (piece < length % count ? 1 : 0);
      visit(Piece{line, begin, end, slot++});
      begin = end;
    }
  }
}

void write_piece(Integers& table, int64_t place, const Piece& piece) {
  table.set(4 * place, piece.line);
  table.set(4 * place + 1, piece.begin);
  table.set(4 * place + 2, piece.end);
  table.set(4 * place + 3, piece.slot);
}

// A counting sort, which needs no copy of the pieces.
void write_longest_first(Integers& table, const Integers& offsets, int64_t limit, int64_t longest) {
  std::vector<int64_t> places(longest + 1);
  for_each_piece(offsets, limit, [&](const Piece& piece) { ++places[longest - piece.length()]; });
  std::exclusive_scan(places.begin(), places.end(), places.begin(), int64_t{0});
  for_each_piece(offsets, limit,
                 [&](const Piece& piece) { write_piece(table, places[longest - piece.length()]++, piece); });
}

void write_in_windows(Integers& table, const Integers& offsets, int64_t limit, int64_t sort_window) {
  std::vector<Piece> window;
  int64_t written = 0;
  const auto flush = [&] {
    std::ranges::stable_sort(window, std::greater(), &Piece::length);
    for (const Piece& piece : window) write_piece(table, written++, piece);
    window.clear();
  };
  for_each_piece(offsets, limit, [&](const Piece& piece) {
    if (sort_window <= 1) return write_piece(table, written++, piece);
    window.push_back(piece);
    if (std::ssize(window) >= sort_window) flush();
  });
  flush();
}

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
  int64_t longest = 0;
  for (int64_t line = 0; line < lines; ++line) {
    const int64_t length = offsets[line + 1] - offsets[line];
    const int64_t count = pieces_in(length, request.limit);
    longest = std::max(longest, std::min(length, request.limit));
    result.piece_count += count;
    result.slot_count += count > 1 ? count : 0;
  }
  result.pieces = table_for(request.pieces, 4 * result.piece_count);
  result.slots = table_for(request.slots, 2 * result.slot_count);

  if (request.pieces && request.sort_window >= result.piece_count) {
    write_longest_first(result.pieces, offsets, request.limit, longest);
  } else if (request.pieces) {
    write_in_windows(result.pieces, offsets, request.limit, request.sort_window);
  }
  for (int64_t line = 0, first = 0; 2 * first < result.slots.size(); ++line) {
    const int64_t count = pieces_in(offsets[line + 1] - offsets[line], request.limit);
    if (count == 1) continue;
    for (int64_t slot = first; slot < first + count; ++slot) {
      result.slots.set(2 * slot, first);
      result.slots.set(2 * slot + 1, count);
    }
    first += count;
  }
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
