// What a program is sure to evaluate. Only that may raise its faults in another place.
#pragma once

#include <functional>

#include "ir/nodes.h"

namespace sparloom::passes {

// Whether the domain is a range that has a point, whatever the sizes and the data are.
bool is_never_empty(const ir::Domain& domain);

// Visits all operands, but only the first of a lazy expression, and none of a reduction.
void for_each_certain_child(const ir::Expr& expr, const std::function<void(const ir::Expr&)>& visit);

}  // namespace sparloom::passes
