// Reductions whose gradient is zero, but would take walks of its own to compute: the peak that a softmax
// subtracts to keep its exponentials in range, and the mean from which a spread is measured.
#pragma once

#include "ir/nodes.h"

namespace sparloom::passes::gradient {

ir::Expr mark_idle_reductions(const ir::Expr& value);
// The mark is a cast to the operand's own type. No gradient flows through it.
bool is_marked_idle(const ir::Expr& expr);
ir::Expr without_marks(const ir::Expr& root);

}  // namespace sparloom::passes::gradient
