#include "passes/gradient/idle.h"

#include <algorithm>
#include <functional>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/gradient/algebra.h"

namespace sparloom::passes::gradient {
namespace {

using namespace ir;

Expr idle(const Expr& expr) { return make_expr(Cast{expr}, expr->type); }

// What becomes of a value when d is added to the peak.
struct Response {
  enum class Kind : uint8_t { Fixed, Shifted, Scaled, Unknown };  // by rate * d, or by exp(rate * d)

  Kind kind = Kind::Fixed;
  Expr rate;
};
using Kind = Response::Kind;

bool same_rate(const Expr& left, const Expr& right) {
  const Product ours = Product::of(left);
  const Product theirs = Product::of(right);
  return ours.constant == theirs.constant &&
         std::ranges::is_permutation(ours.factors, theirs.factors, same_expr) &&
         std::ranges::is_permutation(ours.divisors, theirs.divisors, same_expr);
}

// Of a sum of two shifted values, or of a product of two scaled ones.
Response combined(Kind kind, const Response& left, Response right, bool inverts_right) {
  if (right.kind == kind && inverts_right) right.rate = negated(right.rate);
  if (left.kind == Kind::Fixed && right.kind == kind) return right;
  if (left.kind == kind && right.kind == Kind::Fixed) return left;
  const bool cancel = left.kind == kind && right.kind == kind && same_rate(left.rate, negated(right.rate));
  return {cancel ? Kind::Fixed : Kind::Unknown};
}

Response response_of(const Binary& node, const Response& left, const Response& right) {
  if (node.op == BinaryOp::Add || node.op == BinaryOp::Sub) {
    if (left.kind == Kind::Scaled && right.kind == Kind::Scaled && same_rate(left.rate, right.rate))
      return left;
    return combined(Kind::Shifted, left, right, node.op == BinaryOp::Sub);
  }
  if (node.op != BinaryOp::Mul && node.op != BinaryOp::Div) return {Kind::Unknown};
  if (left.kind == Kind::Shifted && right.kind == Kind::Fixed)
    return {Kind::Shifted,
            node.op == BinaryOp::Mul ? times(left.rate, node.right) : over(left.rate, node.right)};
  if (left.kind == Kind::Fixed && right.kind == Kind::Shifted && node.op == BinaryOp::Mul)
    return {Kind::Shifted, times(right.rate, node.left)};
  return combined(Kind::Scaled, left, right, node.op == BinaryOp::Div);
}

Response response_of(const Unary& node, const Response& operand) {
  if (node.op == UnaryOp::Exp && operand.kind == Kind::Shifted) return {Kind::Scaled, operand.rate};
  if (node.op == UnaryOp::Log && operand.kind == Kind::Scaled) return {Kind::Shifted, operand.rate};
  if (node.op != UnaryOp::Negate) return {Kind::Unknown};
  return operand.kind == Kind::Shifted ? Response{Kind::Shifted, negated(operand.rate)} : operand;
}

Response response_of(const Expr& expr, const Expr& peak) {
  if (same_expr(expr, peak)) return {Kind::Shifted, number(1, expr->type)};
  std::vector<Response> parts;
  for_each_child(expr, [&](const Expr& child) { parts.push_back(response_of(child, peak)); });
  const auto fixed = std::ranges::count(parts, Kind::Fixed, &Response::kind);
  if (fixed == std::ssize(parts)) return {};
  if (const auto* node = expr.as<Binary>()) return response_of(*node, parts[0], parts[1]);
  if (const auto* node = expr.as<Unary>()) return response_of(*node, parts[0]);
  if (is_marked_idle(expr)) return parts[0];
  const auto* node = expr.as<Reduce>();
  const Response& term = parts.back();
  const bool scales = node != nullptr && (node->op == ReduceOp::Sum || node->op == ReduceOp::Mean) &&
                      !node->empty && fixed + 1 == std::ssize(parts) && term.kind == Kind::Scaled &&
                      !uses(peak, node->var) && !uses(term.rate, node->var);
  return scales ? term : Response{Kind::Unknown};
}

// Whether `centre` is the mean of `term` over the points of the reduction.
bool is_mean_of(const Expr& centre, const Expr& term, const Reduce& node) {
  const Reduce mean = {ReduceOp::Mean, node.var, node.domain, node.filter, term};
  return same_expr(centre, make_expr(mean, centre->type));
}

// A sum of squared distances is least at the mean, so it does not move with it.
Expr with_idle_mean(const Expr& expr) {
  const auto* node = expr.as<Reduce>();
  if (node == nullptr || !is_float(expr->type) || (node->op != ReduceOp::Sum && node->op != ReduceOp::Mean))
    return expr;
  Product term = Product::of(node->value);
  const auto varies = [&](const Expr& factor) { return uses(factor, node->var); };
  const auto distances = std::ranges::stable_partition(term.factors, std::not_fn(varies));
  if (distances.size() != 2 || !same_expr(distances[0], distances[1]) ||
      std::ranges::any_of(term.divisors, varies))
    return expr;
  const auto* distance = distances[0].as<Binary>();
  if (distance == nullptr || distance->op != BinaryOp::Sub) return expr;
  Binary marked = *distance;
  if (is_mean_of(distance->right, distance->left, *node)) marked.right = idle(distance->right);
  if (is_mean_of(distance->left, distance->right, *node)) marked.left = idle(distance->left);
  if (!is_marked_idle(marked.left) && !is_marked_idle(marked.right)) return expr;
  std::ranges::fill(distances, make_expr(marked, expr->type, distances[0]->span));
  Reduce result = *node;
  result.value = term.to_expr(expr->type);
  return make_expr(std::move(result), expr->type, expr->span);
}

// Marks the maxima to which a number could be added with no change to the value.
Expr with_idle_peaks(const Expr& value) {
  constexpr size_t kMostPeaks = 16;
  std::vector<Expr> peaks;
  visit_exprs(value, [&](const Expr& expr) {
    const auto* node = expr.as<Reduce>();
    if (node != nullptr && node->op == ReduceOp::Max && is_float(expr->type) && peaks.size() < kMostPeaks &&
        std::ranges::none_of(peaks, [&](const Expr& known) { return same_expr(known, expr); }))
      peaks.push_back(expr);
  });
  std::erase_if(peaks, [&](const Expr& peak) { return response_of(value, peak).kind != Kind::Fixed; });
  const ExprMap mark = [&](const Expr& expr) {
    const bool is_idle = std::ranges::any_of(peaks, [&](const Expr& peak) { return same_expr(peak, expr); });
    return is_idle ? idle(expr) : map_children(expr, mark);
  };
  return peaks.empty() ? value : mark(value);
}

}  // namespace

Expr mark_idle_reductions(const Expr& value) { return rewrite_exprs(with_idle_peaks(value), with_idle_mean); }

bool is_marked_idle(const Expr& expr) {
  return expr.as<Cast>() != nullptr && expr.as<Cast>()->operand->type == expr->type;
}

Expr without_marks(const Expr& root) {
  return rewrite_exprs(
      root, [](const Expr& expr) { return is_marked_idle(expr) ? expr.as<Cast>()->operand : expr; });
}

}  // namespace sparloom::passes::gradient
