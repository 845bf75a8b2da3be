// Lets that reduce over the domain of the statement after them go into it, as they do in index notation. Then
// all those reductions can share one loop:
//
//   let peak = max(x[s] for s)
//   y[d] = sum(exp(x[s] - peak) * v[s, d] for s)
//
// becomes
//
//   y[d] = sum(exp(x[s] - max(x[s] for s)) * v[s, d] for s)
#include <algorithm>
#include <utility>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/graph/evaluation.h"
#include "passes/graph/graph.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// Whether the variable is evaluated whenever `expr` is and the reduction `named` has a term.
bool always_uses(const Expr& expr, const Var& var, const Reduce& named) {
  if (const auto* node = expr.as<Reduce>()) {
    const bool has_its_terms =
        same_domain(node->domain, named.domain) &&
        (!node->filter || same_expr(node->filter, substitute(named.filter, {{named.var, ref(node->var)}})));
    return has_its_terms && always_uses(node->value, var, named);
  }
  bool found = as_var(expr) == var;
  for_each_certain_child(expr, [&](const Expr& child) { found = found || always_uses(child, var, named); });
  return found;
}

std::vector<const Reduce*> outermost_reductions(const Expr& expr) {
  if (const auto* node = expr.as<Reduce>()) return {node};
  std::vector<const Reduce*> found;
  for_each_child(expr, [&](const Expr& child) {
    std::ranges::copy(outermost_reductions(child), std::back_inserter(found));
  });
  return found;
}

// A let raises its faults even if nothing uses it, so it moves only if it would still raise them.
bool can_ride(const Let& binding, const Store& target, const Domain& domain) {
  const std::vector<const Reduce*> own = outermost_reductions(binding.value);
  if (own.empty() || effects_of(binding.value).reads.contains(target.buffer) ||
      std::ranges::any_of(target.indices, [&](const Expr& index) { return uses(index, binding.var); }) ||
      !std::ranges::all_of(own, [&](const Reduce* node) { return same_domain(node->domain, domain); }))
    return false;
  return !may_fault(binding.value) || (own[0] == binding.value.as<Reduce>() && !may_fault(own[0]->empty) &&
                                       always_uses(target.value, binding.var, *own[0]));
}

Stmt with_riding_lets(const Stmt& block) {
  std::vector<Stmt> steps = statements_of(block);
  std::optional<StoreNest> last = steps.empty() ? std::nullopt : as_store_nest(steps.back());
  if (!last || last->loops.empty() || !std::ranges::all_of(last->loops, is_never_empty, &For::domain))
    return block;
  Store target = last->node();
  const std::vector<const Reduce*> reductions = outermost_reductions(target.value);
  if (reductions.empty()) return block;
  const Domain domain = reductions[0]->domain;
  for (steps.pop_back(); !steps.empty(); steps.pop_back()) {
    const auto* binding = steps.back().as<Let>();
    if (binding == nullptr || !can_ride(*binding, target, domain)) break;
    target.value = rewrite_exprs(target.value, [&](const Expr& expr) {
      return as_var(expr) == binding->var ? fresh_copy(binding->value) : expr;
    });
  }
  steps.push_back(last->around(make_stmt(std::move(target), last->store->span)));
  return sequence(steps);
}

}  // namespace

Stmt inline_riding_lets(const Stmt& root) {
  if (has_bound_loops(root)) return root;
  return rewrite_stmts(
      root, [](const Stmt& stmt) { return stmt.as<Block>() != nullptr ? with_riding_lets(stmt) : stmt; });
}

}  // namespace sparloom::passes
