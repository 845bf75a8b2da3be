#include "passes/coiteration/slices.h"

#include <ranges>
#include <utility>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"

namespace sparloom::passes::coiteration {
namespace {

using namespace ir;

Stmt kept_of(const Stmt& stmt, const std::set<Buffer>& needed);

Stmt kept_of_block(const Stmt& block, const std::set<Buffer>& needed) {
  std::vector<Stmt> kept;
  std::set<Var> used;
  bool has_work = false;
  const std::vector<Stmt> statements = statements_of(block);
  for (const Stmt& part : std::views::reverse(statements)) {
    const auto* binding = part.as<Let>();
    const bool is_passive =
        binding != nullptr || part.as<Barrier>() != nullptr || part.as<Allocate>() != nullptr;
    if (binding != nullptr && !used.contains(binding->var)) continue;
    if (part.as<Allocate>() != nullptr && !needed.contains(part.as<Allocate>()->buffer)) continue;
    const Stmt rest = is_passive ? part : kept_of(part, needed);
    if (is_empty(rest)) continue;
    has_work = has_work || binding == nullptr;
    used.merge(free_vars(rest));
    kept.push_back(rest);
  }
  return has_work ? sequence({kept.rbegin(), kept.rend()}) : Stmt();
}

Stmt kept_of(const Stmt& stmt, const std::set<Buffer>& needed) {
  if (const auto* node = stmt.as<Store>()) return needed.contains(node->buffer) ? stmt : Stmt();
  if (const auto* fetch = stmt.as<FetchAdd>())
    return needed.contains(fetch->counter) || needed.contains(fetch->target) ? stmt : Stmt();
  if (stmt.as<Block>() != nullptr) return kept_of_block(stmt, needed);
  const Stmt rest = map_children(
      stmt, [](const Expr& expr) { return expr; },
      [&](const Stmt& child) { return kept_of_block(child, needed); });
  return effects_of(rest).writes.empty() ? Stmt() : rest;
}

}  // namespace

Stmt slice_for(const Stmt& root, std::set<Buffer> needed) {
  while (true) {
    const Stmt kept = sequence({kept_of_block(root, needed)});
    const size_t before = needed.size();
    Effects effects = effects_of(kept);
    needed.merge(effects.reads);
    needed.merge(effects.writes);
    if (needed.size() == before) return kept;
  }
}

std::set<Buffer> tensors_in(const Stmt& root) {
  std::set<Buffer> tensors;
  for (const Access& access : accesses_of(root)) tensors.insert(access.buffer);
  visit_domains(root, [&](const Domain& domain) {
    if (const auto* walk = std::get_if<Walk>(&domain)) tensors.insert(walk->pattern);
  });
  return tensors;
}

Stmt with_separate_variables(const Stmt& root) {
  const Stmt reduced = rewrite_exprs(root, [](const Expr& expr) {
    if (expr.as<Reduce>() == nullptr) return expr;
    Reduce node = *expr.as<Reduce>();
    const Var shared = std::exchange(node.var, make_var(*node.var));
    for (Expr* part : {&node.filter, &node.value}) *part = substitute(*part, {{shared, ref(node.var)}});
    return make_expr(std::move(node), expr->type, expr->span);
  });
  return rewrite_stmts(reduced, [](const Stmt& stmt) {
    if (stmt.as<For>() == nullptr) return stmt;
    For node = *stmt.as<For>();
    const Var shared = std::exchange(node.var, make_var(*node.var));
    node.body = substitute(node.body, {{shared, ref(node.var)}});
    return make_stmt(std::move(node), stmt->span);
  });
}

}  // namespace sparloom::passes::coiteration
