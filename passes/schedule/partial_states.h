// The workspaces in which the pieces of a reduction leave their states, and the two ways to merge those. Both
// merge in the pieces' order, so the result does not depend on which piece ends first.
#pragma once

#include "passes/schedule/cuts.h"

namespace sparloom::passes {

// The other loops around a reduction, each of whose points has partial states of its own.
struct PointsAround {
  std::vector<ir::Expr> extents, indices;
};

class PartialStates {
 public:
  enum class Merger : uint8_t { LastToArrive, NextLaunch };

  // `fold` and `cut` must outlive it.
  PartialStates(const ir::For& fold, const Cut& cut, PointsAround points, Merger merger, Draft& draft);

  // Stores the state of one piece.
  ir::Stmt publish() const;
  // Gives the reduction's cells the merged states of a line's pieces, `batch` of which are loaded at once.
  ir::Stmt merge(int64_t batch = 1) const;
  // Counts a piece that has published. The last one of its line merges, and runs `finish`.
  ir::Stmt arrive(const ir::Stmt& finish, Draft& draft) const;

 private:
  const ir::For& fold_;
  const Cut& cut_;
  PointsAround points_;
  std::map<ir::Buffer, ir::Buffer> workspaces_;  // by cell
};

}  // namespace sparloom::passes
