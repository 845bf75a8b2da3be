// Takes the iterations of a short loop through three phases: what leads up to its costly operation, that
// operation, and the rest.
//
//   for j in 0..16 {                    for j in 0..16 { dot[j] = ... }
//     let dot = ...                     for j in 0..16 free { weight[j] = exp(dot[j]) }
//     let weight = exp(dot)      =>     for j in 0..16 { sum += weight[j] * x[j] }
//     sum += weight * x[j]
//   }
//
// One iteration is a long chain, in which the processor finds little to overlap. The iterations of a phase
// overlap well, and those of the second may be vector lanes.
#include <algorithm>
#include <utility>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/costly.h"
#include "passes/analysis/loops.h"
#include "passes/schedule/fission.h"
#include "passes/schedule/rewrites.h"

namespace sparloom::passes {
namespace {

using namespace ir;

using Flags = std::vector<bool>;  // one for each statement

// Which of a body's statements cannot be in a later phase than which others.
class Precedence {
 public:
  explicit Precedence(const std::vector<Stmt>& statements) : own_(allocated_in(sequence(statements))) {
    for (const Stmt& stmt : statements) {
      Uses uses = {effects_of(stmt), free_vars(stmt)};
      if (const auto* binding = stmt.as<Let>()) uses.defines = binding->var;
      if (const auto* memory = stmt.as<Allocate>()) uses.effects.writes.insert(memory->buffer);
      uses_.push_back(std::move(uses));
    }
  }

  // The chosen statements and all that must come no later than them, or with `forwards` no earlier.
  Flags closure(Flags chosen, bool forwards) const {
    for (bool grew = true; std::exchange(grew, false);) {
      for (size_t from = 0; from < chosen.size(); ++from) {
        for (size_t to = 0; chosen[from] && to < chosen.size(); ++to) {
          if (!chosen[to] && (forwards ? precedes(from, to) : precedes(to, from))) chosen[to] = grew = true;
        }
      }
    }
    return chosen;
  }

 private:
  struct Uses {
    Effects effects;
    std::set<Var> vars;
    Var defines;
  };

  // Through memory that outlives an iteration, a statement also precedes those above it.
  bool precedes(size_t first, size_t second) const {
    const auto meets = [&](size_t writer, size_t other) {
      return std::ranges::any_of(uses_[writer].effects.writes, [&](const Buffer& buffer) {
        return uses_[other].effects.touches(buffer) && (first < second || !own_.contains(buffer));
      });
    };
    return uses_[second].vars.contains(uses_[first].defines) || meets(first, second) || meets(second, first);
  }

  std::set<Buffer> own_;
  std::vector<Uses> uses_;
};

// The costly lets, or failing those the first statement with anything costly in it.
Flags costly_among(const std::vector<Stmt>& statements) {
  Flags costly;
  for (const Stmt& stmt : statements)
    costly.push_back(stmt.as<Let>() != nullptr && has_costly_operation(stmt));
  if (std::ranges::count(costly, true) > 0) return costly;
  const auto first = std::ranges::find_if(statements, has_costly_operation);
  if (first == statements.end()) refuse("it has no function such as exp, and no division");
  costly[first - statements.begin()] = true;
  return costly;
}

struct Phases {
  std::vector<Stmt> before, middle, after;
};

Phases phases_of(const std::vector<Stmt>& statements) {
  const Precedence precedence(statements);
  const Flags costly = costly_among(statements);
  const Flags leads_to = precedence.closure(costly, false);
  const Flags follows = precedence.closure(costly, true);
  Phases phases;
  for (size_t at = 0; at < statements.size(); ++at)
    (!leads_to[at] ? phases.after : follows[at] ? phases.middle : phases.before).push_back(statements[at]);
  return phases;
}

// Moves to the middle phase the arithmetic that the last one does on its results, so that this gets lanes
// too.
void extend_middle(Phases& phases) {
  std::set<Var> results;
  std::set<Var> too_late;
  for (const Stmt& stmt : phases.middle) {
    if (const auto* binding = stmt.as<Let>()) results.insert(binding->var);
  }
  const ExprMap move = [&](const Expr& expr) {
    const Purity purity = purity_of(expr);
    if (as_var(expr) || !uses_any(expr, results)) return expr;
    if (!is_float(expr->type) || uses_any(expr, too_late) || purity.loads || !purity.may_speculate())
      return map_children(expr, move);
    for (const Stmt& stmt : phases.middle) {
      if (stmt.as<Let>() != nullptr && same_expr(stmt.as<Let>()->value, expr))
        return ref(stmt.as<Let>()->var);
    }
    phases.middle.push_back(let(make_var("factor", expr->type), expr));
    return ref(phases.middle.back().as<Let>()->var);
  };
  for (Stmt& stmt : phases.after) {
    if (stmt.as<Let>() != nullptr || stmt.as<Store>() != nullptr)
      stmt = map_children(stmt, move, [](const Stmt& child) { return child; });
    if (const auto* binding = stmt.as<Let>()) too_late.insert(binding->var);
  }
}

}  // namespace

void carry_out(const rewrite::Phases& how, Draft& draft) {
  Fission fission(how.loop, draft);
  Phases phases = phases_of(statements_of(fission.body()));
  if (phases.after.empty() && !contains_stmt<For>(sequence(phases.before)))
    refuse("there is no other work to keep apart from its costly operation");
  const bool is_independent =
      std::ranges::all_of(phases.middle, [](const Stmt& stmt) { return stmt.as<Let>() != nullptr; });
  if (is_independent) extend_middle(phases);

  const Stmt arrays =
      sequence({fission.hand_over(phases.before, sequence({sequence(phases.middle), sequence(phases.after)})),
                fission.hand_over(phases.middle, sequence(phases.after))});
  const Var first = make_var(*how.loop);
  const Var last = make_var(*how.loop);
  const std::string name = draft.name_of(how.loop);
  draft.add_name(first, name + "_before");
  draft.add_name(last, name + "_after");
  fission.finish(sequence(
      {arrays, fission.copy_around(phases.before, first, LoopKind::Serial),
       fission.copy_around(phases.middle, how.loop, is_independent ? LoopKind::Free : LoopKind::Serial),
       fission.copy_around(phases.after, last, LoopKind::Serial)}));
}

}  // namespace sparloom::passes
