#include "passes/schedule/tail_guards.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/loop_tree.h"
#include "passes/analysis/loops.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// The variable that the statement keeps within its loop's range, if it is a tail guard.
Var guarded_var(const Stmt& stmt) {
  const auto* choice = stmt.as<If>();
  return choice != nullptr && choice->tail == Tail::Independent ? as_var(choice->condition.as<Binary>()->left)
                                                                : Var();
}

// Whether the statement can run whatever values its variables have, and changes only private scalars.
bool is_harmless(const Stmt& root, const Draft& draft) {
  const Effects effects = effects_of(root);
  const auto is_scalar = [](const Buffer& buffer) {
    return buffer->space == Space::Local && buffer->shape.empty();
  };
  const Purity purity = purity_of(root);
  bool harmless = purity.may_drop() && !purity.is_partial && !contains_stmt<While>(root) &&
                  std::ranges::all_of(effects.writes, is_scalar) &&
                  std::ranges::all_of(effects.reads, [&](const Buffer& read) {
                    return is_scalar(read) || draft.full_tiles.contains(read);
                  });
  visit_stmts(root, [&](const Stmt& stmt) {
    harmless = harmless && (stmt.as<For>() == nullptr || constant_extent(*stmt.as<For>()));
  });
  return harmless;
}

class GuardSinker {
 public:
  GuardSinker(const Draft& draft, const Stmt& guard, Var target)
      : draft_(draft),
        condition_(guard.as<If>()->condition),
        target_(std::move(target)),
        tainted_{guarded_var(guard)} {}

  // Null if the threads outside the guard cannot take the same way to the target.
  Stmt sink(const Stmt& body) {
    std::vector<Stmt> result;
    const std::vector<Stmt> statements = statements_of(body);
    const auto on_the_way =
        std::ranges::find_if(statements, [&](const Stmt& stmt) { return !path_to(stmt, target_).empty(); });
    if (on_the_way == statements.end()) return keep_staging_outside(statements);
    for (auto at = statements.begin(); at != on_the_way; ++at) result.push_back(unguarded(*at));
    result.push_back(sink_into(*on_the_way));
    if (!result.back()) return {};
    if (on_the_way + 1 != statements.end())
      result.push_back(guarded(sequence({on_the_way + 1, statements.end()})));
    return sequence(result);
  }

 private:
  Stmt guarded(const Stmt& body) const { return make_stmt(If{condition_, body, {}, Tail::Independent}); }

  bool is_tainted(const Expr& expr) const {
    return uses_any(expr, tainted_) || std::ranges::any_of(effects_of(expr).reads, [](const Buffer& read) {
             return read->space != Space::Global;
           });
  }

  // Some thread of the tile is inside the guard, so what does not depend on its variable runs anyway.
  Stmt unguarded(const Stmt& stmt) {
    const auto* binding = stmt.as<Let>();
    if (binding == nullptr)
      return stmt.as<Allocate>() != nullptr || is_harmless(stmt, draft_) ? stmt : guarded(stmt);
    if (!is_tainted(binding->value)) return stmt;
    tainted_.insert(binding->var);
    return is_harmless(stmt, draft_)
               ? stmt
               : let(binding->var, select(condition_, binding->value, number(0, binding->var->type)),
                     stmt->span);
  }

  // An earlier `stage` at this loop may already rely on these threads.
  Stmt keep_staging_outside(const std::vector<Stmt>& statements) const {
    const Stmt body = sequence(statements);
    const bool stages = std::ranges::any_of(
        effects_of(body).writes, [](const Buffer& buffer) { return buffer->space == Space::Shared; });
    return stages ? Stmt() : guarded(body);
  }

  Stmt sink_into(const Stmt& stmt) {
    bool possible = stmt.as<For>() != nullptr || (stmt.as<If>() != nullptr && !stmt.as<If>()->else_body);
    for_each_child(
        stmt, [&](const Expr& expr) { possible = possible && !is_tainted(expr); }, [](const Stmt&) {});
    const Layer layer = {{}, stmt};
    const Stmt body = possible ? sink(layer.inside()) : Stmt();
    return body ? layer.around(body) : Stmt();
  }

  const Draft& draft_;
  Expr condition_;
  Var target_;
  std::set<Var> tainted_;
};

}  // namespace

void sink_tail_guards(Draft& draft, const Var& var) {
  // From the inside out, because an outer guard cannot pass one that depends on its variable.
  draft.nest.body = rewrite_stmts(draft.nest.body, [&](const Stmt& stmt) {
    if (!guarded_var(stmt) || path_to(stmt, var).empty()) return stmt;
    const Stmt sunk = GuardSinker(draft, stmt, var).sink(stmt.as<If>()->then_body);
    return sunk ? sunk : stmt;
  });
}

void drop_idle_tail_guards(Draft& draft) {
  draft.nest.body = rewrite_stmts(draft.nest.body, [&](const Stmt& stmt) {
    return guarded_var(stmt) && is_harmless(stmt.as<If>()->then_body, draft) ? stmt.as<If>()->then_body
                                                                             : stmt;
  });
}

}  // namespace sparloom::passes
