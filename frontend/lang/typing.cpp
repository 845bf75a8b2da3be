#include "frontend/lang/typing.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "frontend/lang/folding.h"
#include "ir/build.h"
#include "ir/reducers.h"

namespace sparloom::lang {
namespace {

using ir::BinaryOp;
using ir::Expr;
using ir::Span;
using ir::Type;
using ir::UnaryOp;

Expr at(const Span& span, const Expr& expr) { return ir::make_expr(expr->node, expr->type, span); }

double real_value(const Expr& constant) {
  const auto* real = constant.as<ir::FloatConst>();
  return real != nullptr ? real->value : static_cast<double>(constant.as<ir::IntConst>()->value);
}

void require_fit(const Value& literal, Type type) {
  const auto refuse = [&](const auto& shown) {
    ir::kernel_error(literal.span(), fmt::format("{} does not fit in {}", shown, ir::name_of(type)));
  };
  if (ir::is_float(type)) {
    const double exact = real_value(literal.expr);
    const double rounded = ir::round_to(type, exact);
    if (std::isinf(rounded) != std::isinf(exact) || (rounded == 0) != (exact == 0)) refuse(exact);
  } else if (const auto value = ir::as_integer(literal.expr); value && ir::wrap_to(type, *value) != *value) {
    refuse(*value);
  }
}

Expr convert(const Value& value, Type type) {
  if (value.literal) require_fit(value, type);
  if (value.type() == type) return value.expr;
  const bool through_float = ir::is_half(type) && !ir::is_float(value.type());
  return at(value.span(), ir::cast(type, through_float ? ir::cast(Type::F32, value.expr) : value.expr));
}

void require_integers(std::string_view what, const Value& left, const Value& right, const Span& span) {
  const Type widest = ir::wider(left.type(), right.type());
  if (ir::is_float(widest))
    ir::kernel_error(span, fmt::format("{} needs integers, not {}", what, ir::name_of(widest)));
}

bool works_on_bits(BinaryOp op) { return ir::family_of(op) == ir::Family::Bits || ir::is_shift(op); }

// Whether two bools give a bool. Arithmetic on them counts, in i64.
bool keeps_bool(BinaryOp op) { return !ir::is_arithmetic(op) && !ir::is_shift(op) && op != BinaryOp::Pow; }

// Folds constants and nothing else: `x[j] * 0` must still show which axis `j` runs over.
Expr operation(BinaryOp op, const Expr& left, const Expr& right, const Span& span) {
  const Type type = left->type;
  if (is_constant(left) && is_constant(right)) {
    return at(span, ir::is_float(type) ? fold_binary(op, real_value(left), real_value(right), type)
                                       : ir::binary(op, left, right, /*may_wrap=*/true));
  }
  const bool may_wrap = ir::is_integer(type) && !ir::is_predicate(op);
  return ir::make_expr(ir::Binary{op, left, right, may_wrap}, ir::is_predicate(op) ? Type::Bool : type, span);
}

// `base` to a whole power from 1 on.
Expr repeated_product(const Expr& base, int64_t count, const Span& span) {
  if (count == 1) return base;
  const Expr half = repeated_product(base, count / 2, span);
  const Expr square = operation(BinaryOp::Mul, half, half, span);
  return count % 2 == 0 ? square : operation(BinaryOp::Mul, square, base, span);
}

// A power with a constant exponent by cheaper operators, or null.
Expr simple_power(const Expr& base, double exponent, const Span& span) {
  // Each product adds up to half a unit of error.
  constexpr double kMostFactors = 16;
  if (std::abs(exponent) == 0.5)
    return ir::make_expr(ir::Unary{exponent > 0 ? UnaryOp::Sqrt : UnaryOp::Rsqrt, base}, base->type, span);
  if (exponent == 0 || exponent != std::trunc(exponent) || std::abs(exponent) > kMostFactors) return {};
  const Expr product = repeated_product(base, static_cast<int64_t>(std::abs(exponent)), span);
  return exponent > 0 ? at(span, product)
                      : operation(BinaryOp::Div, ir::number(1, base->type), product, span);
}

// The value as `type`. If it is a sum, a product or a mean, that accumulates in `type` too.
Expr accumulated_in(Type type, const Expr& value) {
  const auto* reduce = value.as<ir::Reduce>();
  if (reduce == nullptr || !ir::is_float(value->type) ||
      (reduce->op != ir::ReduceOp::Sum && reduce->op != ir::ReduceOp::Prod &&
       reduce->op != ir::ReduceOp::Mean))
    return ir::cast(type, value);
  ir::Reduce wide = *reduce;
  wide.value = accumulated_in(type, wide.value);
  if (wide.empty) wide.empty = ir::cast(type, wide.empty);
  return ir::make_expr(std::move(wide), type, value->span);
}

Expr saturate(Type type, const Expr& integer, const Span& span) {
  const Type from = ir::wider(integer->type, type);
  const ir::Interval has = ir::range_of(integer->type);
  const ir::Interval wants = ir::range_of(type);
  Expr value = ir::cast(from, integer);
  if (has.low < wants.low) value = operation(BinaryOp::Max, value, ir::integer(wants.low, from), span);
  if (has.high > wants.high) value = operation(BinaryOp::Min, value, ir::integer(wants.high, from), span);
  return ir::cast(type, value);
}

}  // namespace

Value integer_literal(int64_t value, const Span& span) {
  return {ir::make_expr(ir::IntConst{value}, Type::I64, span), true};
}
Value real_literal(double value, const Span& span) {
  return {ir::make_expr(ir::FloatConst{value}, Type::F64, span), true};
}

Value typed(const Expr& expr, const Span& span) {
  const Expr* inner = expr.as<ir::Cast>() != nullptr ? &expr.as<ir::Cast>()->operand : nullptr;
  if (ir::is_half(expr->type) && inner != nullptr && is_constant(*inner)) {
    return {at(span, ir::number(ir::round_to(expr->type, real_value(*inner)), Type::F32))};
  }
  return {ir::cast(ir::compute_type(expr->type), at(span, expr))};
}

Value at_use(Value value, const Span& span) {
  value.expr = typed(value.expr, span).expr;
  return value;
}

bool is_constant(const Expr& expr) {
  return expr.as<ir::IntConst>() != nullptr || expr.as<ir::FloatConst>() != nullptr;
}

Expr as_condition(const Value& value, std::string_view what) {
  if (value.type() == Type::Bool) return value.expr;
  ir::kernel_error(value.span(), fmt::format("{} must be a bool, not {}; compare it, as in 'x != 0'", what,
                                             ir::name_of(value.type())));
}

Expr as_index(const Value& value, std::string_view what) {
  if (ir::is_integer(value.type())) return convert(value, Type::I64);
  ir::kernel_error(value.span(), fmt::format("{} must be an integer, not {}; convert it with i64(x)", what,
                                             ir::name_of(value.type())));
}

Expr as_stored(const Value& value, const ir::Buffer& target, ir::StoreOp op) {
  const std::string_view type = ir::name_of(target->type);
  if (ir::is_float(value.type()) && !ir::is_float(target->type)) {
    // A cast around a product that is summed would round each term.
    const std::string_view operand = value.expr.as<ir::Reduce>() != nullptr ? "sum(x for j)" : "x";
    ir::kernel_error(value.span(),
                     fmt::format("'{}' holds {}, and a float needs a cast to be stored there: {}({})",
                                 target->name, type, type, operand));
  }
  if (op == ir::StoreOp::Add && target->type == Type::Bool) {
    ir::kernel_error(
        value.span(),
        fmt::format("'{}' holds bool, which cannot be added to; 'max=' is a logical or", target->name));
  }
  if (op == ir::StoreOp::Mul && target->type == Type::Bool) {
    ir::kernel_error(
        value.span(),
        fmt::format("'{}' holds bool, which cannot be multiplied; 'min=' is a logical and", target->name));
  }
  if (!value.literal && value.type() == Type::F32 && target->type == Type::F64)
    return at(value.span(), accumulated_in(Type::F64, value.expr));
  if (!value.literal && value.type() == Type::F64 && ir::accumulates(op)) return value.expr;
  return convert(value, op == ir::StoreOp::Assign ? target->type : ir::compute_type(target->type));
}

Expr subtracted(const Expr& stored) { return Typing().unary(UnaryOp::Negate, {stored}, stored->span).expr; }

Value explicit_cast(Type type, const Value& value, const Span& span) {
  if (ir::is_integer(type) && ir::is_integer(value.type()))
    return typed(saturate(type, value.expr, span), span);
  if (type == Type::Bool && value.type() != Type::Bool) {
    return {operation(BinaryOp::NotEqual, value.expr, ir::number(0, value.type()), span)};
  }
  return typed(convert({value.expr}, type), span);
}

Expr Typing::settle(const Value& value) const {
  return value.literal && ir::is_float(value.type()) ? convert(value, float_type_) : value.expr;
}

Type Typing::common_type(const Value& left, const Value& right) const {
  if (left.literal && right.literal)
    return ir::is_float(ir::wider(left.type(), right.type())) ? float_type_ : Type::I64;
  if (!left.literal && !right.literal) return ir::wider(left.type(), right.type());
  const Type literal = left.literal ? left.type() : right.type();
  const Type neighbour = left.literal ? right.type() : left.type();
  if (ir::is_float(neighbour)) return neighbour;
  if (ir::is_float(literal)) return float_type_;
  return neighbour == Type::Bool ? Type::I64 : neighbour;
}

Value Typing::unary(UnaryOp op, const Value& operand, const Span& span) const {
  if (op == UnaryOp::Not) return {at(span, ir::negation(as_condition(operand, "the operand of 'not'")))};
  Type type = operand.type() == Type::Bool ? Type::I64 : operand.type();
  if (ir::needs_float(op) && !ir::is_float(type)) type = operand.literal ? Type::F64 : float_type_;
  const Expr value = convert(operand, type);
  if (!is_constant(value)) return {ir::make_expr(ir::Unary{op, value}, type, span)};
  if (ir::is_float(type))
    return {at(span, ir::number(fold_unary(op, real_value(value)), type)), operand.literal};
  const bool negates = op == UnaryOp::Negate || real_value(value) < 0;
  return {negates ? operation(BinaryOp::Sub, ir::integer(0, type), value, span) : at(span, value),
          operand.literal};
}

Value Typing::binary(BinaryOp op, const Value& left, const Value& right, const Span& span) const {
  if (ir::is_logical(op)) {
    const std::string_view what = op == BinaryOp::And ? "an operand of 'and'" : "an operand of 'or'";
    const Expr first = as_condition(left, what);
    return {operation(op, first, as_condition(right, what), span)};
  }
  if (works_on_bits(op)) require_integers("a bit operation", left, right, span);
  const bool literals = left.literal && right.literal;
  Type type = literals ? ir::wider(left.type(), right.type()) : common_type(left, right);
  if (op == BinaryOp::Atan2 && !ir::is_float(type)) type = literals ? Type::F64 : float_type_;
  const bool logical = type == Type::Bool && keeps_bool(op);
  if (type == Type::Bool) type = logical ? Type::I32 : Type::I64;
  const Expr first = convert(left, type);
  const Expr result = operation(op, first, convert(right, type), span);
  if (logical) return explicit_cast(Type::Bool, {result}, span);
  return {result, literals && is_constant(result) && !ir::is_predicate(op)};
}

Value Typing::power(const Value& base, const Value& exponent, const Span& span) const {
  const bool is_known = is_constant(exponent.expr);
  if (is_known && real_value(exponent.expr) < 0 && !ir::is_float(ir::wider(base.type(), exponent.type())))
    return power(base, real_literal(real_value(exponent.expr), exponent.span()), span);
  Value result = binary(BinaryOp::Pow, base, exponent, span);
  if (is_constant(result.expr)) return result;
  ir::Binary node = *result.expr.as<ir::Binary>();
  if (is_known) {
    const Expr simple = simple_power(node.left, real_value(node.right), span);
    return simple ? Value{simple} : result;
  }
  if (ir::is_float(result.type()) || ir::is_unsigned(exponent.type())) return result;
  // A check's upper end is excluded, so a check of the exponent itself would refuse the highest i64. This
  // checks that min(exponent, 0) is 0, and ORs that zero into the exponent so that the check is kept.
  const Expr if_negative = ir::minimum(ir::cast(Type::I64, node.right), ir::integer(0));
  const ir::Check check = {if_negative,
                           ir::integer(0),
                           ir::integer(1),
                           {},
                           "an integer cannot be raised to the power {value}; cast it to a float first"};
  node.right = operation(BinaryOp::BitOr, node.right,
                         ir::cast(result.type(), ir::make_expr(check, Type::I64, span)), span);
  return {ir::make_expr(std::move(node), result.type(), span)};
}

Value Typing::select(const Value& condition, const Value& if_true, const Value& if_false,
                     const Span& span) const {
  const Expr test = as_condition(condition, "the condition of 'select'");
  const bool literal = is_constant(test) && if_true.literal && if_false.literal;
  const Type type = literal ? ir::wider(if_true.type(), if_false.type()) : common_type(if_true, if_false);
  const ir::Select node = {test, convert(if_true, type), convert(if_false, type)};
  if (!is_constant(test) || !is_constant(node.if_true) || !is_constant(node.if_false))
    return {ir::make_expr(node, type, span)};
  return {at(span, ir::select(test, node.if_true, node.if_false)), literal};
}

Value Typing::ceil_div(const Value& left, const Value& right, int64_t largest, const Span& span) const {
  require_integers("'ceil_div'", left, right, span);
  const Type type = common_type(left, right) == Type::Bool ? Type::I64 : common_type(left, right);
  const Expr a = ir::cast(Type::I64, convert(left, type));
  const Expr b = ir::cast(Type::I64, convert(right, type));
  const auto apply = [&](BinaryOp op, const Expr& x, const Expr& y) { return operation(op, x, y, span); };
  Expr result;
  // Ranges can follow the short form, but its sum must not overflow.
  const int64_t divisor = ir::as_integer(b).value_or(0);
  if (divisor > 0 && !is_constant(a) && largest <= ir::range_of(Type::I64).high - (divisor - 1)) {
    result = apply(BinaryOp::Div, apply(BinaryOp::Add, a, ir::integer(divisor - 1)), b);
  } else {
    const Expr inexact = apply(BinaryOp::NotEqual, apply(BinaryOp::Mod, a, b), ir::integer(0));
    result = apply(BinaryOp::Add, apply(BinaryOp::Div, a, b), ir::cast(Type::I64, inexact));
  }
  return {at(span, ir::cast(type, result)), left.literal && right.literal && is_constant(result)};
}

// The value in the type that `op` accumulates in.
Value Typing::reduced_operand(ir::ReduceOp op, const Value& value) const {
  Value settled = {settle(value)};
  if (ir::is_float(settled.type())) return settled;
  if (op == ir::ReduceOp::Mean || op == ir::ReduceOp::Variance || op == ir::ReduceOp::LogSumExp)
    return {convert(settled, float_type_)};
  if (op == ir::ReduceOp::Sum || op == ir::ReduceOp::Prod) return {convert(settled, Type::I64)};
  return settled;
}

Value Typing::reduce(ir::Reduce node, const Value& value, const Value& empty, const Span& span) const {
  const Value operand = reduced_operand(node.op, value);
  if (ir::gives_place(node.op)) {
    node.value = operand.type() == Type::Bool ? convert(operand, Type::I32) : operand.expr;
    if (empty.expr) node.empty = as_index(empty, "'empty' of argmax and argmin");
    return {ir::make_expr(std::move(node), Type::I64, span)};
  }
  const Type result = empty.expr ? common_type(operand, empty) : operand.type();
  // The lowest and highest u8 are false and true, as they should be over nothing.
  const Type type = result == Type::Bool ? Type::U8 : result;
  node.value = convert(operand, type);
  if (empty.expr) node.empty = convert(empty, type);
  const Value reduced = {ir::make_expr(std::move(node), type, span)};
  return result == Type::Bool ? explicit_cast(Type::Bool, reduced, span) : reduced;
}

}  // namespace sparloom::lang
