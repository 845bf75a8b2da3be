#pragma once

#include "passes/analysis/shape.h"

namespace sparloom::passes {

// A reduction whose term is a formula of single numbers, such as a force, that costs more than gathering them
// does. A vector should hold several terms or several points, and not the few outputs that share one formula.
struct Formula {
  const Axis* outputs = nullptr;          // those few; may be null
  std::vector<ir::Var> short_reductions;  // inside the term, of constant extent
};

std::optional<Formula> as_formula(const ir::Stmt& nest, const Shape& shape);

}  // namespace sparloom::passes
