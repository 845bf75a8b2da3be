// Operations that take many times as long as a product, and so repay being shared or vectorised.
#pragma once

#include "ir/nodes.h"

namespace sparloom::passes {

// Whether the node itself is a function that takes dozens of instructions, such as `exp`.
bool is_transcendental(const ir::Expr& expr);
// Whether it is that, a square root, or a division of floats.
bool is_costly(const ir::Expr& expr);
bool has_costly_operation(const ir::Stmt& root);

}  // namespace sparloom::passes
