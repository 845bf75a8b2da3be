#include "passes/schedule/regrouping.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/schedule/cpu_rewrites.h"

namespace sparloom::passes {
namespace {

using namespace ir;

bool is_fixed_by_plan(const Buffer& buffer, const Grouping& grouping, const Compilation& compilation) {
  return buffer == grouping.indices || std::ranges::any_of(compilation.tensors, [&](const auto& entry) {
           const Tensor& tensor = entry.second;
           return tensor.constant &&
                  (tensor.values == buffer || std::ranges::count(tensor.regrouped_values, buffer) > 0);
         });
}

}  // namespace

LineReduction line_reduction_of(const RewriteCall& call) {
  require_cpu(call);
  const Stmt target = call.plain_loop(0);
  const For& fold = *target.as<For>();
  const auto found = call.compilation.walks.find(fold.var);
  if (fold.accumulators.empty() || found == call.compilation.walks.end() ||
      !found->second.grouping.inspected) {
    call.refuse("it must be a reduction over a line of a matrix, under a plan");
  }
  const LineWalk& walk = found->second;
  const std::vector<Layer> layers = layers_of(call.nest.body);
  const auto lines = std::ranges::find_if(layers, [&](const Layer& layer) {
    return layer.loop() != nullptr && layer.loop()->var == as_var(walk.line) &&
           layer.loop()->kind == LoopKind::Free && covers(layer.loop()->domain, walk.grouping.lines);
  });
  if (lines == layers.end()) call.refuse("the loop over the lines must cover them all, and not yet be split");
  const std::vector<Stmt> statements = statements_of(layers.back().inside());
  const auto place = std::ranges::find_if(statements, [&](const Stmt& stmt) { return stmt.same_as(target); });
  const Stmt before = sequence({statements.begin(), place});
  if (place == statements.end() || !std::ranges::includes(allocated_in(before), effects_of(before).writes)) {
    call.refuse(
        "it must be a whole reduction directly inside the nest's independent loops, with no store before it");
  }
  return {fold,
          target->span,
          walk.grouping,
          *lines,
          {lines + 1, layers.end()},
          before,
          sequence({place + 1, statements.end()})};
}

RegroupedArrays::RegroupedArrays(const RewriteCall& call, const LineReduction& reduction,
                                 std::string_view suffix)
    : position_(make_var("p")) {
  const For& fold = reduction.fold;
  body_ = rewrite_exprs(fold.body, [&](const Expr& expr) {
    const auto* read = expr.as<Load>();
    if (read == nullptr || read->indices.size() != 1 || as_var(read->indices[0]) != fold.var ||
        !is_fixed_by_plan(read->buffer, reduction.grouping, call.compilation)) {
      return expr;
    }
    Buffer& copy = copies_[read->buffer];
    if (!copy) {
      BufferNode node = *read->buffer;
      node.name += suffix;
      copy = call.compilation.add_workspace(std::move(node));
    }
    return load(copy, {ref(position_)}, expr->span);
  });
  if (free_vars(body_).contains(fold.var))
    call.refuse("the values at the entries must be the plan's constants, one for each entry");
}

Stmt RegroupedArrays::body_at(const Expr& place) const { return substitute(body_, {{position_, place}}); }

Stmt RegroupedArrays::copy_entry(const Expr& position, const Expr& place) const {
  std::vector<Stmt> steps;
  steps.reserve(copies_.size());
  for (const auto& [original, copy] : copies_)
    steps.push_back(own_store(copy, {place}, load(original, {position})));
  return sequence(steps);
}

Expr wide_load(const Buffer& buffer, std::vector<Expr> indices) {
  return cast(Type::I64, load(buffer, std::move(indices)));
}

Stmt own_store(const Buffer& buffer, std::vector<Expr> indices, const Expr& value) {
  return make_stmt(
      Store{buffer, std::move(indices), cast(buffer->type, value), StoreOp::Assign, Sharing::Disjoint});
}

Stmt repeat(const std::string& name, const Expr& count, const std::function<Stmt(const Expr&)>& body) {
  const Var var = make_var(name);
  return loop(var, range(integer(0), count), LoopKind::Serial, body(ref(var)));
}

WaitingStates::WaitingStates(const For& fold, const std::vector<Expr>& shape) {
  for (const Accumulator& accumulator : fold.accumulators) {
    for (const Buffer& cell : accumulator.state) {
      arrays[cell] = make_buffer(cell->name + "_so_far", cell->type, Space::Local, shape);
      declare = sequence({declare, allocate(arrays[cell])});
    }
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
