#include "passes/schedule/fission.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/places.h"
#include "passes/schedule/rewrites.h"

namespace sparloom::passes {

using namespace ir;

Fission::Fission(const Var& loop, Draft& draft)
    : draft_(draft), whole_(draft.plain_loop(loop)), body_(this->loop().body) {
  constexpr int64_t kMostIterations = 4096;
  require_cpu(draft);
  const int64_t extent = constant_extent(this->loop()).value_or(0);
  if (extent < 1 || extent > kMostIterations || !covers(this->loop().domain, integer(extent)))
    refuse(fmt::format("'{}' must run from 0 to a constant up to {}; split it first", draft.name_of(loop),
                       kMostIterations));
  if (std::ranges::any_of(allocated_in(body_), [](const Buffer& own) { return own->space != Space::Local; }))
    refuse("do this before stage");

  const std::vector<Stmt> parts = statements_of(body_);
  const auto* binding = parts.size() == 2 ? parts[0].as<Let>() : nullptr;
  const auto* guard = binding != nullptr ? parts[1].as<If>() : nullptr;
  if (guard == nullptr || guard->tail == Tail::None || !purity_of(binding->value).is_arithmetic() ||
      !purity_of(guard->condition).is_arithmetic())
    return;
  position_ = parts[0];
  guard_ = guard->condition;
  body_ = guard->then_body;
}

Buffer Fission::array_like(BufferNode cell) const {
  cell.space = Space::Local;
  cell.shape.insert(cell.shape.begin(), std::get<Range>(loop().domain).end);
  return make_buffer(std::move(cell));
}

Stmt Fission::hand_over(const std::vector<Stmt>& part, const Stmt& later) {
  const std::set<Var> used = free_vars(later);
  const Effects effects = effects_of(later);
  std::vector<Stmt> arrays;
  for (const Stmt& stmt : part) {
    if (const auto* binding = stmt.as<Let>(); binding != nullptr && used.contains(binding->var)) {
      const Var& var = binding->var;
      arrays.push_back(allocate(values_[var] = array_like({.name = var->name, .type = var->type})));
    } else if (const auto* memory = stmt.as<Allocate>();
               memory != nullptr && effects.touches(memory->buffer)) {
      arrays.push_back(allocate(locals_[memory->buffer] = array_like(*memory->buffer), memory->zeroed));
    }
  }
  return sequence(arrays);
}

Stmt Fission::with_arrays(const Stmt& root) const {
  const Expr turn = ref(loop().var);
  const auto in_turn = [&](std::vector<Expr> indices) {
    indices.insert(indices.begin(), turn);
    return indices;
  };
  const Stmt reading = rewrite_exprs(root, [&](const Expr& expr) {
    if (const auto found = values_.find(as_var(expr)); found != values_.end())
      return load(found->second, {turn});
    const auto* read = expr.as<Load>();
    const auto found = read != nullptr ? locals_.find(read->buffer) : locals_.end();
    return found != locals_.end() ? load(found->second, in_turn(read->indices), expr->span) : expr;
  });
  return rewrite_stmts(reading, [&](const Stmt& stmt) {
    if (const auto* binding = stmt.as<Let>(); binding != nullptr && values_.contains(binding->var))
      return store(values_.at(binding->var), {turn}, binding->value, stmt->span);
    if (const auto* memory = stmt.as<Allocate>(); memory != nullptr && locals_.contains(memory->buffer))
      return sequence({});
    return with_places_changed(stmt, [&](Buffer& buffer, std::vector<Expr>& indices) {
      if (!locals_.contains(buffer)) return;
      buffer = locals_.at(buffer);
      indices = in_turn(indices);
    });
  });
}

Stmt Fission::copy_around(const std::vector<Stmt>& part, const Var& turn, LoopKind kind) const {
  Stmt body = with_arrays(sequence(part));
  if (is_empty(body)) return body;
  if (guard_) {
    const Tail tail = kind == LoopKind::Free ? Tail::Independent : Tail::InOrder;
    const Var position = make_var(*position_.as<Let>()->var);
    body = sequence({let(position, position_.as<Let>()->value),
                     substitute(make_stmt(If{guard_, body, {}, tail}, whole_->span),
                                {{position_.as<Let>()->var, ref(position)}})});
  }
  return ir::loop(turn, loop().domain, kind, substitute(body, {{loop().var, ref(turn)}}), whole_->span);
}

void Fission::finish(const Stmt& parts) {
  // A loop whose state has become an array is no longer a reduction that a rewrite could spread.
  const auto is_array = [&](const Accumulator& accumulator) {
    return std::ranges::any_of(accumulator.state, [&](const Buffer& cell) { return locals_.contains(cell); });
  };
  Stmt result = rewrite_stmts(parts, [&](const Stmt& stmt) {
    const auto* fold = stmt.as<For>();
    if (fold == nullptr || std::ranges::none_of(fold->accumulators, is_array)) return stmt;
    return ir::loop(fold->var, fold->domain, fold->kind, fold->body, stmt->span);
  });
  if (guard_) {
    // What stands outside the copies must not run if no iteration does.
    const Let& position = *position_.as<Let>();
    const Expr first = substitute(position.value, {{loop().var, integer(0)}});
    result = branch(substitute(guard_, {{position.var, first}}), result, {}, whole_->span);
  }
  draft_.replace(whole_, result);
}

}  // namespace sparloom::passes
