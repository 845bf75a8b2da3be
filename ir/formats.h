// How a tensor that is not dense finds its elements. A format is a list of levels, one for each axis.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "ir/handles.h"
#include "ir/table.h"

namespace sparloom::ir {

enum class LevelKind : uint8_t {
  Dense,       // every coordinate, with no array
  Compressed,  // offsets say where each line of entries starts
  Singleton,   // one coordinate for each entry, in any order
};

enum class SparseFormat : uint8_t { Csr, Csc, Coo, Bsr };

struct FormatTraits {
  struct Axis {
    LevelKind kind = LevelKind::Dense;
    int axis = 0;
  };

  SparseFormat key = {};
  std::string_view word;
  std::array<Axis, 2> levels;  // outermost first

  constexpr LevelKind kind_of(int axis) const {
    return levels[0].axis == axis ? levels[0].kind : levels[1].kind;
  }
  // Whether the entries are stored as lines along this axis.
  constexpr bool has_lines_along(int axis) const { return kind_of(axis) == LevelKind::Compressed; }
};

inline constexpr auto kFormats = make_table<FormatTraits>({
    {SparseFormat::Csr, "csr", {{{LevelKind::Dense, 0}, {LevelKind::Compressed, 1}}}},
    {SparseFormat::Csc, "csc", {{{LevelKind::Dense, 1}, {LevelKind::Compressed, 0}}}},
    {SparseFormat::Coo, "coo", {{{LevelKind::Singleton, 0}, {LevelKind::Singleton, 1}}}},
    {SparseFormat::Bsr, "bsr", {{{LevelKind::Dense, 0}, {LevelKind::Compressed, 1}}}},
});

// The axis that numbers a matrix's lines along `axis`.
constexpr int axis_across(int axis) { return 1 - axis; }

// How many neighbouring lines may be walked together, as a band.
inline constexpr std::array<int64_t, 2> kBandHeights = {4, 8};

// The lengths of a pattern's rows, or of its columns.
struct LineStatistics {
  int64_t longest = 0;
  int64_t empty = 0;
  double deviation = 0;
  bool cover_all = false;  // no position of the arrays lies before the first line or after the last
  // For each of kBandHeights, the entries for each distinct coordinate of a band.
  std::array<double, kBandHeights.size()> reuse = {1, 1};

  bool operator==(const LineStatistics&) const = default;
};

// What is known of a level's arrays.
enum class Trust : uint8_t {
  Inspected,  // a plan has made or checked them
  Built,      // launches have made them, so the host has not seen them
  Unchecked,  // the caller's, which must rise and stay in range, or the run fails
  Arbitrary,  // offsets in a tensor of the user's own, where any values are legal
  Rising,     // the same, where an earlier launch has found that they rise and stay in range
};

// A level with its arrays. Line n has the positions from offsets[n] to offsets[n + 1]. A matrix's rows are
// one such level, and so are its columns once a plan has grouped them, the blocks of a ragged tensor, and the
// ranges `at[g]..at[g + 1]` that a user writes.
struct LevelNode {
  std::string name;
  Expr lines, entries;
  Buffer offsets;      // null if the entries are not grouped in lines
  Buffer coordinates;  // of each position; null if the position is all that there is to know
  Expr extent;         // that the coordinates range over
  Buffer stored_at;    // where the tensor keeps each position's value; null if at that position
  Trust trust = Trust::Unchecked;
  std::optional<LineStatistics> statistics;
  int parameter = -1;  // of the matrix, if it is an argument's
  int axis = 0;
  uint64_t serial = 0;

  bool is_sound() const { return trust == Trust::Inspected || trust == Trust::Built; }
  bool is_users_own() const { return trust == Trust::Arbitrary || trust == Trust::Rising; }
};

}  // namespace sparloom::ir
