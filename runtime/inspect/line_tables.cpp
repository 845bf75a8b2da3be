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

int64_t pieces_in(int64_t length, int64_t limit) { return (length - 1) / limit + 1; }

// In the lines' order. The pieces of one line differ in length by one at most.
template <class Offset, class Visitor>
void for_each_piece(std::span<const Offset> offsets, int64_t limit, const Visitor& visit) {
  int64_t slot = 0;
  for (int64_t line = 0; line + 1 < std::ssize(offsets); ++line) {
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

// Lists an aligned run of lines as one warp's work if they are short enough, and otherwise its two halves.
template <class Offset>
void add_gangs(std::span<const Offset> offsets, int64_t first, int64_t width_bits,
               const ir::CutLines& request, std::vector<Piece>& gangs) {
  const int64_t count = ir::kWarpWidth >> width_bits;
  const int64_t past = std::min(first + count, std::ssize(offsets) - 1);
  int64_t longest = 0;
  for (int64_t line = first; line < past; ++line)
    longest = std::max<int64_t>(longest, offsets[line + 1] - offsets[line]);
  if (first >= past || (count == 1 && longest > request.limit)) return;
  if (count == 1 || longest <= std::min(request.lane_terms << width_bits, request.limit)) {
    gangs.push_back({first, offsets[first], offsets[past], width_bits - ir::CutLines::kWholeWarp - 1});
    return;
  }
  add_gangs(offsets, first, width_bits + 1, request, gangs);
  add_gangs(offsets, first + count / 2, width_bits + 1, request, gangs);
}

// The pieces of long lines come first, since they take longest.
template <class Offset>
std::vector<Piece> gangs_of(std::span<const Offset> offsets, const ir::CutLines& request) {
  std::vector<Piece> gangs;
  for_each_piece(offsets, request.limit, [&](const Piece& piece) {
    if (piece.slot >= 0) gangs.push_back(piece);
  });
  for (int64_t first = 0; first + 1 < std::ssize(offsets); first += ir::kWarpWidth)
    add_gangs(offsets, first, 0, request, gangs);
  return gangs;
}

// `longest` bounds the pieces' lengths.
template <class Field, class Offset>
void write_pieces(Field* table, int64_t count, std::span<const Offset> offsets, const ir::CutLines& request,
                  int64_t longest, const std::vector<Piece>& gangs) {
  const auto write = [table](int64_t place, const Piece& piece) {
    Field* fields = table + 4 * place;
    for (const int64_t field : {piece.line, piece.begin, piece.end, piece.slot})
      *fields++ = static_cast<Field>(field);
  };
  int64_t written = 0;
  if (request.lane_terms > 0) {
    for (const Piece& gang : gangs) write(written++, gang);
    return;
  }
  if (request.sort_window <= 1)
    return for_each_piece(offsets, request.limit, [&](const Piece& piece) { write(written++, piece); });
  if (request.sort_window >= count) {
    // A counting sort, which needs no copy of the pieces.
    std::vector<int64_t> places(longest + 1);
    for_each_piece(offsets, request.limit, [&](const Piece& piece) { ++places[longest - piece.length()]; });
    std::exclusive_scan(places.begin(), places.end(), places.begin(), int64_t{0});
    return for_each_piece(offsets, request.limit,
                          [&](const Piece& piece) { write(places[longest - piece.length()]++, piece); });
  }
  std::vector<Piece> window;
  const auto flush = [&] {
    std::ranges::stable_sort(window, std::greater(), &Piece::length);
    for (const Piece& piece : window) write(written++, piece);
    window.clear();
  };
  for_each_piece(offsets, request.limit, [&](const Piece& piece) {
    window.push_back(piece);
    if (std::ssize(window) == request.sort_window) flush();
  });
  flush();
}

template <class Offset>
Pieces cut(const ir::CutLines& request, std::span<const Offset> offsets) {
  std::vector<int64_t> siblings;  // of each line that is cut
  int64_t longest = 0;
  for (size_t line = 0; line + 1 < offsets.size(); ++line) {
    const int64_t length = offsets[line + 1] - offsets[line];
    longest = std::max(longest, length);
    if (length > request.limit) siblings.push_back(pieces_in(length, request.limit));
  }
  Pieces result;
  result.slot_count = std::reduce(siblings.begin(), siblings.end());
  const std::vector<Piece> gangs = request.lane_terms > 0 ? gangs_of(offsets, request) : std::vector<Piece>();
  result.piece_count = request.lane_terms > 0
                           ? std::ssize(gangs)
                           : std::ssize(offsets) - 1 - std::ssize(siblings) + result.slot_count;
  result.pieces = table_for(request.pieces, 4 * result.piece_count);
  result.slots = table_for(request.slots, 2 * result.slot_count);
  longest = std::min(longest, request.limit);
  if (void* table = result.pieces.owner().get(); request.pieces && request.pieces->type == ir::Type::I32) {
    write_pieces(static_cast<int32_t*>(table), result.piece_count, offsets, request, longest, gangs);
  } else if (request.pieces) {
    write_pieces(static_cast<int64_t*>(table), result.piece_count, offsets, request, longest, gangs);
  }
  for (int64_t first = 0; const int64_t count : siblings) {
    for (int64_t slot = first; request.slots && slot < first + count; ++slot) {
      result.slots.set(2 * slot, first);
      result.slots.set(2 * slot + 1, count);
    }
    first += count;
  }
  return result;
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
  return offsets.visit([&](auto values) { return cut(request, values); });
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
