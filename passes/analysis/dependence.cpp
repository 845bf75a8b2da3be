#include "passes/analysis/dependence.h"

#include "ir/build.h"
#include "ir/traverse.h"

namespace sparloom::passes {

using namespace ir;

Dependence::Dependence(const Stmt& root) { scan(root, {}); }

void Dependence::scan(const Stmt& stmt, const std::set<Var>& control) {
  constexpr int kLargestInlined = 64;
  std::set<Var> operands;
  for_each_child(stmt, [&](const Expr& expr) { operands.merge(loops_of(expr)); }, [](const Stmt&) {});
  if (const auto* binding = stmt.as<Let>()) {
    vars_[binding->var] = operands;
    const Expr value = inlined(binding->value);
    int nodes = 0;
    visit_exprs(value, [&](const Expr&) { ++nodes; });
    if (is_integer(value->type) && !contains_expr<Load>(value) && nodes <= kLargestInlined)
      values_[binding->var] = value;
  }
  if (const auto* inner = stmt.as<For>()) {
    const auto* bounds = std::get_if<Range>(&inner->domain);
    vars_[inner->var] = bounds != nullptr ? loops_of(bounds->begin) : operands;
    vars_[inner->var].insert(inner->var);
  }
  operands.insert(control.begin(), control.end());
  if (const auto* node = stmt.as<Store>(); node != nullptr && node->buffer->space == Space::Local) {
    locals_[node->buffer].insert(operands.begin(), operands.end());
  }
  for_each_child(stmt, [](const Expr&) {}, [&](const Stmt& child) { scan(child, operands); });
}

std::set<Var> Dependence::loops_of(const Expr& expr) const {
  std::set<Var> loops;
  visit_exprs(expr, [&](const Expr& part) {
    if (const auto found = vars_.find(as_var(part)); found != vars_.end())
      loops.insert(found->second.begin(), found->second.end());
    const auto local = part.as<Load>() != nullptr ? locals_.find(part.as<Load>()->buffer) : locals_.end();
    if (local != locals_.end()) loops.insert(local->second.begin(), local->second.end());
  });
  return loops;
}

Expr Dependence::inlined(const Expr& expr) const {
  return rewrite_exprs(expr, [&](const Expr& part) {
    if (const auto* check = part.as<Check>()) return check->value;
    const auto found = values_.find(as_var(part));
    return found != values_.end() ? found->second : part;
  });
}

}  // namespace sparloom::passes
