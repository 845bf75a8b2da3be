// split, fuse and reorder.
#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "ir/build.h"
#include "ir/evaluate.h"
#include "ir/traverse.h"
#include "passes/analysis/loop_tree.h"
#include "passes/analysis/loops.h"
#include "passes/graph/steps.h"
#include "passes/schedule/ragged_points.h"
#include "passes/schedule/rewrites.h"
#include "passes/sparse/line_search.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// The loops that a call names, with what lies between them. A loop's own prefix is a layer of its own.
struct Band {
  Stmt outermost;
  std::vector<Stmt> loops;     // with any unnamed ones in between, outermost first
  std::vector<Layer> between;  // lets and guards; `last` is null for lets alone
  Stmt body;
};

Stmt wrap(const std::vector<Layer>& layers, Stmt body) {
  for (const Layer& layer : std::views::reverse(layers))
    body = layer.last ? layer.around(body) : sequence({sequence(layer.prefix), body});
  return body;
}

Band band_of(const Draft& draft, const std::vector<Var>& loops) {
  std::set<Var> wanted;
  Band band;
  size_t least_depth = 0;
  for (const Var& var : loops) {
    const Stmt named = draft.loop(var);
    if (!wanted.insert(named.as<For>()->var).second)
      refuse(fmt::format("'{}' is named twice", draft.name_of(var)));
    const size_t depth = path_to(draft.nest.body, named.as<For>()->var).size();
    if (!band.outermost || depth < least_depth) {
      band.outermost = named;
      least_depth = depth;
    }
  }
  band.loops = {band.outermost};
  band.body = band.outermost.as<For>()->body;
  wanted.erase(band.outermost.as<For>()->var);
  for (const Layer& layer : layers_of(band.body)) {
    if (wanted.empty()) break;
    band.body = layer.inside();
    band.between.push_back({layer.prefix, layer.loop() != nullptr ? Stmt() : layer.last});
    if (layer.loop() == nullptr) continue;
    band.loops.push_back(layer.last);
    wanted.erase(layer.loop()->var);
  }
  if (!wanted.empty()) {
    refuse(
        "the loops are not nested directly in each other. To move a loop inside a reduction, split it and "
        "unroll or vectorise the inner part");
  }
  const Stmt between = wrap(band.between, sequence({}));
  if (has_bound_loops(between) || holds_shared_memory(between)) {
    refuse("threads cooperate between these loops; do this before stage or lanes");
  }
  if (draft.hand_bound &&
      std::ranges::any_of(band.loops, [](const Stmt& each) { return is_bound_loop(each.as<For>()->kind); })) {
    refuse("the kernel's own bound loops stay as they are written");
  }
  return band;
}

Stmt header_of(const For& outer) { return loop(outer.var, outer.domain, outer.kind, {}); }

bool shares_vars(const std::set<Var>& left, const std::set<Var>& right) {
  return std::ranges::any_of(left, [&](const Var& var) { return right.contains(var); });
}

std::set<Var> defined_by(const Layer& layer) {
  std::set<Var> vars;
  for (const Stmt& stmt : layer.prefix) {
    if (const auto* binding = stmt.as<Let>()) vars.insert(binding->var);
  }
  return vars;
}

// Moving a loop inside one that it enclosed is legal if its iterations are independent, or if both only
// accumulate. Moving one out is covered by that, seen from the other loop.
bool may_sink_below(const For& outer, const For& inner) {
  return is_unordered(outer) || (!outer.accumulators.empty() && !inner.accumulators.empty() &&
                                 outer.accumulators[0].state == inner.accumulators[0].state);
}

// How many of the band's leading layers a loop's bounds need before it.
size_t layers_needed_by(const For& inner, const Band& band, size_t own_layer) {
  const Stmt header = header_of(inner);
  const Effects effects = effects_of(header);
  if (purity_of(header).may_fault ||
      std::ranges::any_of(effects.reads, [](const Buffer& read) { return read->space != Space::Global; }))
    return own_layer;
  size_t needed = 0;
  for (size_t at = 0; at < own_layer; ++at) {
    if (shares_vars(defined_by(band.between[at]), free_vars(header)))
      needed = effects.reads.empty() ? at + 1 : own_layer;
  }
  return needed;
}

size_t layer_count_before(const Stmt& member, const Band& band) {
  size_t loops_left =
      std::ranges::find_if(band.loops, [&](const Stmt& each) { return each.same_as(member); }) -
      band.loops.begin();
  size_t count = 0;
  for (; loops_left > 0; ++count) loops_left -= band.between[count].last ? 0 : 1;
  return count;
}

