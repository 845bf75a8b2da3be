#include "ir/evaluate.h"

#include <algorithm>
#include <array>

#include "ir/traverse.h"

namespace sparloom::ir {
namespace {

int64_t wrapped(uint64_t bits) { return static_cast<int64_t>(bits); }

int64_t floor_remainder(int64_t left, int64_t right) {
  if (right == -1) return 0;
  const int64_t rest = left % right;
  return rest != 0 && (rest < 0) != (right < 0) ? rest + right : rest;
}

int64_t floor_quotient(int64_t left, int64_t right) {
  if (right == -1) return wrapped(-static_cast<uint64_t>(left));
  return left / right - (left % right != 0 && (left < 0) != (right < 0) ? 1 : 0);
}

int64_t power(uint64_t base, uint64_t exponent) {
  uint64_t result = 1;
  for (; exponent != 0; exponent >>= 1, base *= base) result *= (exponent & 1) != 0 ? base : 1;
  return wrapped(result);
}

int64_t apply_wide(BinaryOp op, int64_t left, int64_t right) {
  const auto a = static_cast<uint64_t>(left);
  const auto b = static_cast<uint64_t>(right);
  // clang-format off
  switch (op) {
    case BinaryOp::Add: return wrapped(a + b);
    case BinaryOp::Sub: return wrapped(a - b);
    case BinaryOp::Mul: return wrapped(a * b);
    // A zero divisor is reachable only with checks off, where the value is unspecified.
    case BinaryOp::Div: return right == 0 ? 0 : floor_quotient(left, right);
    case BinaryOp::Mod: return right == 0 ? 0 : floor_remainder(left, right);
    case BinaryOp::Min: return std::min(left, right);
    case BinaryOp::Max: return std::max(left, right);
    case BinaryOp::BitAnd: case BinaryOp::And: return left & right;
    case BinaryOp::BitOr: case BinaryOp::Or: return left | right;
    case BinaryOp::BitXor: return left ^ right;
    case BinaryOp::ShiftLeft: return wrapped(a << (b & 63));
    case BinaryOp::ShiftRight: return left >> (b & 63);
    case BinaryOp::Pow: return power(a, b);
    case BinaryOp::Atan2: break;
    case BinaryOp::Less: return left < right ? 1 : 0;
    case BinaryOp::LessEqual: return left <= right ? 1 : 0;
    case BinaryOp::Equal: return left == right ? 1 : 0;
    case BinaryOp::NotEqual: return left != right ? 1 : 0;
  }
  // clang-format on
  throw InternalError("unknown operator");
}

void fill_in(std::string& text, std::string_view field, int64_t value) {
  for (size_t at = text.find(field); at != std::string::npos; at = text.find(field, at)) {
    text.replace(at, field.size(), std::to_string(value));
  }
}

}  // namespace

int64_t apply(BinaryOp op, int64_t left, int64_t right, Type type) {
  return wrap_to(type, apply_wide(op, left, right));
}

int64_t evaluate(const Expr& expr, const Environment& environment) {
  const auto value_of = [&](const Expr& child) { return evaluate(child, environment); };
  return match(
      expr, [](const IntConst& node) { return node.value; },
      [&](const VarRef& node) {
        const auto found = environment.values.find(node.var);
        if (found == environment.values.end())
          throw InternalError("the host does not know '" + node.var->name + "'");
        return found->second;
      },
      [&](const Load& node) {
        constexpr size_t kMostAxes = 16;
        std::array<int64_t, kMostAxes> indices = {};
        if (!environment.load || node.indices.size() > kMostAxes)
          throw InternalError("the host cannot load here");
        std::ranges::transform(node.indices, indices.begin(), value_of);
        return environment.load(node.buffer, std::span(indices.data(), node.indices.size()));
      },
      [&](const Unary& node) -> int64_t {
        const int64_t operand = value_of(node.operand);
        if (node.op == UnaryOp::Not) return operand == 0 ? 1 : 0;
        return node.op == UnaryOp::Abs && operand >= 0 ? operand
                                                       : apply(BinaryOp::Sub, 0, operand, expr->type);
      },
      [&](const Binary& node) {
        const int64_t left = value_of(node.left);
        if ((node.op == BinaryOp::And && left == 0) || (node.op == BinaryOp::Or && left != 0)) return left;
        return apply(node.op, left, value_of(node.right), node.left->type);
      },
      [&](const Cast& node) { return wrap_to(expr->type, value_of(node.operand)); },
      [&](const Select& node) {
        return value_of(value_of(node.condition) != 0 ? node.if_true : node.if_false);
      },
      [&](const Check& node) {
        Fault seen = {value_of(node.value), value_of(node.begin), value_of(node.end)};
        if (seen.begin <= seen.value && seen.value < seen.end) return seen.value;
        if (node.position) seen.position = value_of(node.position);
        throw fault_error(expr, seen);
      },
      [](const auto&) -> int64_t { throw InternalError("the host evaluates integer arithmetic alone"); });
}

bool is_integer_arithmetic(const Expr& expr) {
  bool integral = true;
  visit_exprs(expr, [&](const Expr& node) {
    integral = integral && !is_float(node->type) && node.as<Reduce>() == nullptr &&
               node.as<Shuffle>() == nullptr && node.as<Vote>() == nullptr;
  });
  return integral;
}

UserError fault_error(const Expr& check, const Fault& fault) {
  std::string message = check.as<Check>()->message;
  fill_in(message, "{value}", fault.value);
  fill_in(message, "{begin}", fault.begin);
  fill_in(message, "{end}", fault.end);
  fill_in(message, "{last}", apply(BinaryOp::Sub, fault.end, 1, Type::I64));
  fill_in(message, "{position}", fault.position);
  return {check.as<Check>()->demand == Demand::Argument ? ErrorKind::Argument : ErrorKind::Data, check->span,
          std::move(message)};
}

}  // namespace sparloom::ir
