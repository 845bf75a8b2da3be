#include "passes/gradient/derivatives.h"

#include <numbers>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/gradient/algebra.h"

namespace sparloom::passes::gradient {
namespace {

using namespace ir;

// Null where the derivative is zero.
Expr weight_of_operand(UnaryOp op, const Expr& x, const Expr& y, const Expr& weight) {
  const Expr zero = number(0, x->type);
  const Expr one = number(1, x->type);
  switch (op) {
    case UnaryOp::Negate:
      return negated(weight);
    case UnaryOp::Abs:
      return select(less(zero, x), weight, only_if(less(x, zero), negated(weight)));
    case UnaryOp::Sqrt:
      return over(weight, times(2, y));
    case UnaryOp::Rsqrt:
      return over(times(-0.5, times(weight, y)), x);
    case UnaryOp::Exp:
    case UnaryOp::QuickExp:
      return times(weight, y);
    case UnaryOp::Expm1:
      return times(weight, call(UnaryOp::Exp, x));
    case UnaryOp::Log:
      return over(weight, x);
    case UnaryOp::Log1p:
      return over(weight, one + x);
    case UnaryOp::Sin:
      return times(weight, call(UnaryOp::Cos, x));
    case UnaryOp::Cos:
      return negated(times(weight, call(UnaryOp::Sin, x)));
    case UnaryOp::Tanh:
      return times(weight, one - y * y);
    case UnaryOp::Erf:
      return times(2 * std::numbers::inv_sqrtpi, times(weight, call(UnaryOp::Exp, negated(x * x))));
    case UnaryOp::Not:
    case UnaryOp::Floor:
    case UnaryOp::Ceil:
    case UnaryOp::Round:
      break;
  }
  return {};
}

std::pair<Expr, Expr> weights_of_power(const Expr& base, const Expr& exponent, const Expr& y,
                                       const Expr& weight) {
  const Expr zero = number(0, y->type);
  const auto* constant = exponent.as<FloatConst>();
  const Expr lower = constant != nullptr ? number(constant->value - 1, y->type) : exponent - 1;
  const Expr of_base = times(times(weight, exponent), binary(BinaryOp::Pow, base, lower));
  if (constant != nullptr) return {constant->value == 0 ? Expr() : of_base, {}};
  // Where the base is zero, each formula would multiply a zero by an infinity.
  const Expr is_zero = equal(base, zero);
  return {select(both(is_zero, equal(exponent, zero)), zero, of_base),
          select(is_zero, zero, times(times(weight, y), call(UnaryOp::Log, base)))};
}

std::pair<Expr, Expr> weights_of_operands(const Binary& node, const Expr& y, const Expr& weight) {
  const auto& [op, a, b, may_wrap] = node;
  const Expr zero = number(0, y->type);
  switch (op) {
    case BinaryOp::Add:
      return {weight, weight};
    case BinaryOp::Sub:
      return {weight, negated(weight)};
    case BinaryOp::Mul:
      if (same_expr(a, b)) return {times(times(2, weight), a), {}};
      return {times(weight, b), times(weight, a)};
    case BinaryOp::Div:
      return {over(weight, b), negated(over(times(weight, y), b))};
    case BinaryOp::Mod:
      return {weight, negated(times(weight, call(UnaryOp::Round, (a - y) / b)))};
    case BinaryOp::Min:
    case BinaryOp::Max: {
      const Expr second_wins = op == BinaryOp::Max ? less(a, b) : less(b, a);
      return {select(second_wins, zero, weight), select(second_wins, weight, zero)};
    }
    case BinaryOp::Pow:
      return weights_of_power(a, b, y, weight);
    case BinaryOp::Atan2:
      return {over(times(weight, b), a * a + b * b), negated(over(times(weight, a), a * a + b * b))};
    default:
      throw InternalError("an operator on floats has no derivative");
  }
}

}  // namespace

std::vector<Flow> flows_to_operands(const Flow& flow) {
  const auto& [expr, context, weight, result] = flow;
  const Expr& value = result ? result : expr;
  std::vector<Flow> flows;
  if (const auto* choice = expr.as<Select>()) {
    flows = {{choice->if_true, with_condition(context, choice->condition), weight},
             {choice->if_false, with_condition(context, negation(choice->condition)), weight}};
  } else if (const auto* call = expr.as<Unary>()) {
    flows = {{call->operand, context, weight_of_operand(call->op, call->operand, value, weight)}};
  } else if (const auto* node = expr.as<Binary>()) {
    const auto [left, right] = weights_of_operands(*node, value, weight);
    flows = {{node->left, context, left}, {node->right, context, right}};
  } else {
    const Expr& operand = expr.as<Cast>()->operand;
    flows = {{operand, context, cast(compute_type(operand->type), weight)}};
  }
  std::erase_if(flows, [](const Flow& each) { return !each.weight; });
  return flows;
}

}  // namespace sparloom::passes::gradient
