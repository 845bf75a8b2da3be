// Finds the sums over a matrix's entries that could as well run over a dense copy of it.
#pragma once

#include <optional>

#include "passes/analysis/products.h"

namespace sparloom::passes {

// A sum over a line of a plan's constant matrix. Its term is a constant of the entry, times anything that
// depends on the entry through its coordinate alone. Against a dense copy it is a contraction.
struct LinearWalk {
  ir::Var coordinate;
  ir::Expr filter;  // `true` if it has none
  ir::Expr term;
  ir::Expr entry;             // the node of the term that is that constant, before it is widened
  std::vector<Factor> scale;  // taken out of the term, since a line with no terms must not see it
  // If so, a coordinate that no line has must be left out: only there could the dense sum raise a new fault.
  bool faults_by_coordinate = false;
};
std::optional<LinearWalk> as_linear_walk(const ir::For& fold, const ir::Stmt& nest);

// Whether tensor cores may repay a dense copy of the level, and memory allows it.
bool is_barely_sparse(const ir::Level& level);

}  // namespace sparloom::passes
