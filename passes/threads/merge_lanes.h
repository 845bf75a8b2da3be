#pragma once

#include "ir/build.h"
#include "ir/launch.h"

namespace sparloom::passes {

// Which of several merges that are under way at once this one is.
struct MergeSlot {
  ir::Expr index = ir::integer(0);
  int64_t count = 1;
};

// The halves on either side of a barrier. If all merges publish before any collects, one barrier serves them.
struct LaneMerge {
  ir::Stmt publish, collect;
};

// Merges an accumulator across thread.x, whose extent is a power of two, so that every thread holds the
// result. More than a warp goes through shared memory, and needs `place_barriers` afterwards.
LaneMerge merge_lanes(const ir::Accumulator& accumulator, const ir::Launch& launch, const MergeSlot& slot,
                      const ir::Span& span);

// The same across thread.y. The extent of thread.x is a power of two too. Shuffles need the threads along x
// to get here together; otherwise all goes through shared memory.
LaneMerge merge_lanes_along_y(const ir::Accumulator& accumulator, const ir::Launch& launch,
                              const MergeSlot& slot, bool may_shuffle, const ir::Span& span);

// The thread's linear id, x + Dx * (y + Dy * z).
ir::Expr linear_thread_id(const ir::Launch& launch);

}  // namespace sparloom::passes
