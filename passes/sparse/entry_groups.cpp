#include "passes/sparse/entry_groups.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"
#include "passes/analysis/places.h"
#include "passes/graph/steps.h"
#include "passes/sparse/device_tables.h"
#include "passes/sparse/level_arrays.h"
#include "passes/sparse/line_search.h"

namespace sparloom::passes {
namespace {

using namespace ir;

bool is_walked_in_order(const Walk& walk, const Module& module) {
  bool found = false;
  for (const Nest& nest : steps_of<Nest>(module.run)) {
    visit_stmts(nest.body, [&](const Stmt& stmt) {
      const auto* outer = stmt.as<For>();
      const auto* other = outer != nullptr ? std::get_if<Walk>(&outer->domain) : nullptr;
      found = found || (other != nullptr && other->pattern == walk.pattern && other->axis == walk.axis &&
                        outer->kind != LoopKind::Free && outer->accumulators.empty());
    });
  }
  return found;
}

bool has_values_in_use(const Buffer& pattern, const Module& module) {
  return std::ranges::any_of(steps_of<Nest>(module.run), [&](const Nest& nest) {
    return std::ranges::any_of(accesses_of(nest.body),
                               [&](const Access& access) { return pattern_of(access.buffer) == pattern; });
  });
}

// The level whose coordinates are the walk's lines. It has offsets too, unless the pattern is a list.
const Level& keys_of(const Walk& walk) { return level_of(walk.pattern, walk.fixed_axis()); }

Expr line_of_entry(const Walk& walk, const Expr& position) {
  const Level& keys = keys_of(walk);
  Expr line = coordinate_at(keys, walk.pattern, position);
  if (!keys->offsets) return line;
  const Expr is_entry = both(less_equal(wide_load(keys->offsets, {integer(0)}), position),
                             less(position, wide_load(keys->offsets, {keys->lines})));
  return select(is_entry, line, keys->extent);
}

Stmt store_coordinate(const Walk& walk, const Expr& position, const Buffer& table, const Expr& slot) {
  const Level& keys = keys_of(walk);
  if (!keys->offsets)
    return own_store(table, {slot}, coordinate_at(level_of(walk.pattern, walk.axis), walk.pattern, position));
  const Buffer line = make_line_cell(keys);
  return sequence({allocate(line), search_line(keys, position, line), own_store(table, {slot}, load(line))});
}

}  // namespace

Level group_entries_on_device(const Walk& walk, Module& module, std::vector<Step>& steps,
                              const Options& options) {
  const Buffer& pattern = walk.pattern;
  const Level& keys = keys_of(walk);
  const char* line_word = walk.axis == 0 ? "column" : "row";
  TableBuilder builder(module.setup, steps, fmt::format("{}_{}", pattern->name, line_word),
                       fmt::format("groups the entries of {} by {}", pattern->name, line_word),
                       pattern->span);
  LevelNode node = *level_of(pattern, walk.axis);
  node.trust = Trust::Built;
  node.offsets = builder.add_table("offsets", {node.lines + 1}, node.entries);
  node.coordinates = builder.add_table("indices", {node.entries}, node.extent - 1);
  if (has_values_in_use(pattern, module))
    node.stored_at = builder.add_table("positions", {node.entries}, node.entries - 1);
  const auto check_offsets = [&](const Expr& line) {
    const Var begin = make_var("begin");
    return sequence({let(begin, line_begin(keys, pattern, line)),
                     let(make_var("end"), line_end(keys, pattern, line, ref(begin)))});
  };
  builder.add_grouping(
      {.items = node.entries,
       .groups = node.lines,
       .group_of = [&](const Expr& position) { return line_of_entry(walk, position); },
       .place =
           [&](const Expr& position, const Expr& slot) {
             return sequence({store_coordinate(walk, position, node.coordinates, slot),
                              node.stored_at ? own_store(node.stored_at, {slot}, position) : Stmt()});
           },
       .keeps_order = options.deterministic || is_walked_in_order(walk, module),
       .checks = keys->offsets && options.checked ? keys->lines : Expr(),
       .check = check_offsets},
      node.offsets);
  return make_level(std::move(node));
}

}  // namespace sparloom::passes
