#include "ir/effects.h"

#include "ir/traverse.h"

namespace sparloom::ir {
namespace {

void add_own_effects(const Expr& expr, Effects& effects) {
  match(
      expr, [](const IntConst&) {}, [](const FloatConst&) {}, [](const VarRef&) {}, [](const Unary&) {},
      [](const Binary&) {}, [](const Cast&) {}, [](const Select&) {}, [](const Reduce&) {},
      [&](const Load& load) { effects.reads.insert(load.buffer); },
      [&](const Check&) { effects.may_fault = true; }, [&](const Shuffle&) { effects.collective = true; },
      [&](const Vote&) { effects.collective = true; });
}

void add_own_effects(const Stmt& stmt, Effects& effects) {
  match(
      stmt, [](const Let&) {}, [](const Allocate&) {}, [](const Prefetch&) {}, [](const For&) {},
      [](const While&) {}, [](const If&) {}, [](const Block&) {},
      [&](const Store& store) {
        effects.writes.insert(store.buffer);
        if (store.op != StoreOp::Assign) effects.reads.insert(store.buffer);
      },
      [&](const Copy& copy) {
        effects.writes.insert(copy.target);
        effects.reads.insert(copy.source);
      },
      [&](const Barrier&) { effects.collective = true; },
      [&](const Arrive& arrive) {
        effects.writes.insert(arrive.counter);
        effects.reads.insert(arrive.counter);
      });
}

}  // namespace

Effects effects_of(const Expr& root) {
  Effects effects;
  visit_exprs(root, [&](const Expr& expr) { add_own_effects(expr, effects); });
  return effects;
}

Effects effects_of(const Stmt& root) {
  Effects effects;
  visit_exprs(root, [&](const Expr& expr) { add_own_effects(expr, effects); });
  visit_stmts(root, [&](const Stmt& stmt) { add_own_effects(stmt, effects); });
  return effects;
}

}  // namespace sparloom::ir
