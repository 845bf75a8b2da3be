#include "passes/graph/definitions.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/speculation.h"
#include "passes/graph/chained_products.h"
#include "passes/graph/evaluation.h"
#include "passes/graph/steps.h"

namespace sparloom::passes {
namespace {

using namespace ir;

void collect_definitions(const Expr& expr, Definition place, std::vector<Definition>& definitions) {
  const auto* reduce = expr.as<Reduce>();
  if (reduce != nullptr) {
    place.value = place.in_place = expr;
    definitions.push_back(place);
    place.nested = true;
    place.around.push_back({reduce->var, reduce->domain});
  }
  const bool lazy = is_lazy(expr);
  place.conditional = place.conditional || reduce != nullptr;
  place.lazy = place.lazy || (reduce != nullptr && (reduce->filter || reduce->empty));
  for_each_child(expr, [&](const Expr& child) {
    collect_definitions(child, place, definitions);
    place.conditional = place.conditional || lazy;
    place.lazy = place.lazy || lazy;
  });
}

void enter_loop(const For& outer, Definition& place) {
  place.around.push_back({outer.var, outer.domain});
  place.conditional = place.conditional || !is_never_empty(outer.domain);
}

// Finds the definitions of a nest that could as well be computed before it, with its lets inlined.
class PlainLoopSearch {
 public:
  explicit PlainLoopSearch(const Stmt& nest) : written_(effects_of(nest).writes), outside_(free_vars(nest)) {
    visit(nest, {});
  }

  std::vector<Definition> definitions;

 private:
  void visit(const Stmt& stmt, Definition place) {
    constexpr int kLargestInlined = 256;  // or a chain of lets could double in size at each link
    std::vector<Definition> found;
    for_each_child(
        stmt, [&](const Expr& expr) { collect_definitions(expr, place, found); }, [](const Stmt&) {});
    for (Definition& definition : found) {
      definition.value = substitute(definition.value, lets_);
      for (Binder& binder : definition.around) binder.domain = inlined(binder.domain);
      if (can_come_first(definition)) definitions.push_back(std::move(definition));
    }
    if (const auto* binding = stmt.as<Let>()) {
      const Expr value = substitute(binding->value, lets_);
      if (node_count(value) <= kLargestInlined) lets_[binding->var] = value;
    }
    if (const auto* outer = stmt.as<For>()) enter_loop(*outer, place);
    if (stmt.as<If>() != nullptr || stmt.as<While>() != nullptr) place.conditional = place.lazy = true;
    for_each_child(stmt, [](const Expr&) {}, [&](const Stmt& child) { visit(child, place); });
  }

  Domain inlined(const Domain& domain) const {
    return substitute(loop(make_var("each"), domain, LoopKind::Free, {}), lets_).as<For>()->domain;
  }

  bool can_come_first(const Definition& definition) const {
    const auto is_settled = [&](const Buffer& read) {
      return read->space == Space::Global && !written_.contains(read);
    };
    const auto is_known = [&](const Var& var) {
      return outside_.contains(var) || std::ranges::count(definition.around, var, &Binder::var) > 0;
    };
    return std::ranges::all_of(effects_of(definition.value).reads, is_settled) &&
           std::ranges::all_of(free_vars(definition.value), is_known);
  }

