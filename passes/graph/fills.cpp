#include <algorithm>
#include <utility>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/reducers.h"
#include "ir/traverse.h"
#include "passes/analysis/extents.h"
#include "passes/analysis/loops.h"
#include "passes/graph/graph.h"
#include "passes/graph/steps.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// Whether the nest stores to every element of its target, once.
bool covers_target(const StoreNest& nest) {
  const Store& target = nest.node();
  if (nest.loops.size() != target.indices.size()) return false;
  std::set<Var> seen;
  for (size_t axis = 0; axis < target.indices.size(); ++axis) {
    const auto found = std::ranges::find(nest.loops, as_var(target.indices[axis]), &For::var);
    if (found == nest.loops.end() || !seen.insert(found->var).second) return false;
    const Expr extent = extent_of(target.buffer, axis, target.indices[0]);
    const auto* walk = std::get_if<Walk>(&found->domain);
    const bool walks_entries = walk != nullptr && axis < 2 && walk->pattern == pattern_of(target.buffer) &&
                               same_expr(walk->fixed, target.indices[1 - axis]);
    if (!walks_entries && !covers(found->domain, extent)) return false;
  }
  return true;
}

// Makes the nest write all of `buffer`, which holds zeros, without reading it. False if it cannot.
bool absorb_fill(Nest& nest, const Buffer& buffer) {
  const auto stores = as_store_nest(nest.body);
  if (!stores || elements_of(stores->node().buffer) != buffer || !covers_target(*stores)) return false;
  Store target = stores->node();
  if (effects_of(target.value).reads.contains(target.buffer)) return false;
  if (target.op != StoreOp::Assign) {
    target.value = cast(buffer->type, combine(target.op, number(0, target.value->type), target.value));
    target.op = StoreOp::Assign;
    nest.body = stores->around(make_stmt(std::move(target), stores->store->span));
  }
  return true;
}

// The stretch of its first axis in which a nest assigns every element of an array.
struct Stretch {
  Expr begin, length;
};

// Gives it for a nest that assigns the positions of rising segments, and does nothing else with the array.
std::optional<Stretch> assigned_stretch(const Stmt& nest, const Buffer& array) {
  const auto touches = [&](const Access& access) { return access.buffer == array; };
  const auto holds_it = [&](const Stmt& stmt) { return std::ranges::any_of(accesses_of(stmt), touches); };
  if (std::ranges::count_if(accesses_of(nest), touches) != 1) return std::nullopt;
  Expr runs = boolean(true);
  Stmt inner = nest;
  for (; inner.as<If>() != nullptr && !inner.as<If>()->else_body; inner = Stmt(inner.as<If>()->then_body))
    runs = both(runs, inner.as<If>()->condition);
  std::map<Var, Domain> loops;
  while (inner.as<For>() != nullptr) {
    loops.emplace(inner.as<For>()->var, inner.as<For>()->domain);
    const std::vector<Stmt> parts = statements_of(inner.as<For>()->body);
    const auto next = std::ranges::find_if(parts, holds_it);
    if (next == parts.end()) return std::nullopt;
    inner = *next;
  }
  const auto* target = inner.as<Store>();
  if (target == nullptr || target->buffer != array || target->op != StoreOp::Assign ||
      target->indices.empty())
    return std::nullopt;
  // Each loop must be the only one for its axis, or for the segments.
  const auto takes_whole = [&](const Expr& index, const Expr& extent) {
    const auto found = loops.extract(as_var(index));
    return found && covers(found.mapped(), extent);
  };
  const auto positions = loops.extract(as_var(target->indices[0]));
  const auto* segment = positions ? std::get_if<Range>(&positions.mapped()) : nullptr;
  const Level level = segment != nullptr ? segment->level : Level();
  if (!level || level->trust != Trust::Rising || !same_expr(level->entries, array->shape[0]) ||
      !takes_whole(segment->line, level->lines))
    return std::nullopt;
  for (size_t axis = 1; axis < target->indices.size(); ++axis) {
    if (!takes_whole(target->indices[axis], array->shape[axis])) return std::nullopt;
  }
  if (!loops.empty()) return std::nullopt;
  const Expr begin = wide_load(level->offsets, {integer(0)});
  return Stretch{begin, select(runs, wide_load(level->offsets, {level->lines}) - begin, integer(0))};
}

