#include "passes/analysis/ranks.h"

#include "ir/build.h"
#include "ir/traverse.h"

namespace sparloom::passes {

using namespace ir;

Stmt at_rank(const Var& var, const Walk& walk, const Expr& rank, const Stmt& body, const Span& span) {
  const Buffer countdown = make_buffer("countdown", Type::I64, Space::Local);
  const Stmt turn = sequence({make_stmt(If{equal(load(countdown), integer(0)), body}, span),
                              store(countdown, {}, load(countdown) - 1, span)});
  return sequence({allocate(countdown), store(countdown, {}, cast(Type::I64, rank), span),
                   loop(var, walk, LoopKind::Rolled, turn, span)});
}

std::optional<RankedEntry> as_ranked_entry(const For& loop) {
  const std::vector<Stmt> parts = statements_of(loop.body);
  const auto* choice = parts.size() == 2 ? parts[0].as<If>() : nullptr;
  const auto* step = choice != nullptr ? parts[1].as<Store>() : nullptr;
  // Users have no way to write a rolled loop.
  if (step == nullptr || loop.kind != LoopKind::Rolled || step->buffer->space != Space::Local ||
      step->buffer->type != Type::I64 || !step->indices.empty() || step->op != StoreOp::Assign ||
      choice->else_body || !same_expr(choice->condition, equal(load(step->buffer), integer(0))) ||
      !same_expr(step->value, load(step->buffer) - 1))
    return std::nullopt;
  return RankedEntry{step->buffer, choice->then_body};
}

Stmt without_loop(const For& loop, const Buffer& countdown, const Span& span) {
  const auto& line = std::get<Range>(loop.domain);
  const Var rank = make_var("rank");
  return sequence({let(rank, load(countdown), span),
                   branch(both(less_equal(integer(0), ref(rank)), less(ref(rank), line.end - line.begin)),
                          sequence({let(loop.var, line.begin + ref(rank), span), loop.body}), {}, span)});
}

}  // namespace sparloom::passes
