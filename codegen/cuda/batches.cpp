#include "codegen/cuda/batches.h"

#include "codegen/cuda/comparison.h"
#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"

namespace sparloom::codegen::cuda {
namespace {

using namespace ir;

Expr constant(int64_t value) { return integer(value, Type::I32); }

// What remains of a condition that starts with `test and`; null if it does not.
Expr after_test(const Expr& condition, const Expr& test) {
  if (same_expr(condition, test)) return boolean(true);
  const auto* node = condition.as<Binary>();
  const Expr rest = node != nullptr && node->op == BinaryOp::And ? after_test(node->left, test) : Expr();
  return rest ? both(rest, node->right) : Expr();
}

// The end and the steps, if the bounds are those that SL_BATCHES has.
std::optional<Batches> with_bounds_of(const Range& bounds, const Let& rest, const If& tail) {
  const auto* test = tail.condition.as<Binary>();
  const auto* stop = bounds.end.as<Binary>();
  const int64_t stride = as_integer(bounds.step).value_or(0);
  if (test == nullptr || test->op != BinaryOp::Less || as_var(test->left) != rest.var || stop == nullptr ||
      stop->op != BinaryOp::Sub || stop->may_wrap || !same_expr(stop->left, test->right) ||
      !as_integer(stop->right))
    return std::nullopt;
  const int64_t step = stride - *as_integer(stop->right);
  if (step <= 0 || step >= stride || stride % step != 0 || !purity_of(rest.value).is_arithmetic())
    return std::nullopt;
  const Expr length = maximum(bounds.end, bounds.begin) - bounds.begin;
  const Expr stopped_at =
      bounds.begin + (length + constant(stride - 1)) / constant(stride) * constant(stride);
  return same_expr(stopped_at, rest.value) ? std::optional(Batches{test->right, stride / step, step})
                                           : std::nullopt;
}

}  // namespace

std::optional<Batches> batches_at(std::span<const Stmt> statements) {
  if (statements.size() < Batches::kStatements) return std::nullopt;
  const auto* whole = statements[0].as<For>();
  const auto* rest = statements[1].as<Let>();
  const auto* tail = statements[2].as<If>();
  if (whole == nullptr || rest == nullptr || tail == nullptr || tail->else_body ||
      whole->var->type != Type::I32 || rest->var->type != Type::I32 || whole->kind == LoopKind::Unroll)
    return std::nullopt;
  std::optional<Batches> batches = with_bounds_of(std::get<Range>(whole->domain), *rest, *tail);
  if (!batches) return std::nullopt;

  Comparison comparison;
  comparison.rename(whole->var, rest->var);
  comparison.match_extents = [&](const Stmt& ours, const For& theirs) -> Stmt {
    const auto* guard = theirs.body.as<If>();
    if (guard == nullptr || guard->else_body || unrolled_count(*ours.as<For>()) != batches->count ||
        unrolled_count(theirs) != batches->count - 1)
      return {};
    batches->step_loops.insert(ours.as<For>());
    const Expr position = ref(rest->var) + ref(theirs.var) * constant(batches->step);
    const Expr condition = after_test(guard->condition, less(position, batches->end));
    return condition ? branch(condition, guard->then_body) : Stmt();
  };
  const std::span<const Stmt> later = statements.subspan(Batches::kStatements);
  if (!comparison.same(whole->body, tail->then_body) || batches->step_loops.empty() ||
      free_vars(sequence({later.begin(), later.end()})).contains(rest->var))
    return std::nullopt;
  batches->cleared.insert(comparison.cleared().begin(), comparison.cleared().end());
  return batches;
}

}  // namespace sparloom::codegen::cuda
