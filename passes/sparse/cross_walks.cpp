#include <algorithm>

#include "ir/build.h"
#include "ir/reducers.h"
#include "ir/traverse.h"
#include "passes/analysis/estimates.h"
#include "passes/analysis/places.h"
#include "passes/graph/definitions.h"
#include "passes/sparse/device_tables.h"
#include "passes/sparse/sparse.h"

namespace sparloom::passes {
namespace {

using namespace ir;

std::vector<Nest> as_scatter(const Definition& definition, Nest& nest, Module& module) {
  const Reduce& node = definition.node();
  const Type type = definition.value->type;
  const auto* walk = std::get_if<Walk>(&node.domain);
  const std::optional<StoreOp> op = store_for(node.op);
  if (walk == nullptr || is_native(*walk) || !op || node.empty || type == Type::Bool) return {};
  const auto box = box_of(definition);
  if (!box) return {};
  const auto line = std::ranges::find(*box, as_var(walk->fixed), &For::var);
  if (line == box->end() || !covers(line->domain, walk->pattern->shape[walk->fixed_axis()])) return {};

  std::vector<For> loops = {
      {node.var, range(integer(0), walk->pattern->shape[walk->axis]), LoopKind::Free},
      {line->var, Walk{walk->pattern, walk->fixed_axis(), ref(node.var)}, LoopKind::Free}};
  std::ranges::copy_if(*box, std::back_inserter(loops),
                       [&](const For& outer) { return outer.var != line->var; });
  const StoredDefinition stored(definition, *box, nest, module);
  const Expr identity = identity_of(node.op, type);
  return {stored.nest_that_stores(*box, identity),
          stored.nest_that_stores(loops, node.filter ? select(node.filter, node.value, identity) : node.value,
                                  *op)};
}

const Level& level_walked(const Reduce& node) {
  const auto& walk = std::get<Walk>(node.domain);
  return level_of(walk.pattern, walk.axis);
}

double words_in(const std::vector<For>& loops, Type type) {
  return points_of(loops) * size_in_bytes(type) / sizeof(int32_t);
}

// Notes the words of each tensor's row for the line that dot products in `term` read. `loops` are around it.
void note_own_rows(const Expr& term, const Reduce& walk, std::vector<For> loops, bool in_dot,
                   std::map<Buffer, double>& rows) {
  const Var line = as_var(std::get<Walk>(walk.domain).fixed);
  if (const auto* inner = term.as<Reduce>()) {
    if (!std::holds_alternative<Range>(inner->domain)) return;
    loops.push_back({inner->var, inner->domain, LoopKind::Free});
    in_dot = true;
  }
  if (const auto* read = term.as<Load>();
      read != nullptr && in_dot && uses(term, line) && !uses(term, walk.var)) {
    std::erase_if(loops, [&](const For& outer) { return outer.var == line || !uses(term, outer.var); });
    rows.emplace(read->buffer, words_in(loops, term->type));
    return;
  }
  for_each_child(term, [&](const Expr& child) { note_own_rows(child, walk, loops, in_dot, rows); });
}

// What a scatter moves for each entry, and a walk only for each line: the result, and the line's own rows.
double words_for_each_entry(const Definition& definition) {
  const Reduce& node = definition.node();
  const std::vector<For> box = *box_of(definition);
  std::map<Buffer, double> rows;
  note_own_rows(node.value, node, box, false, rows);
  double words = words_in(box, definition.value->type) / estimated_count(level_walked(node)->lines);
  for (const auto& [tensor, count] : rows) words += count;
  return words;
}

struct Cost {
  double words = 0;  // for each entry
  int scatters = 0;
};

// Leaves alone the walks of the levels in `kept`. Gives what the others now cost.
std::map<Level, Cost> scatter_all_but(const std::set<Level>& kept, Module& module, const Options& options) {
  std::map<Level, Cost> costs;
  move_definitions(module, options,
                   [&](const Definition& definition, const std::vector<Definition>&, Nest& nest) {
                     const Reduce& node = definition.node();
                     if (!std::holds_alternative<Walk>(node.domain) || kept.contains(level_walked(node)))
                       return std::vector<Nest>();
                     std::vector<Nest> nests = as_scatter(definition, nest, module);
                     if (!nests.empty()) {
                       Cost& cost = costs[level_walked(node)];
                       cost.words += words_for_each_entry(definition);
                       ++cost.scatters;
                     }
                     return nests;
                   });
  return costs;
}

// Those that some reduction still walks across their stored order.
std::set<Level> levels_to_group(const Module& module) {
  std::set<Level> levels;
  for (const Nest& nest : steps_of<Nest>(module.run)) {
    visit_exprs(nest.body, [&](const Expr& expr) {
      const auto* node = expr.as<Reduce>();
      const auto* walk = node != nullptr ? std::get_if<Walk>(&node->domain) : nullptr;
      if (walk != nullptr && !is_native(*walk)) levels.insert(level_walked(*node));
    });
  }
  return levels;
}

}  // namespace

void scatter_cross_walks(Module& module, const Options& options) {
  if (module.planned || (options.deterministic && options.backend == Backend::Cuda)) return;
  const Module before = module;
  const std::map<Level, Cost> costs = scatter_all_but({}, module, options);
  if (!builds_tables_on_device(options) || !options.groups_by_cost) return;
  std::set<Level> grouped = levels_to_group(module);
  for (const auto& [level, cost] : costs) {
    if (repays_grouping(estimated_count(level->entries), cost.words, options.gpu, cost.scatters))
      grouped.insert(level);
  }
  if (grouped.empty()) return;
  module = before;
  scatter_all_but(grouped, module, options);
}

}  // namespace sparloom::passes
