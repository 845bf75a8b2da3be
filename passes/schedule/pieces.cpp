// Cuts a reduction into pieces that run in parallel.
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/loop_tree.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/variation.h"
#include "passes/graph/steps.h"
#include "passes/schedule/partial_states.h"
#include "passes/schedule/reduction_site.h"
#include "passes/schedule/rewrites.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// The layers that count the lines: one loop over them all, or the outermost loop of its splits and their
// tails.
struct LineCounter {
  const Layer* loop = nullptr;
  std::vector<const Layer*> tails;  // innermost first
};

// The split that defines the variable, as the layer of its tail guard.
const Layer* tail_of(const Var& var, const std::vector<Layer>& layers) {
  const auto found = std::ranges::find_if(layers, [&](const Layer& layer) {
    const auto* guard = layer.last.as<If>();
    const auto* binding = layer.prefix.empty() ? nullptr : layer.prefix.back().as<Let>();
    return guard != nullptr && guard->tail == Tail::Independent && binding != nullptr && binding->var == var;
  });
  return found != layers.end() ? &*found : nullptr;
}

LineCounter line_counter(const std::vector<Layer>& layers, const Range& walk) {
  if (!walk.level) return {};
  LineCounter counter;
  Var var = as_var(walk.line);
  while (const Layer* tail = tail_of(var, layers)) {
    counter.tails.push_back(tail);
    var = as_var(tail->prefix.back().as<Let>()->value.as<Binary>()->left);
  }
  for (const Layer& layer : layers) {
    if (layer.loop() == nullptr || layer.loop()->var != var || !is_unordered(*layer.loop())) continue;
    const auto& bounds = std::get<Range>(layer.loop()->domain);
    const bool is_whole = as_integer(bounds.begin) == 0 && same_expr(bounds.end, walk.level->lines);
    if (is_whole && (!counter.tails.empty() || covers(bounds, bounds.end))) counter.loop = &layer;
  }
  return counter;
}

// Makes a layer of the counter count pieces.
Layer counting_pieces(const Layer& layer, const LineCounter& counter, const Var& piece, const Expr& count) {
  Layer result = layer;
  auto node = layer.last->node;
  if (auto* outer = std::get_if<For>(&node)) {
    std::get<Range>(outer->domain).end = count;
    if (counter.tails.empty()) outer->var = piece;
  } else {
    const Let& binding = *layer.prefix.back().as<Let>();
    const Var var = &layer == counter.tails[0] ? piece : binding.var;
    result.prefix.back() = let(var, binding.value);
    std::get<If>(node).condition = less(ref(var), count);
  }
  result.last = make_stmt(std::move(node), layer.last->span);
  return result;
}

PointsAround points_of(const std::vector<Layer>& layers, const std::set<Var>& line_loops) {
  PointsAround points;
  for (const Layer& layer : layers) {
    if (layer.loop() == nullptr || line_loops.contains(layer.loop()->var)) continue;
    const auto& bounds = std::get<Range>(layer.loop()->domain);
    if (!is_unordered(*layer.loop()) || !is_static(bounds)) {
      refuse(
          fmt::format("the loop '{}' around it must have independent iterations and an extent that follows "
                      "from the sizes",
                      layer.loop()->var->name));
    }
    points.extents.push_back(trip_count(bounds));
    points.indices.push_back((ref(layer.loop()->var) - bounds.begin) / bounds.step);
  }
  return points;
}

// Whether each piece comes to the reduction, so that it can tell a later launch what to merge.
bool always_reaches_reduction(const ReductionSite& site, const LineCounter& counter) {
  return std::all_of(site.layers.begin() + (counter.loop - site.layers.data()), site.layers.end(),
                     [](const Layer& layer) { return layer.loop() != nullptr; });
}

// The pieces have reported these faults, so their merge has only to stay in range.
Stmt with_clamps_for_checks(const Stmt& root) {
  return rewrite_exprs(root, [](const Expr& expr) {
    const auto* check = expr.as<Check>();
    if (check == nullptr) return expr;
    return maximum(minimum(check->value, check->end - integer(1, expr->type)), check->begin);
  });
}

