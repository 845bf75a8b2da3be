#include "passes/gradient/walks.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"

namespace sparloom::passes::gradient {
namespace {

using namespace ir;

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

// Whether both walk the same lines, and the loops of the first are the outer ones of the second.
bool walks_within(const Formula& left, const Formula& right) {
  const Walk* ours = walk_in(left);
  const Walk* theirs = walk_in(right);
  const auto same_loop = [](const Frame& a, const Frame& b) {
    return a.var && b.var && same_domain(a.domain, b.domain);
  };
  return ours != nullptr && theirs != nullptr && ours->pattern == theirs->pattern &&
         ours->axis == theirs->axis &&
         std::ranges::mismatch(left.context, right.context, same_loop).in1 == left.context.end();
}

bool walk_alike(const Formula& left, const Formula& right) {
  return left.context.size() == right.context.size() && walks_within(left, right);
}

bool are_independent(const Formula& left, const Formula& right) {
  return left.store.buffer != right.store.buffer && !read_by(left).contains(right.store.buffer) &&
         !read_by(right).contains(left.store.buffer);
}

// A formula goes right before one with more loops that walks its lines, of which it may be a by-product.
void move_before_wider_walks(std::vector<Formula>& formulas) {
  for (auto own = formulas.begin(); own != formulas.end(); ++own) {
    const auto wider = std::ranges::find_if(formulas, [&](const Formula& other) {
      return own->context.size() < other.context.size() && walks_within(*own, other);
    });
    if (wider == formulas.end()) continue;
    const auto may_pass = [&](const Formula& other) { return are_independent(*own, other); };
    const auto is_alike = [&](const Formula& other) { return walk_alike(*own, other); };
    if (wider < own) {
      if (std::all_of(wider, own, may_pass)) std::rotate(wider, own, own + 1);
    } else if (!std::all_of(own + 1, wider, is_alike) && std::all_of(own + 1, wider, may_pass)) {
      std::rotate(own, own + 1, wider);
    }
  }
}

}  // namespace

std::vector<Formula> with_reciprocals(std::vector<Formula> formulas) {
  for (auto formula = formulas.begin(); formula != formulas.end(); ++formula) {
    // As a by-product, it shares its divisors with the next.
    const bool is_by_product = formula + 1 != formulas.end() && walks_within(formula[0], formula[1]);
    Context context = formula->context;
    if (is_by_product)
      context.insert(context.end(), formula[1].context.begin() + std::ssize(context),
                     formula[1].context.end());
    formula->store.value = with_reciprocals(formula->store.value, context, is_shared_in_a_walk);
  }
  return formulas;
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
  move_before_wider_walks(ordered);
  return ordered;
}

}  // namespace sparloom::passes::gradient
