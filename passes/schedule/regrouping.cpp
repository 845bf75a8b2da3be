#include "passes/schedule/regrouping.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"

namespace sparloom::passes {
using namespace ir;

LineReduction line_reduction_of(const Draft& draft, const Var& reduction) {
  const Stmt target = draft.plain_loop(reduction);
  const For& fold = *target.as<For>();
  const auto& walk = std::get<Range>(fold.domain);
  if (fold.accumulators.empty() || !walk.level || !walk.level->coordinates ||
      walk.level->trust != Trust::Inspected)
    refuse("it must be a reduction over a line of a matrix, under a plan");
  const std::vector<Layer> layers = layers_of(draft.nest.body);
  const auto lines = std::ranges::find_if(layers, [&](const Layer& layer) {
    return layer.loop() != nullptr && layer.loop()->var == as_var(walk.line) &&
           layer.loop()->kind == LoopKind::Free && covers(layer.loop()->domain, walk.level->lines);
  });
  if (lines == layers.end()) refuse("the loop over the lines must cover them all, and not yet be split");
  const std::vector<Stmt> statements = statements_of(layers.back().inside());
  const auto place = std::ranges::find_if(statements, [&](const Stmt& stmt) { return stmt.same_as(target); });
  const Stmt before = sequence({statements.begin(), place});
  if (place == statements.end() || !std::ranges::includes(allocated_in(before), effects_of(before).writes)) {
    refuse(
        "it must be a whole reduction directly inside the nest's independent loops, with no store before it");
  }
  return {fold,
          target->span,
          walk.level,
          *lines,
          {lines + 1, layers.end()},
          before,
          sequence({place + 1, statements.end()})};
}

RegroupedArrays::RegroupedArrays(Draft& draft, const LineReduction& reduction, std::string_view suffix)
    : position_(make_var("p")) {
  const For& fold = reduction.fold;
  body_ = rewrite_exprs(fold.body, [&](const Expr& expr) {
    const auto* read = expr.as<Load>();
    if (read == nullptr || read->indices.size() != 1 || as_var(read->indices[0]) != fold.var ||
        (!read->buffer->constant && read->buffer != reduction.level->coordinates)) {
      return expr;
    }
    Buffer& copy = copies_[read->buffer];
    if (!copy) {
      BufferNode node = *read->buffer;
      node.name += suffix;
      copy = add_workspace(draft.setup, std::move(node));
    }
    return load(copy, {ref(position_)}, expr->span);
  });
  if (free_vars(body_).contains(fold.var))
    refuse("the values at the entries must be the plan's constants, one for each entry");
}

Stmt RegroupedArrays::body_at(const Expr& place) const { return substitute(body_, {{position_, place}}); }

Stmt RegroupedArrays::copy_entry(const Expr& position, const Expr& place) const {
  std::vector<Stmt> steps;
  steps.reserve(copies_.size());
  for (const auto& [original, copy] : copies_)
    steps.push_back(own_store(copy, {place}, load(original, {position})));
  return sequence(steps);
}

WaitingStates::WaitingStates(const For& fold, const std::vector<Expr>& shape) {
  for (const Buffer& cell : state_cells(fold)) {
    arrays[cell] = make_buffer(cell->name + "_so_far", cell->type, Space::Local, shape);
    declare = sequence({declare, allocate(arrays[cell])});
  }
}

Stmt WaitingStates::suspend(const std::vector<Expr>& indices) const {
  Stmt steps;
  for (const auto& [cell, array] : arrays) steps = sequence({steps, store(array, indices, load(cell))});
  return steps;
}

Stmt WaitingStates::resume(const std::vector<Expr>& indices) const {
  Stmt steps;
  for (const auto& [cell, array] : arrays) steps = sequence({steps, store(cell, {}, load(array, indices))});
  return steps;
}

}  // namespace sparloom::passes