  std::set<Buffer> written_;
  std::set<Var> outside_;
  std::map<Var, Expr> lets_;
};

// Whether the reduction reads the current entry of a walk around it.
bool reads_outer_entry(const Definition& definition) {
  bool found = false;
  std::vector<Binder> inner;
  visit_exprs(definition.value, [&](const Expr& expr) {
    if (const auto* reduce = expr.as<Reduce>()) inner.push_back({reduce->var, reduce->domain});
    const auto* node = expr.as<Load>();
    if (node == nullptr || !pattern_of(node->buffer)) return;
    found = found || std::ranges::none_of(inner, [&](const Binder& binder) {
              const auto* walk = std::get_if<Walk>(&binder.domain);
              return walk != nullptr && walk->pattern == pattern_of(node->buffer) &&
                     as_var(node->indices[walk->axis]) == binder.var;
            });
  });
  return found;
}

std::vector<Binder> used_binders(const Definition& definition) {
  std::vector<Binder> used = definition.around;
  std::erase_if(used, [&](const Binder& binder) { return !uses(definition.value, binder.var); });
  return used;
}

void move_from(Nest nest, Module& module, const MoveOut& move_out, Reach reach) {
  std::vector<Nest> earlier;
  for (bool moved = true; moved;) {
    const bool is_in_reach = reach == Reach::PlainLoopsToo || as_store_nest(nest.body);
    const std::vector<Definition> all = is_in_reach ? definitions_in(nest.body) : std::vector<Definition>();
    moved = std::ranges::any_of(all, [&](const Definition& definition) {
      const std::vector<Nest> added = move_out(definition, all, nest);
      earlier.insert(earlier.end(), added.begin(), added.end());
      return !added.empty();
    });
  }
  for (Nest& other : earlier) move_from(std::move(other), module, move_out, reach);
  module.run.emplace_back(std::move(nest));
}

}  // namespace

std::vector<Definition> definitions_in(const StoreNest& nest) {
  Definition top;
  for (const For& outer : nest.loops) enter_loop(outer, top);
  std::vector<Definition> definitions;
  collect_definitions(nest.node().value, top, definitions);
  return definitions;
}

std::vector<Definition> definitions_in(const Stmt& nest) {
  if (const auto stores = as_store_nest(nest)) return definitions_in(*stores);
  if (!contains_expr<Reduce>(nest) || has_bound_loops(nest)) return {};
  return PlainLoopSearch(nest).definitions;
}

std::optional<std::vector<For>> box_of(const Definition& definition) {
  const bool must_stay_lazy =
      definition.conditional && (may_fault(definition.value) || !has_bounded_reductions(definition.value));
  if (must_stay_lazy || reads_outer_entry(definition)) return std::nullopt;
  const std::set<Var> used = free_vars(definition.value);
  std::vector<For> box;
  for (const Binder& binder : definition.around) {
    if (!used.contains(binder.var)) continue;
    const auto* walk = std::get_if<Walk>(&binder.domain);
    const Range bounds = walk != nullptr ? range(integer(0), walk->pattern->shape[walk->axis])
                                         : std::get<Range>(binder.domain);
    // The box of a line and its walk is the densified matrix.
    const bool densifies = walk != nullptr && std::ranges::any_of(box, [&](const For& outer) {
                             return uses(walk->fixed, outer.var);
                           });
    if (densifies || !is_static(bounds)) return std::nullopt;
    box.push_back({binder.var, bounds, LoopKind::Free});
  }
  return box;
}

double points_of(const std::vector<For>& box) {
  double points = 1;
  for (const For& outer : box) points *= estimated_trips(outer.domain);
  return points;
}

double visits_of(const Definition& definition) {
  double visits = 1;
  for (const Binder& binder : definition.around) visits *= estimated_trips(binder.domain);
  return visits;
}

void replace_definition(const Definition& definition, const Expr& value, Nest& nest) {
  nest.body = rewrite_exprs(nest.body, [&](const Expr& expr) {
    return expr.as<Reduce>() != nullptr && same_expr(expr, definition.in_place) ? fresh_copy(value) : expr;
  });
}

BoxWorkspace::BoxWorkspace(const std::string& name, const std::vector<For>& box, const Expr& value,
                           Module& module) {
  std::vector<Expr> shape;
  std::vector<Expr> indices;
  for (const For& outer : box) {
    shape.push_back(trip_count(std::get<Range>(outer.domain)));
    indices.push_back(ref(outer.var) - std::get<Range>(outer.domain).begin);
  }
  cell_ = load(
      add_workspace(module.setup, {.name = name, .type = value->type, .shape = shape, .span = value->span}),
      indices, value->span);
}

Nest BoxWorkspace::nest_that_stores(const std::vector<For>& loops, const Expr& value, StoreOp op) const {
  const auto& [buffer, indices] = *cell_.as<Load>();
  const Stmt body = make_stmt(Store{buffer, indices, value, op}, cell_->span);
  return helper_nest(buffer->name, fresh_copy(StoreNest{loops, body}.around(body)), source_line(cell_->span),
                     cell_->span);
}

// Schedules and tuning files know the new nest by the workspace's name.
StoredDefinition::StoredDefinition(const Definition& definition, const std::vector<For>& box, Nest& nest,
                                   Module& module)
    : BoxWorkspace(fmt::format("{}_{}", nest.name, kReduceOps[definition.node().op].word), box,
                   definition.value, module) {
  replace_definition(definition, cell(), nest);
}

void StoredDefinition::replace_twins(const Definition& definition, std::span<const Definition> all,
                                     Nest& nest) const {
  const std::vector<Binder> ours = used_binders(definition);
  for (const Definition& other : all) {
    const std::vector<Binder> theirs = used_binders(other);
    const auto has_same_domain = [](const Binder& a, const Binder& b) {
      return same_domain(a.domain, b.domain);
    };
    if (!std::ranges::equal(ours, theirs, has_same_domain)) continue;
    std::map<Var, Expr> renamed;
    for (size_t at = 0; at < ours.size(); ++at) renamed[ours[at].var] = ref(theirs[at].var);
    if (same_expr(substitute(definition.value, renamed), other.value))
      replace_definition(other, substitute(cell(), renamed), nest);
  }
}

void move_definitions(Module& module, const Options& options, const MoveOut& move_out, Reach reach) {
  const auto replace = options.reshapes_nests ? replace_nests_under_conditions : replace_nests;
  const auto unless_held = [&](const Definition& definition, const std::vector<Definition>& all, Nest& nest) {
    return stays_in_registers(definition, all, options) ? std::vector<Nest>()
                                                        : move_out(definition, all, nest);
  };
  replace(module, [&](Nest nest) { move_from(std::move(nest), module, unless_held, reach); });
}

}  // namespace sparloom::passes
