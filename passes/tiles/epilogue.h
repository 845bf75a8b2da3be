// Runs the rest of a nest's body on the sums that the threads hold.
#pragma once

#include "passes/tiles/team.h"

namespace sparloom::passes::tiles {

// Where a thread holds each result once the steps are done.
struct Results {
  std::map<ir::Var, ir::Buffer> cells;  // as `Team::make_sums` gives them
  std::map<ir::Var, ir::Buffer> rows;   // two for each strip, on which the four lanes of a row agree
  ir::Expr is_suspect;                  // a reason to redo them besides a sum that is not finite; may be null
};

struct Epilogue {
  ir::Stmt shared_memory;
  ir::Stmt body;
};

// A thread's cells are too scattered to store. So each warp passes a patch of them at a time through shared
// memory, and takes them back along the output's contiguous axis.
// If `stage` is not null, the patches go into that tile of the left operand.
Epilogue write_epilogue(const Work& work, const Team& team, const Steps& steps, const Results& results,
                        const ir::Buffer& stage);

// Whether the output is contiguous along the tile's rows.
bool stores_along_rows(const FoldedBody& body);
int64_t patch_bytes(const Work& work, const Tiling& tiling);
// Whether the left operand's tile has a patch's type and lines.
bool can_park_in_left(const Work& work, const Tiling& tiling);

}  // namespace sparloom::passes::tiles