Stmt fuse_box(const Band& band, const Var& fused) {
  std::vector<Stmt> lets;
  Expr rest = ref(fused);
  Expr total = integer(1);
  for (const Stmt& member : std::views::reverse(band.loops)) {
    const Range& bounds = bounds_of(*member.as<For>());
    const Expr trips = trip_count(bounds);
    const Expr divisor = maximum(trips, integer(1));
    const Expr turn = member.same_as(band.outermost) ? rest : rest % divisor;
    lets.insert(lets.begin(), let(member.as<For>()->var, bounds.begin + turn * bounds.step));
    rest = rest / divisor;
    total = trips * total;
  }
  const For& outer = *band.outermost.as<For>();
  const Stmt body = sequence({sequence(lets), wrap(band.between, band.body)});
  return make_stmt(For{fused, range(integer(0), total), outer.kind, body, outer.accumulators},
                   band.outermost->span);
}

// Defines the line of an entry. If many threads would each search for it, a nest before them does that once.
Stmt find_line(const Var& found, const Var& entry, const Level& level, bool is_shared, Draft& draft) {
  constexpr int64_t kRepaysALaunch = 1 << 15;  // entries
  const Buffer line = make_line_cell(level);
  if (!is_shared || !draft.on_gpu() || estimate(level->entries) < kRepaysALaunch ||
      as_integer(level->lines) == 0)
    return sequence({allocate(line), search_line(level, ref(entry), line), let(found, load(line))});
  const Buffer lines = add_workspace(
      draft.setup, *make_table(level->offsets->name + "_lines", {level->entries}, level->lines));
  const Stmt fill = for_each_element(lines->shape, [&](const std::vector<Expr>& at) {
    return sequence({allocate(line), search_line(level, at[0], line), own_store(lines, at, load(line))});
  });
  draft.add_nest(lines->name, fill, "finds the line of each entry", Draft::When::EachRun);
  return let(found, wide_load(lines, {ref(entry)}));
}

// All that a line does before its walk; or, if that needs the loops around the band, just what finds its
// bounds.
Stmt line_on_its_own(const Band& band, const Stmt& root) {
  const For& outer = *band.outermost.as<For>();
  Stmt whole = loop(outer.var, outer.domain, LoopKind::Free, wrap(band.between, sequence({})));
  if (std::ranges::includes(free_vars(root), free_vars(whole))) return whole;
  const Range& bounds = bounds_of(*band.loops.back().as<For>());
  std::set<Var> needed = free_vars(bounds.begin);
  needed.merge(free_vars(bounds.end));
  std::vector<Stmt> lets;
  for (const Layer& layer : std::views::reverse(band.between)) {
    for (const Stmt& stmt : std::views::reverse(layer.prefix)) {
      if (stmt.as<Let>() == nullptr || !needed.contains(stmt.as<Let>()->var)) continue;
      needed.merge(free_vars(stmt));
      lets.insert(lets.begin(), stmt);
    }
  }
  return loop(outer.var, outer.domain, LoopKind::Free, sequence(lets));
}

// With no plan, each entry searches for its line. That passes some lines by, so a nest of their own checks
// their offsets.
Stmt fuse_by_search(Draft& draft, const Band& band, const Var& fused, const Level& level) {
  const For& outer = *band.outermost.as<For>();
  const For& inner = *band.loops.back().as<For>();
  if (draft.options->checked && level->trust == Trust::Unchecked) {
    const Stmt checks = fresh_copy(line_on_its_own(band, draft.nest.body));
    draft.add_nest(level->offsets->name + "_check", checks, "checks " + level->offsets->name,
                   Draft::When::EachRun);
  }
  const Expr is_entry =
      both(less_equal(bounds_of(inner).begin, ref(fused)), less(ref(fused), bounds_of(inner).end));
  const Stmt body =
      sequence({find_line(outer.var, fused, level, contains_stmt<For>(band.body), draft),
                wrap(band.between, branch(is_entry, substitute(band.body, {{inner.var, ref(fused)}})))});
  return loop(fused, range(integer(0), zero_without_lines(level, level->entries)), LoopKind::Free, body,
              band.outermost->span);
}

