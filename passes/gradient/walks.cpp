#include "passes/gradient/walks.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"

namespace sparloom::passes::gradient {
namespace {

using namespace ir;

const Walk* walk_of(const Frame& frame) { return frame.var ? std::get_if<Walk>(&frame.domain) : nullptr; }

bool is_shared_in_a_walk(const Expr& divisor, const Context& context) {
  std::set<Var> used = free_vars(divisor);
  for (const Frame& frame : context) {
    if (used.contains(frame.var)) used.merge(vars_used_by(frame));
  }
  const auto repeats_it = [&](const Frame& frame) { return frame.var && !used.contains(frame.var); };
  return std::ranges::any_of(context, walk_of) && std::ranges::any_of(context, repeats_it);
}

using IsShared = bool (*)(const Expr& divisor, const Context& context);

// Conditions and the arguments of functions stay as they are: they must round as the forward pass did.
Expr with_reciprocals(const Expr& expr, const Context& context, IsShared is_shared) {
  if (!is_float(expr->type)) return expr;
  if (const auto* node = expr.as<Reduce>(); node != nullptr && node->op == ReduceOp::Sum) {
    Reduce sum = *node;
    sum.value = with_reciprocals(node->value, with_loop(context, node->var, node->domain), is_shared);
    return make_expr(std::move(sum), expr->type, expr->span);
  }
  const auto* node = expr.as<Binary>();
  if (node != nullptr && node->op == BinaryOp::Div) {
    Binary result = {BinaryOp::Div, with_reciprocals(node->left, context, is_shared), node->right};
    if (result.left.as<FloatConst>() == nullptr && result.right.as<FloatConst>() == nullptr &&
        is_shared(result.right, context))
      result = {BinaryOp::Mul, result.left, number(1, expr->type) / result.right};
    return make_expr(result, expr->type, expr->span);
  }
  const bool negates = expr.as<Unary>() != nullptr && expr.as<Unary>()->op == UnaryOp::Negate;
  const bool is_linear = negates || expr.as<Select>() != nullptr || expr.as<Cast>() != nullptr ||
                         (node != nullptr && is_ring(node->op));
  if (!is_linear) return expr;
  return map_children(expr, [&](const Expr& child) { return with_reciprocals(child, context, is_shared); });
}

// The first walk that a formula's value reduces over, or null.
const Walk* walk_in(const Formula& formula) {
  const Walk* found = nullptr;
  visit_exprs(formula.store.value, [&](const Expr& expr) {
    if (found == nullptr && expr.as<Reduce>() != nullptr)
      found = std::get_if<Walk>(&expr.as<Reduce>()->domain);
  });
  return found;
}

bool walk_alike(const Formula& left, const Formula& right) {
  const Walk* ours = walk_in(left);
  const Walk* theirs = walk_in(right);
  const auto same_loop = [](const Frame& a, const Frame& b) {
    return a.var && b.var && same_domain(a.domain, b.domain);
  };
  return ours != nullptr && theirs != nullptr && ours->pattern == theirs->pattern &&
         ours->axis == theirs->axis && std::ranges::equal(left.context, right.context, same_loop);
}

}  // namespace

Formula with_reciprocals(Formula formula) {
  formula.store.value = with_reciprocals(formula.store.value, formula.context, is_shared_in_a_walk);
  return formula;
}

Expr with_reciprocals(const Expr& term) {
  return with_reciprocals(term, {}, [](const Expr&, const Context&) { return true; });
}

std::vector<Formula> with_walks_together(const std::vector<Formula>& formulas) {
  std::vector<Formula> ordered;
  for (const Formula& formula : formulas) {
    // A tensor's formulas all run before anything reads it, so none that is passed reads this one's.
    std::set<Buffer> needed = read_by(formula);
    needed.insert(formula.store.buffer);
    const auto last_needed =
        std::ranges::find_if(ordered.rbegin(), ordered.rend(),
                             [&](const Formula& earlier) { return needed.contains(earlier.store.buffer); });
    const auto partner = std::find_if(ordered.rbegin(), last_needed,
                                      [&](const Formula& earlier) { return walk_alike(earlier, formula); });
    ordered.insert(partner != last_needed ? partner.base() : ordered.end(), formula);
  }
  return ordered;
}

}  // namespace sparloom::passes::gradient
