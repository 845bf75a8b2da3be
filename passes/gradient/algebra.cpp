#include "passes/gradient/algebra.h"

#include <algorithm>
#include <cmath>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/gradient/variables.h"

namespace sparloom::passes::gradient {
namespace {

using namespace ir;

bool is_zero(const Expr& expr) {
  return expr.as<FloatConst>() != nullptr && expr.as<FloatConst>()->value == 0;
}

// What `expr` is the negative of, or null.
Expr without_sign(const Expr& expr) {
  const auto* node = expr.as<Unary>();
  return node != nullptr && node->op == UnaryOp::Negate ? node->operand : Expr();
}

// Constants are joined only while that keeps them far from the ends of a float's range.
bool is_moderate(double constant) {
  constexpr double kLimit = 1e12;
  return std::abs(constant) < kLimit && std::abs(constant) > 1 / kLimit;
}

void multiply(Product& product, const Expr& expr) {
  const auto* constant = expr.as<FloatConst>();
  const auto* node = expr.as<Binary>();
  if (constant != nullptr && is_moderate(product.constant * constant->value)) {
    product.constant *= constant->value;
  } else if (const Expr positive = without_sign(expr)) {
    product.constant = -product.constant;
    multiply(product, positive);
  } else if (node != nullptr && node->op == BinaryOp::Mul) {
    multiply(product, node->left);
    multiply(product, node->right);
  } else if (node != nullptr && node->op == BinaryOp::Div) {
    multiply(product, node->left);
    product.divisors.push_back(node->right);
  } else {
    product.factors.push_back(expr);
  }
}

// Removes from both lists, and gives, what they have in common.
std::vector<Expr> take_common(std::vector<Expr>& left, std::vector<Expr>& right) {
  std::vector<Expr> common;
  std::erase_if(left, [&](const Expr& ours) {
    const auto found =
        std::ranges::find_if(right, [&](const Expr& theirs) { return same_expr(ours, theirs); });
    if (found == right.end()) return false;
    common.push_back(ours);
    right.erase(found);
    return true;
  });
  return common;
}

Expr joined(const Expr& left, const Expr& right, const std::function<Expr(const Expr&, const Expr&)>& join) {
  Product ours = Product::of(left);
  Product theirs = Product::of(right);
  const Product common = {1, take_common(ours.factors, theirs.factors),
                          take_common(ours.divisors, theirs.divisors)};
  if (common.factors.empty() && common.divisors.empty()) return join(left, right);
  Product result = Product::of(join(ours.to_expr(left->type), theirs.to_expr(left->type)));
  result.factors.insert(result.factors.begin(), common.factors.begin(), common.factors.end());
  result.divisors.insert(result.divisors.end(), common.divisors.begin(), common.divisors.end());
  return result.to_expr(left->type);
}

Expr plain_sum(const Expr& left, const Expr& right) {
  const auto* first = left.as<FloatConst>();
  const auto* second = right.as<FloatConst>();
  if (first != nullptr && second != nullptr) return number(first->value + second->value, left->type);
  if (const Expr positive = without_sign(right)) return left - positive;
  if (const Expr positive = without_sign(left)) return right - positive;
  return left + right;
}

}  // namespace

Product Product::of(const Expr& expr) {
  Product product;
  multiply(product, expr);
  return product;
}

Expr Product::to_expr(Type type) const {
  Expr result = factors.empty() || std::abs(constant) != 1 ? number(std::abs(constant), type) : Expr();
  for (const Expr& factor : factors) result = result ? result * factor : factor;
  for (const Expr& divisor : divisors) result = result / divisor;
  return constant < 0 ? negated(result) : result;
}

Expr call(UnaryOp op, const Expr& operand) { return make_expr(Unary{op, operand}, operand->type); }

Expr negated(const Expr& value) {
  if (const auto* constant = value.as<FloatConst>()) return number(0 - constant->value, value->type);
  const Expr positive = without_sign(value);
  return positive ? positive : call(UnaryOp::Negate, value);
}

Expr times(const Expr& left, const Expr& right) {
  if (const Expr positive = without_sign(left)) return negated(times(positive, right));
  if (const Expr positive = without_sign(right)) return negated(times(left, positive));
  if (const auto* constant = right.as<FloatConst>()) return times(constant->value, left);
  if (const auto* constant = left.as<FloatConst>()) return times(constant->value, right);
  return left * right;
}

Expr times(double constant, const Expr& value) {
  if (constant < 0) return negated(times(-constant, value));
  if (constant == 1) return value;
  if (const Expr positive = without_sign(value)) return negated(times(constant, positive));
  if (const auto* other = value.as<FloatConst>()) return number(constant * other->value, value->type);
  if (const auto* choice = value.as<Select>();
      choice != nullptr && is_moderate(constant) && (is_zero(choice->if_true) || is_zero(choice->if_false)))
    return select(choice->condition, times(constant, choice->if_true), times(constant, choice->if_false));
  return number(constant, value->type) * value;
}

Expr over(const Expr& left, const Expr& right) {
  const Expr positive = without_sign(left);
  return positive ? negated(positive / right) : left / right;
}

Expr plus(const Expr& left, const Expr& right) {
  if (is_zero(left) || is_zero(right)) return is_zero(left) ? right : left;
  const auto* ours = left.as<Select>();
  const auto* theirs = right.as<Select>();
  if (ours != nullptr && theirs != nullptr && same_expr(ours->condition, theirs->condition))
    return either_of(ours->condition, plus(ours->if_true, theirs->if_true),
                     plus(ours->if_false, theirs->if_false));
  return joined(left, right, plain_sum);
}

Expr either_of(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  return joined(if_true, if_false,
                [&](const Expr& left, const Expr& right) { return select(condition, left, right); });
}

Expr summed(const Context& outer, const Context& inner, Expr value) {
  // A factor leaves only a rectangular sum: beside one that is empty for some data, it may be infinite.
  Context rest = inner;
  for (size_t at = inner.size(); at-- > 0;) {
    Context around = outer;
    around.insert(around.end(), inner.begin(), inner.end());
    const Frame& frame = inner[at];
    const auto uses_it = [&](const Frame& other) { return vars_used_by(other).contains(frame.var); };
    if (!is_rectangular(frame, around) || std::ranges::any_of(rest, uses_it)) continue;
    rest.erase(rest.begin() + static_cast<ptrdiff_t>(at));
    Product fixed = Product::of(value);
    Product varying;
    for (const auto list : {&Product::factors, &Product::divisors}) {
      const auto varies = [&](const Expr& factor) { return uses(factor, frame.var); };
      std::ranges::copy_if(fixed.*list, std::back_inserter(varying.*list), varies);
      std::erase_if(fixed.*list, varies);
    }
    const bool is_count = varying.factors.empty() && varying.divisors.empty();
    fixed.factors.insert(fixed.factors.begin(),
                         is_count ? cast(value->type, count_of({frame}))
                                  : reduction(ReduceOp::Sum, frame, {}, varying.to_expr(value->type)));
    value = fixed.to_expr(value->type);
  }
  const Expr positive = without_sign(value);
  return positive ? negated(reduction(ReduceOp::Sum, rest, positive)) : reduction(ReduceOp::Sum, rest, value);
}

Expr only_if(const Expr& condition, const Expr& value) {
  return select(condition, value, number(0, value->type));
}

Formula without_conditions(Formula formula) {
  Context& context = formula.context;
  if (may_fault_in(load(formula.store.buffer, formula.store.indices), context)) return formula;
  for (size_t at = context.size(); at-- > 0 && (!context[at].var || !may_fault_in(context[at], context));) {
    if (context[at].var) continue;
    formula.store.value = only_if(context[at].condition, formula.store.value);
    context.erase(context.begin() + static_cast<ptrdiff_t>(at));
  }
  return formula;
}

}  // namespace sparloom::passes::gradient
