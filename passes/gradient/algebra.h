// Float arithmetic that stays as short as a person would write it.
#pragma once

#include "passes/gradient/formulas.h"

namespace sparloom::passes::gradient {

// A sign and a constant, times some factors, over others.
struct Product {
  double constant = 1;
  std::vector<ir::Expr> factors;
  std::vector<ir::Expr> divisors;

  static Product of(const ir::Expr& expr);
  ir::Expr to_expr(ir::Type type) const;
};

// These make nodes with no span, which no name is taken from.
ir::Expr call(ir::UnaryOp op, const ir::Expr& operand);
ir::Expr negated(const ir::Expr& value);
ir::Expr times(const ir::Expr& left, const ir::Expr& right);
ir::Expr times(double constant, const ir::Expr& value);
ir::Expr over(const ir::Expr& left, const ir::Expr& right);
// These three take common factors out.
ir::Expr plus(const ir::Expr& left, const ir::Expr& right);
ir::Expr either_of(const ir::Expr& condition, const ir::Expr& if_true, const ir::Expr& if_false);
ir::Expr summed(const Context& outer, const Context& inner, ir::Expr value);

// `value` where the condition holds, and otherwise zero.
ir::Expr only_if(const ir::Expr& condition, const ir::Expr& value);

// For a formula that may as well store zeros: its conditions go into its value, if its cell is safe without
// them.
Formula without_conditions(Formula formula);

}  // namespace sparloom::passes::gradient