// The lines of a pattern and their walks become one loop over its entries. Null if the band is not that.
Stmt fuse_entries(Draft& draft, const Band& band, const Var& fused) {
  const For& outer = *band.outermost.as<For>();
  const For& inner = *band.loops.back().as<For>();
  const Level& level = bounds_of(inner).level;
  if (band.loops.size() != 2 || !level || (!level->coordinates && level->trust != Trust::Rising)) return {};
  const Expr& line = bounds_of(inner).line;
  if (as_var(line) != outer.var || !covers(outer.domain, level->lines)) return {};
  if (level->trust != Trust::Inspected) return fuse_by_search(draft, band, fused, level);
  const Buffer lines = make_table(level->coordinates->name + "_lines", {level->entries}, level->lines - 1);
  draft.setup.emplace_back(ExpandLines{level->offsets, lines});
  const Expr is_entry = level->statistics && level->statistics->cover_all
                            ? boolean(true)
                            : both(less_equal(load(level->offsets, {integer(0)}), ref(fused)),
                                   less(ref(fused), load(level->offsets, {level->lines})));
  const Stmt body = sequence({let(outer.var, cast(Type::I64, load(lines, {ref(fused)}))),
                              wrap(band.between, substitute(band.body, {{inner.var, ref(fused)}}))});
  return loop(fused, range(integer(0), level->entries), LoopKind::Free, branch(is_entry, body),
              band.outermost->span);
}

// Loops whose extents are those of ragged tensors become one loop over their points. Null otherwise.
Stmt fuse_ragged(Draft& draft, const Band& band, const Var& fused) {
  std::map<Var, Expr> values;
  std::set<Var> known;
  const auto is_listable = [&](const Expr& expr) {
    return is_integer_arithmetic(expr) && !may_fault(expr) &&
           std::ranges::all_of(
               free_vars(expr),
               [&](const Var& var) { return known.contains(var) || var->estimate.has_value(); }) &&
           std::ranges::all_of(effects_of(expr).reads,
                               [&](const Buffer& read) { return read->typical_extent.has_value(); });
  };
  const Stmt whole = band.outermost;
  ListPoints list;
  bool listable = true;
  std::vector<Range> ranges;
  visit_stmts(whole, [&](const Stmt& stmt) {
    if (const auto* binding = stmt.as<Let>()) values[binding->var] = substitute(binding->value, values);
    const auto* inner = stmt.as<For>();
    if (inner == nullptr) return;
    const Range bounds = bounds_of(*substitute(header_of(*inner), values).as<For>());
    const Expr trips = trip_count(bounds);
    if (list.vars.size() == band.loops.size() || !stmt.same_as(band.loops[list.vars.size()])) {
      if (!inner->accumulators.empty() && !list.cost && is_listable(trips) && !uses_dynamic_size(trips))
        list.cost = trips;
      return;
    }
    listable = listable && is_listable(trips) && as_integer(bounds.begin).has_value();
    list.vars.push_back(make_var(inner->var->name));
    list.extents.push_back(trips);
    known.insert(list.vars.back());
    values[inner->var] = bounds.begin + ref(list.vars.back()) * bounds.step;
    ranges.push_back(bounds);
  });
  if (!listable) return {};
  const bool is_lasting = draft.planned && std::ranges::none_of(list.extents, uses_dynamic_size);
  const std::optional<PointNumbering> points =
      is_lasting ? number_by_plan(list, fused, draft) : number_on_device(list, fused, draft);
  if (!points) return {};
  std::vector<Stmt> lets = {points->lookup};
  for (size_t at = 0; at < ranges.size(); ++at)
    lets.push_back(
        let(band.loops[at].as<For>()->var, ranges[at].begin + points->turns[at] * ranges[at].step));
  return loop(fused, range(integer(0), points->count), LoopKind::Free,
              sequence({sequence(lets), wrap(band.between, band.body)}), whole->span);
}

}  // namespace

Stmt split(const Stmt& loop, int64_t factor, const Var& outer, const Var& inner, LoopKind inner_kind) {
  const For& whole = *loop.as<For>();
  const Range& bounds = bounds_of(whole);
  const Tail tail = whole.kind == LoopKind::Free ? Tail::Independent : Tail::InOrder;
  const Stmt body =
      sequence({let(whole.var, ref(outer) + ref(inner) * bounds.step),
                make_stmt(If{less(ref(whole.var), bounds.end), whole.body, {}, tail}, loop->span)});
  const Stmt tile = make_stmt(
      For{inner, range(integer(0), integer(factor)), inner_kind, body, whole.accumulators}, loop->span);
  return make_stmt(
      For{outer, Range{bounds.begin, bounds.end, bounds.step * factor}, whole.kind, tile, whole.accumulators},
      loop->span);
}

