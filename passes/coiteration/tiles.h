// On a GPU, the values of a new pattern. A *tile* is a slice of a line, whose coordinates and sums a warp
// keeps in shared memory while it sweeps the terms that fall between its ends. Each sum takes its terms in
// the order of the outer loop, so nothing is atomic and the bits never change. Where that loop is long, the
// warps of a block share its turns, and their sums are added in order. Where all lines are short, a part of a
// warp takes each.
#pragma once

#include "passes/coiteration/sweeps.h"
#include "passes/coiteration/workbench.h"

namespace sparloom::passes::coiteration {

constexpr int64_t kTileEntriesForALane = 8;
constexpr int64_t kTileEntries = kTileEntriesForALane * ir::kWarpWidth;

// The tiles that take a block, and those that take a warp but are not the first of their lines.
struct TileTables {
  struct Kind {
    ir::Buffer table;
    ir::Var count;
  };

  std::array<Kind, 2> kinds;
  ir::Buffer counts;
};

// The sweeps' stores bring values of this type to the reduction. Null unless they walk sorted lines of the
// matrix's own coordinates.
ir::Stmt accumulated_by_tiles(const SweptLine& swept, ir::ReduceOp op, ir::Type type, Workbench& bench);
// Whether it is such a statement.
bool is_tiled(const ir::Stmt& stmt);

}  // namespace sparloom::passes::coiteration