Nest zero_fill_around(const Stretch& assigned, const Buffer& array) {
  const Expr width = product_of({array->shape.begin() + 1, array->shape.end()});
  Nest fill = zero_fill(array, array->name);
  // One axis, so that a launch can start enough threads without knowing its length.
  const Var cell = make_var("cell");
  std::vector<Expr> indices = coordinates_of(ref(cell), array->shape);
  indices[0] = select(less(indices[0], assigned.begin), indices[0], indices[0] + assigned.length);
  fill.body = loop(cell, range(integer(0), (array->shape[0] - assigned.length) * width), LoopKind::Free,
                   store(array, indices, number(0, array->type), array->span), array->span);
  fill.any_order = false;
  return fill;
}

// Whether the nest's free loops hold a statement that assigns each slice of the array, and nothing reads it.
bool assigns_each_slice(Stmt nest, const Buffer& array) {
  if (effects_of(nest).reads.contains(array)) return false;
  std::vector<For> loops;
  for (; nest.as<For>() != nullptr && nest.as<For>()->kind == LoopKind::Free; nest = loops.back().body)
    loops.push_back(*nest.as<For>());
  if (loops.size() + 1 != array->shape.size()) return false;
  std::map<size_t, std::set<int64_t>> slices;  // by axis
  for (const Stmt& stmt : statements_of(nest)) {
    const auto* node = stmt.as<Store>();
    if (node == nullptr || node->buffer != array || node->op != StoreOp::Assign) continue;
    const size_t across =
        std::ranges::find_if(node->indices, [](const Expr& index) { return as_integer(index).has_value(); }) -
        node->indices.begin();
    bool is_whole = across < node->indices.size();
    for (size_t at = 0; is_whole && at < loops.size(); ++at) {
      const size_t axis = at < across ? at : at + 1;
      is_whole = as_var(node->indices[axis]) == loops[at].var && covers(loops[at].domain, array->shape[axis]);
    }
    if (is_whole) slices[across].insert(as_integer(node->indices[across]).value_or(0));
  }
  return std::ranges::any_of(slices, [&](const auto& entry) {
    return as_integer(array->shape[entry.first]) == std::ssize(entry.second);
  });
}

}  // namespace

void drop_overwritten_fills(Module& module) {
  replace_nests(module, [&](Nest nest) {
    for (const Buffer& array : effects_of(nest.body).writes) {
      if (!module.run.empty() && is_zero_fill(module.run.back(), array) &&
          assigns_each_slice(nest.body, array))
        module.run.pop_back();
    }
    module.run.emplace_back(std::move(nest));
  });
}

void add_zero_fills(Module& module) {
  replace_nests(module, [&](Nest nest) {
    std::map<Buffer, Buffer> tensors;  // by their arrays
    for (const Access& access : accesses_of(nest.body)) tensors[elements_of(access.buffer)] = access.buffer;
    std::erase_if(module.zeros, [&](const Buffer& array) {
      if (!tensors.contains(array)) return false;
      if (absorb_fill(nest, array)) return true;
      const std::optional<Stretch> assigned = assigned_stretch(nest.body, array);
      module.run.emplace_back(assigned ? zero_fill_around(*assigned, array)
                                       : zero_fill(array, tensors[array]->name));
      return true;
    });
    module.run.emplace_back(std::move(nest));
  });
  for (const Buffer& array : std::exchange(module.zeros, {}))
    module.run.emplace_back(zero_fill(array, array->name));
}

}  // namespace sparloom::passes
