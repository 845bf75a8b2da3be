// The checks of a batch of indices become one test, since a branch for each keeps their loads apart:
//
//   for n in 0..8 unroll {              for n in 0..8 unroll {
//     j[n] = check(at[n], 0, K)   =>      j[n] = at[n]
//   }                                     signs |= at[n] | (K - 1 - at[n])
//                                       }
//                                       if signs < 0 { the first bad one is checked, and each becomes 0 }
#include <algorithm>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"
#include "passes/loops/loops.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// An unrolled loop that does nothing but check indices, each perhaps under a condition.
struct CheckedBatch {
  For loop;
  Expr condition;
  Store target;
  Expr check;
};

bool reads_registers_alone(const Expr& expr) {
  return !may_fault(expr) && std::ranges::all_of(effects_of(expr).reads, [](const Buffer& read) {
    return read->space == Space::Local;
  });
}

std::optional<CheckedBatch> as_checked_batch(const Stmt& stmt) {
  constexpr int64_t kFewest = 3;
  const auto* outer = stmt.as<For>();
  if (outer == nullptr || outer->kind != LoopKind::Unroll || constant_extent(*outer).value_or(0) < kFewest)
    return std::nullopt;
  const auto* choice = outer->body.as<If>();
  const auto* target =
      (choice != nullptr && !choice->else_body ? choice->then_body : outer->body).as<Store>();
  if (target == nullptr || target->op != StoreOp::Assign || target->buffer->space != Space::Local ||
      std::ranges::count(target->indices, outer->var, as_var) == 0)
    return std::nullopt;
  const Expr value = target->value.as<Cast>() != nullptr ? target->value.as<Cast>()->operand : target->value;
  const auto* check = value.as<Check>();
  const Expr condition = choice != nullptr ? choice->condition : boolean(true);
  // An index that takes work to compute would be computed again for the test.
  const auto is_loaded = [](const Expr& index) {
    return (index.as<Cast>() != nullptr ? index.as<Cast>()->operand : index).as<Load>() != nullptr;
  };
  if (check == nullptr || !is_loaded(check->value) || as_integer(check->begin) != 0 ||
      check->value->type != check->end->type || !purity_of(check->end).is_arithmetic() ||
      !reads_registers_alone(check->value) || !reads_registers_alone(condition) ||
      uses(check->end, outer->var) || !purity_of(check->position).is_arithmetic() ||
      effects_of(stmt).reads.contains(target->buffer))
    return std::nullopt;
  return CheckedBatch{*outer, condition, *target, value};
}

Stmt with_one_test(const CheckedBatch& batch, const Span& span) {
  const Check& check = *batch.check.as<Check>();
  const Type type = check.value->type;
  const Expr zero = integer(0, type);
  const auto each = [&](const Stmt& body) {
    return fresh_copy(
        loop(batch.loop.var, batch.loop.domain, LoopKind::Unroll, branch(batch.condition, body), span));
  };
  const auto keep = [&](const Expr& index) {
    return store(batch.target.buffer, batch.target.indices, cast(batch.target.buffer->type, index), span);
  };
  const Expr room = binary(BinaryOp::Sub, check.end - integer(1, type), check.value, /*may_wrap=*/true);
  const Expr sign = binary(BinaryOp::BitOr, check.value, room);  // negative if it is out of range
  const std::vector<Expr> only = {integer(0, Type::I32)};        // accesses go by offset now
  const Buffer signs = make_buffer("out_of_range", type, Space::Local);
  const Buffer bad = make_buffer("bad_index", type, Space::Local);
  const Buffer turn = make_buffer("bad_turn", batch.loop.var->type, Space::Local);
  const bool needs_turn = check.position && uses(check.position, batch.loop.var);
  const Stmt note_first = branch(less(load(signs, only), zero),
                                 sequence({store(signs, only, zero), store(bad, only, check.value),
                                           needs_turn ? store(turn, only, ref(batch.loop.var)) : Stmt()}));
  Check first = check;
  first.value = load(bad, only);
  first.position = substitute(check.position, {{batch.loop.var, load(turn, only)}});
  const Stmt report = sequence(
      {allocate(bad, true), needs_turn ? allocate(turn, true) : Stmt(),
       each(branch(less(sign, zero), sequence({note_first, keep(zero)}))),
       let(make_var("reported", batch.check->type), make_expr(first, batch.check->type, batch.check->span))});
  return sequence({allocate(signs, true),
                   each(sequence({keep(check.value),
                                  store(signs, only, binary(BinaryOp::BitOr, load(signs, only), sign))})),
                   branch(less(load(signs, only), zero), report, {}, span)});
}

}  // namespace

Stmt check_batches_at_once(const Stmt& root) {
  return rewrite_stmts(root, [](const Stmt& stmt) {
    const std::optional<CheckedBatch> batch = as_checked_batch(stmt);
    return batch ? with_one_test(*batch, stmt->span) : stmt;
  });
}

}  // namespace sparloom::passes
