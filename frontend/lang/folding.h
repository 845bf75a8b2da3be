// Operators on float constants, which the checker works out itself.
#pragma once

#include "ir/nodes.h"

namespace sparloom::lang {

double fold_unary(ir::UnaryOp op, double x);
// A constant of `type`, or a bool for a comparison.
ir::Expr fold_binary(ir::BinaryOp op, double a, double b, ir::Type type);

}  // namespace sparloom::lang
