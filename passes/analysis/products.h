// Float expressions as products, however their factors are ordered and grouped.
#pragma once

#include "ir/nodes.h"

namespace sparloom::passes {

struct Factor {
  ir::Expr value;
  bool divides = false;
};

// A negation gives a factor of -1.
std::vector<Factor> factors_of(const ir::Expr& expr);

// The F16 or BF16 value that the expression converts, or null.
ir::Expr half_in(const ir::Expr& expr);

// `first` times the factors. It may be null, for 1.
ir::Expr multiply(ir::Expr first, const std::vector<Factor>& factors, ir::Type type);

ir::Expr is_finite(const ir::Expr& value);

// 1 or -1 if the expression is finite and has that sign whatever the sizes are, else 0.
int sign_of(const ir::Expr& expr);

}  // namespace sparloom::passes