// Adds a nest that merges and finishes the lines that are cut. Gives the statement that lists those for it.
Stmt merge_in_next_launch(const ReductionSite& site, const Cut& cut, const LineCounter& counter,
                          const Var& piece, const Stmt& merge, Draft& draft) {
  const Range& walk = site.bounds();
  const Buffer lines =
      add_workspace(draft.setup, *make_table("cut_lines", {cut.counters}, walk.level->lines - 1, -1));
  const Var chunk = make_var("chunk");
  const Var listed = make_var("listed");
  // All the loops come first, so the list is read only if the pieces have written it.
  std::vector<Stmt> steps = {let(as_var(walk.line), maximum(ref(listed), integer(0)))};
  for (const Layer& layer : site.layers) {
    if (&layer > counter.loop) steps.push_back(sequence(layer.prefix));
  }
  steps.insert(steps.end(), {site.before, cut.at_merge, merge});
  Stmt body = sequence({let(listed, wide_load(lines, {ref(chunk)})),
                        branch(less_equal(integer(0), ref(listed)),
                               sequence({with_clamps_for_checks(sequence(steps)), site.finish}))});
  for (Layer layer : std::views::reverse(site.layers)) {
    const Stmt& own = counter.loop->last;
    if (const For* outer = layer.loop()) {
      const bool counts = layer.last.same_as(own);
      layer.last = loop(counts ? chunk : outer->var, counts ? range(integer(0), cut.counters) : outer->domain,
                        LoopKind::Free, {}, own->span);
      if (!counts && !path_to(own, outer->var).empty()) layer.prefix.clear();
    }
    body = layer.around(body);
  }
  draft.merge = {
      draft.helper(draft.nest.name + "_merge", fresh_copy(body), "merges the pieces of long lines"),
      cut.likely_siblings};
  const Expr line = cast(lines->type, select(cut.speaks_for_line, walk.line, integer(-1)));
  return branch(less(ref(piece), cut.counters),
                make_stmt(Store{lines, {ref(piece)}, line, StoreOp::Assign, Sharing::Contested}));
}

// With no counter, the pieces are a new outermost loop.
void apply_cut(const ReductionSite& site, const Cut& cut, const LineCounter& counter, const Var& piece,
               Draft& draft) {
  using Merger = PartialStates::Merger;
  const std::set<Var> line_loops =
      counter.loop != nullptr ? Variation(draft.nest.body).loops_of(site.bounds().line) : std::set<Var>();
  // A direct call would have to clear the counters of arrivals first, which takes longer than a launch.
  const bool merges_later = cut.speaks_for_line && draft.on_gpu() && always_reaches_reduction(site, counter);
  const Span& span = site.target->span;
  For fold = *site.target.as<For>();
  fold.domain = Range{cut.begin, cut.end, site.bounds().step};
  const PartialStates states(fold, cut, points_of(site.layers, line_loops),
                             merges_later ? Merger::NextLaunch : Merger::LastToArrive, draft);
  const Stmt listing =
      merges_later ? merge_in_next_launch(site, cut, counter, piece, states.merge(), draft) : Stmt();
  const Stmt leave = merges_later
                         ? states.publish()
                         : sequence({cut.at_merge, states.publish(), states.arrive(site.finish, draft)});
  const Stmt work = sequence({make_stmt(fold, span), branch(cut.is_partial, leave, site.finish)});
  Stmt result = sequence({site.before, cut.at_reduction, listing, branch(cut.active, work)});
  const Layer* defines_line = counter.tails.empty() ? counter.loop : counter.tails[0];
  for (const Layer& layer : std::views::reverse(site.layers)) {
    if (&layer == defines_line) result = sequence({cut.at_piece, result});
    const bool counts = &layer == counter.loop || std::ranges::count(counter.tails, &layer) > 0;
    result = (counts ? counting_pieces(layer, counter, piece, cut.count) : layer).around(result);
  }
  draft.nest.body = counter.loop != nullptr
                        ? result
                        : loop(piece, range(integer(0), cut.count), LoopKind::Free, result, span);
}

}  // namespace

void carry_out(const rewrite::Pieces& how, Draft& draft) {
  ReductionSite site = site_of(how.reduction, draft);
  Range bounds = site.bounds();
  const LineCounter counter = line_counter(site.layers, bounds);
  if (counter.loop == nullptr && !is_static(bounds)) {
    refuse(
        "it must run over each line of a matrix, a ragged tensor or offsets such as at[g]..at[g + 1], in a "
        "loop that is not fused, or have an extent that follows from the sizes");
  }
  const bool table_gains_nothing = counter.loop != nullptr && draft.on_gpu() && how.window == 0 &&
                                   estimate(bounds.level->lines) >= kManyLines;
  Cut cut;
  if (counter.loop == nullptr) {
    cut = cut_evenly(bounds, how.limit, how.piece);
  } else if (bounds.level->trust == Trust::Inspected && !table_gains_nothing) {
    cut = cut_by_plan(bounds, how.limit, how.window, how.piece, draft);
  } else {
    site.before = sequence({site.before, name_bounds(bounds)});
    cut = cut_by_search(bounds, how.limit, how.piece);
  }
  apply_cut(site, cut, counter, how.piece, draft);
}

void carry_out(const rewrite::Parts& how, Draft& draft) {
  ReductionSite site = site_of(how.reduction, draft);
  Range bounds = site.bounds();
  site.before = sequence({site.before, name_bounds(bounds)});
  apply_cut(site, cut_in_parts(bounds, how.count, how.part), {}, how.part, draft);
}

}  // namespace sparloom::passes
