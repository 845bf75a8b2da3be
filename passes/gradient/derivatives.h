// The chain rule for each operator on numbers.
#pragma once

#include "passes/gradient/formulas.h"

namespace sparloom::passes::gradient {

// Says that the loss changes by the sum, over the context, of `weight` times the change in `node`.
struct Flow {
  ir::Expr node;
  Context context;
  ir::Expr weight;  // has the node's compute type
  ir::Expr result;  // if not null, a cell that holds the node's value
};

// For a Unary, a Binary, a Cast or a Select.
std::vector<Flow> flows_to_operands(const Flow& flow);

}  // namespace sparloom::passes::gradient