void carry_out(const rewrite::Split& how, Draft& draft) {
  constexpr int64_t kLargestStep = int64_t{1} << 40;
  const Stmt whole = draft.plain_loop(how.loop);
  const int64_t largest = kLargestStep / as_integer(bounds_of(*whole.as<For>()).step).value_or(1);
  if (how.factor > largest) refuse(fmt::format("the factor must be from 1 to {}", largest));
  For node = *whole.as<For>();
  // Ragged extents never change, and left in place they let the loop be moved and listed.
  const Effects header = effects_of(header_of(node));
  const bool is_ragged =
      node.kind == LoopKind::Free && !purity_of(header_of(node)).may_fault &&
      std::ranges::all_of(header.reads, [&](const Buffer& read) { return read->typical_extent.has_value(); });
  const Stmt named = is_ragged ? Stmt() : name_bounds(std::get<Range>(node.domain));
  draft.replace(
      whole,
      sequence({named, split(make_stmt(node, whole->span), how.factor, how.outer, how.inner, node.kind)}));
}

void carry_out(const rewrite::Fuse& how, Draft& draft) {
  const size_t count = how.loops.size();
  const Band band = band_of(draft, how.loops);
  bool is_box = true;
  std::set<Var> defined;
  for (const Layer& layer : band.between) defined.merge(defined_by(layer));
  for (size_t at = 0; at < count; ++at) {
    if (band.loops.size() != count || !band.loops[at].same_as(draft.plain_loop(how.loops[at])))
      refuse("name neighbouring loops, outermost first");
    const For& member = *band.loops[at].as<For>();
    const For& first = *band.outermost.as<For>();
    if (member.kind != first.kind || member.accumulators.size() != first.accumulators.size()) {
      refuse("either all of the loops have independent iterations, or none may");
    }
    const Stmt header = header_of(member);
    is_box = is_box && purity_of(header).is_arithmetic() && !shares_vars(defined, free_vars(header));
    defined.insert(member.var);
  }
  const Var& fused = how.fused;
  Stmt result = is_box ? fuse_box(band, fused) : Stmt();
  const bool is_free = band.outermost.as<For>()->kind == LoopKind::Free;
  if (!result && is_free) result = fuse_entries(draft, band, fused);
  if (!result && is_free) result = fuse_ragged(draft, band, fused);
  if (!result)
    refuse(
        "an extent depends on data or on an outer loop. Such loops can be fused only if they run over all "
        "the entries of a matrix, or over ragged extents");
  draft.replace(band.outermost, result);
}

void carry_out(const rewrite::Reorder& how, Draft& draft) {
  const Band band = band_of(draft, how.loops);
  std::vector<Stmt> order = band.loops;
  const std::set<Var> named(how.loops.begin(), how.loops.end());
  size_t next = 0;
  for (Stmt& place : order) {
    if (named.contains(place.as<For>()->var)) place = draft.loop(how.loops[next++]);
  }

  // Lets and guards go innermost, but for those that a loop's bounds need.
  std::set<Var> missing;
  for (const Stmt& member : band.loops) missing.insert(member.as<For>()->var);
  std::vector<Layer> layers;
  size_t placed = 0;
  for (const Stmt& member : order) {
    const For& inner = *member.as<For>();
    for (const Stmt& earlier :
         band.loops | std::views::take_while([&](const Stmt& each) { return !each.same_as(member); })) {
      if (missing.contains(earlier.as<For>()->var) && !may_sink_below(*earlier.as<For>(), inner)) {
        refuse(fmt::format("the iterations of '{}' may depend on each other", earlier.as<For>()->var->name));
      }
    }
    const size_t first_new = layers.size();
    for (const size_t needed = layers_needed_by(inner, band, layer_count_before(member, band));
         placed < needed; ++placed)
      layers.push_back(band.between[placed]);
    layers.push_back({{}, member});
    if (shares_vars(
            free_vars(wrap({layers.begin() + static_cast<long>(first_new), layers.end()}, sequence({}))),
            missing)) {
      refuse(fmt::format("the bounds of '{}' depend on a loop that would come inside it", inner.var->name));
    }
    missing.erase(inner.var);
  }
  layers.insert(layers.end(), band.between.begin() + static_cast<long>(placed), band.between.end());
  draft.replace(band.outermost, wrap(layers, band.body));
}

}  // namespace sparloom::passes
