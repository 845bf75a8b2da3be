// What a plan works out on the host, once. Each inspection fills row-major tables that launches read, and
// may use the tables of earlier ones. A table is I32 or I64, as its buffer says; a null one is not wanted.
#pragma once

#include "ir/nodes.h"

namespace sparloom::ir {

// Groups a sparse parameter's entries for walks along `axis`, keeping their stored order within a line.
// Along the format's own axis the tables are copies of the argument's arrays.
struct GroupEntries {
  int parameter = 0;
  int axis = 1;
  Buffer offsets;    // [lines + 1]
  Buffer indices;    // [entries]: the coordinate on `axis`
  Buffer positions;  // [entries]: where each is stored in the argument
};

// Groups the iterations of a scatter by their target, in order. Iterations and targets are numbered
// row-major. The expressions read only sizes, `vars` and constant parameters.
struct GroupTargets {
  std::vector<Var> vars;
  std::vector<Expr> extents;
  std::vector<Expr> targets;
  std::vector<Expr> target_extents;
  Buffer offsets;     // [targets + 1]
  Buffer iterations;  // [iterations]
};

// Where each block of a ragged tensor starts. `extents` read `group`, sizes and integer parameters.
struct SumExtents {
  Var group;
  Expr groups;
  std::vector<Expr> extents;
  Buffer offsets;  // [groups + 1]
  Buffer values;   // the flat array that the blocks must fill
};

// Cuts each line into the fewest pieces of at most `limit` entries, as even as can be. An empty line has one.
// The pieces of a line that has several get consecutive slots for their partial results.
struct CutLines {
  Buffer offsets;  // an earlier table
  int64_t limit = 0;
  int64_t sort_window = 0;  // each run of this many pieces is sorted, longest first; 0 keeps their order
  // If not 0, a row of `pieces` is a warp's work. Whole lines share one while each of their lanes gets at
  // most this many entries. They then have 2^n lanes each, and the slot is n - kWholeWarp - 1.
  int64_t lane_terms = 0;
  static constexpr int64_t kWholeWarp = 5;
  Buffer pieces;  // [piece_count, 4]: line, begin, end, and slot or -1
  Buffer slots;   // [slot_count, 2]: the line's first slot, and how many it has
  Var piece_count, slot_count;
};

// The line of each entry.
struct ExpandLines {
  Buffer offsets;  // an earlier table
  Buffer lines;    // [entries]
};

// Lists the points of a loop nest whose extents depend on its outer variables.
// The expressions read earlier `vars`, sizes and ragged extents.
struct ListPoints {
  std::vector<Var> vars;
  std::vector<Expr> extents;
  Expr cost;      // if not null, points come costliest first
  Buffer points;  // [count, vars]
  Var count;
};

// Merges each `height` neighbouring lines into a band. A step of a band is a coordinate, and at most one
// entry of each of its lines.
struct MergeLines {
  Buffer offsets, coordinates;  // earlier tables
  int64_t height = 0;
  Buffer band_offsets;      // [bands + 1]
  Buffer band_coordinates;  // [step_count]
  Buffer members;           // [step_count]: a bit for each line that has an entry in the step
  Buffer cells;  // [entries]: the step times `height` plus that bit's number, or -1 outside the lines
  Var step_count;
};

using Inspection =
    std::variant<GroupEntries, GroupTargets, SumExtents, CutLines, ExpandLines, ListPoints, MergeLines>;

}  // namespace sparloom::ir
