#pragma once

#include "ir/launch.h"

namespace sparloom::passes {

// Runs a block's threads on one CPU thread: scalar loops over groups of lanes, around a Vector loop.
// Lanes run each statement together, and a group holds whole groups of every warp barrier, which can then go.
class ThreadLoops {
 public:
  explicit ThreadLoops(const ir::Launch& launch);

  // The linear id of the thread, defined inside `around`, as the launch's thread variables are.
  const ir::Var& thread() const { return thread_; }

  // `body`, run by every thread. All that it defines gets a new identity.
  ir::Stmt around(const ir::Stmt& body) const;

  // The launch's body with no barrier, vote or shuffle narrower than the block, and no Vector loop of its
  // own.
  ir::Stmt without_warp_operations(const ir::Stmt& body) const;

 private:
  ir::Stmt along_rows(ir::Stmt body) const;
  ir::Stmt along_ids(ir::Stmt body) const;

  const ir::Launch& launch_;
  ir::Var thread_;
  int row_lanes_;  // 0 if a group cannot lie within a row of the block
};

}  // namespace sparloom::passes
