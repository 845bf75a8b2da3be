// On a GPU, the candidates of a new pattern: one for each point of a line's sweeps. A line gets warps in
// proportion to its points.
#pragma once

#include "passes/coiteration/sweeps.h"

namespace sparloom::passes::coiteration {

ir::Stmt count_points(const SweptLine& swept, const ir::Buffer& counts);

// As FindPattern describes them, for the lines from `first` that have a cursor.
struct PointList {
  ir::Buffer keys, starts, cursors;
  ir::Expr first;
};
ir::Stmt list_points(const SweptLine& swept, const PointList& list, int64_t lanes);

}  // namespace sparloom::passes::coiteration
