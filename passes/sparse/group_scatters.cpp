// Lists the iterations that hit each target of a scatter, as the rows of a pattern. The scatter then becomes
// a loop over its targets, each of which reduces over its row.
#include <algorithm>
#include <utility>

#include "ir/build.h"
#include "ir/evaluate.h"
#include "ir/reducers.h"
#include "ir/traverse.h"
#include "passes/graph/steps.h"
#include "passes/graph/tiled_products.h"
#include "passes/sparse/crowded_updates.h"
#include "passes/sparse/device_tables.h"
#include "passes/sparse/iterations.h"
#include "passes/sparse/sparse.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// Whether a table of the scatter's targets would differ between a plan's runs.
bool has_dynamic_targets(const Scatter& scatter) {
  const auto is_dynamic = [](const For& outer) {
    return std::ranges::any_of(exprs_of(outer.domain), uses_dynamic_size);
  };
  return std::ranges::any_of(scatter.colliding, is_dynamic) || uses_dynamic_size(scatter.target()) ||
         std::ranges::any_of(scatter.target_extents(), uses_dynamic_size);
}

// Whether a plan can find the targets once, given that the arrays which they read are its constants.
bool is_found_once(const Scatter& scatter, const Module& module) {
  const Stmt targets =
      StoreNest{scatter.colliding, scatter.nest.store}.around(let(make_var("target"), scatter.target()));
  // Only the variables of repeats and the scalar arguments have no estimate.
  return module.planned && !has_dynamic_targets(scatter) &&
         std::ranges::all_of(free_vars(targets), [](const Var& var) { return var->estimate.has_value(); });
}

// Nothing if the host cannot work out the targets.
std::optional<GroupTargets> inspection_of(const Scatter& scatter) {
  GroupTargets inspection = {.target_extents = scatter.target_extents()};
  for (const For& outer : scatter.colliding) {
    const auto* bounds = std::get_if<Range>(&outer.domain);
    if (bounds == nullptr || !covers(*bounds, bounds->end) || !is_static(bounds->end)) return std::nullopt;
    inspection.vars.push_back(outer.var);
    inspection.extents.push_back(bounds->end);
  }
  const auto is_known = [&](const Var& var) {
    return var->estimate.has_value() || std::ranges::count(inspection.vars, var) > 0;
  };
  const auto is_dense = [](const Buffer& buffer) { return std::holds_alternative<Dense>(buffer->storage); };
  for (const size_t axis : scatter.axes) {
    const Expr& index = scatter.node().indices[axis];
    if (!is_integer_arithmetic(index) || !std::ranges::all_of(free_vars(index), is_known) ||
        !std::ranges::all_of(effects_of(index).reads, is_dense))
      return std::nullopt;
    inspection.targets.push_back(index);
  }
  // With no index array to measure it against, the table could outgrow the data.
  constexpr int64_t kMostComputedTargets = 1 << 26;
  const bool is_bounded = std::ranges::any_of(inspection.targets, contains_expr<Load, Expr>) ||
                          estimate(product_of(inspection.extents)) <= kMostComputedTargets;
  return is_bounded ? std::optional(inspection) : std::nullopt;
}

// Where the value reads the scatter's own index, as in `x[e] / count[to[e]]`, it may take that from the
// target.
Expr with_known_indices(Expr value, const Scatter& scatter, const std::vector<Expr>& target) {
  for (size_t at = 0; at < scatter.axes.size(); ++at) {
    const Expr& index = scatter.node().indices[scatter.axes[at]];
    const Expr unchecked = without_check(index);
    if (!contains_expr<Load>(unchecked)) continue;
    const Expr& extent = scatter.node().buffer->shape[scatter.axes[at]];
    value = rewrite_exprs(value, [&](const Expr& part) {
      const auto* check = part.as<Check>();
      if (check != nullptr && same_expr(check->value, target[at]) && as_integer(check->begin) == 0 &&
          same_expr(check->end, extent))
        return check->value;
      return same_expr(part, unchecked) ? cast(part->type, target[at]) : part;
    });
  }
  return value;
}

// A grouped update visits every target, so it can stand in for the zero fill before it. Gives whether there
// was one.
bool remove_zero_fill(const Scatter& scatter, Module& module) {
  const Store& node = scatter.node();
  const bool takes_whole_axes = std::ranges::all_of(scatter.direct, [&](const For& outer) {
    return covers(
        outer.domain,
        node.buffer->shape[std::ranges::find(node.indices, outer.var, as_var) - node.indices.begin()]);
  });
  if (node.op == StoreOp::Assign || !takes_whole_axes ||
      std::ranges::count(accesses_of(scatter.nest.store), node.buffer,
                         [](const Access& access) { return access.buffer; }) > 1)
    return false;
  const auto last_use = std::ranges::find_if(module.run.rbegin(), module.run.rend(), [&](const Step& step) {
    const auto* nest = std::get_if<Nest>(&step);
    return nest == nullptr || effects_of(nest->body).touches(node.buffer);
  });
  if (last_use == module.run.rend() || !is_zero_fill(*last_use, node.buffer)) return false;
  module.run.erase(std::next(last_use).base());
  return true;
}

// With no test for a target that nothing hits, the nest can be joined by the next one, and leave the merging
// of its pieces to another launch. The items must outweigh the targets, for each of those is then read and
// written.
bool may_update_every_target(const Scatter& scatter, const Options& options) {
  return options.reshapes_nests && options.backend == Backend::Cuda &&
         scatter.node().value->type == compute_type(scatter.node().buffer->type) &&
         scatter.iterations() >= estimated_count(product_of(scatter.target_extents()));
}

class ScatterGrouping {
 public:
  ScatterGrouping(const Scatter& scatter, Iterations iterations, Module& module, const Options& options)
      : scatter_(scatter),
        starts_at_zero_(options.reshapes_nests && remove_zero_fill(scatter, module)),
        may_update_every_target_(may_update_every_target(scatter, options)),
        iterations_(std::move(iterations)),
        module_(module),
        name_(scatter.node().buffer->name + "_source"),
        span_(scatter.nest.store->span),
        targets_(product_of(scatter.target_extents())) {}

  Stmt by_inspection(GroupTargets inspection) {
    const Expr count = iterations_.count();
    inspection.offsets = make_table(name_ + "_offsets", {targets_ + 1}, count);
    inspection.iterations = make_table(name_ + "s", {count}, count);
    const Buffer sources = pattern_of_tables(inspection.offsets, inspection.iterations, Trust::Inspected);
    module_.setup.emplace_back(std::move(inspection));
    return loop_over_targets(sources, module_.setup);
  }

  // The launches go to `steps`, unless `sources` already lists the iterations.
  Stmt on_device(std::vector<Step>& steps, bool keeps_order, Buffer& sources) {
    if (sources) return loop_over_targets(sources, steps);
    const Expr count = iterations_.count();
    const Expr target = scatter_.target();
    // A failed check goes on with index 0, which needs a group even if an extent is 0.
    std::vector<Expr> extents = scatter_.target_extents();
    for (Expr& extent : extents) {
      if (Ranges().interval(extent).low <= 0) extent = maximum(extent, integer(1));
    }
    const Expr groups = product_of(extents);
    Grouping grouping = {.items = count, .groups = groups, .keeps_order = keeps_order};
    // A target that takes a loop to find is stored first, by a nest that a strategy can spread.
    const Buffer table =
        iterations_.has_lines() || contains_expr<Reduce>(target)
            ? iterations_.tabulate(scatter_.node().buffer->name + "_targets", target, groups, module_, steps)
            : Buffer();
    grouping.group_of = [&](const Expr& item) {
      return table ? wide_load(table, coordinates_of(item, table->shape))
                   : iterations_.evaluated_at(target, item, module_, steps);
    };
    TableBuilder builder(module_.setup, steps, name_, "groups by target " + source_line(span_), span_);
    const Buffer offsets = builder.add_table("offsets", {groups + 1}, count);
    const Buffer members = builder.add_table("list", {count}, count - 1);
    grouping.place = [&](const Expr& item, const Expr& slot) { return own_store(members, {slot}, item); };
    builder.add_grouping(grouping, offsets);
    sources = pattern_of_tables(offsets, members, Trust::Built);
    return loop_over_targets(sources, steps);
  }

 private:
  Buffer pattern_of_tables(const Buffer& offsets, const Buffer& members, Trust trust) const {
    const Expr count = iterations_.count();
    const Level sources = make_level({.name = name_,
                                      .lines = targets_,
                                      .entries = count,
                                      .offsets = offsets,
                                      .coordinates = members,
                                      .extent = count,
                                      .trust = trust,
                                      .axis = 1});
    const Level across = make_level({.name = name_, .lines = count, .entries = count, .extent = targets_});
    return make_buffer({.name = name_,
                        .shape = {targets_, count},
                        .storage = Sparse{SparseFormat::Csr, false, {across, sources}}});
  }

  Stmt loop_over_targets(const Buffer& pattern, std::vector<Step>& steps) {
    const Store& node = scatter_.node();
    const Var target = make_var("target");
    const Var source = make_var(scatter_.colliding.size() == 1 ? scatter_.colliding[0].var->name : "source");
    const Walk sources = {pattern, 1, ref(target)};
    Store result = node;
    const std::vector<Expr> to = coordinates_of(ref(target), scatter_.target_extents());
    for (size_t at = 0; at < to.size(); ++at) result.indices[scatter_.axes[at]] = to[at];
    result.value =
        iterations_.evaluated_at(with_known_indices(node.value, scatter_, to), ref(source), module_, steps);

    const StoreNest cells = {scatter_.direct, scatter_.nest.store};
    const Var each = make_var(source->name);
    Stmt body;
    if (node.op == StoreOp::Assign) {
      const Expr last = make_expr(Reduce{ReduceOp::Max, each, sources, {}, ref(each)}, Type::I64, span_);
      body = sequence({let(source, last),
                       branch(less_equal(integer(0), ref(source)), cells.around(make_stmt(result, span_)))});
    } else {
      const bool updates_all = !starts_at_zero_ && may_update_every_target_;
      // Adding this zero changes no cell, not even the sign of a zero.
      const bool adds_floats = node.op == StoreOp::Add && is_float(node.value->type);
      const Expr nothing = updates_all && adds_floats ? number(-0.0, node.value->type) : Expr();
      result.value = make_expr(Reduce{reduction_for(node.op), source, sources, {}, result.value, nothing},
                               node.value->type, span_);
      const Expr hits = make_expr(Reduce{ReduceOp::Sum, each, sources, {}, integer(1)}, Type::I64, span_);
      const Expr total = combine(node.op, number(0, node.value->type), result.value);
      body = cells.around(
          starts_at_zero_
              ? store(node.buffer, result.indices, cast(node.buffer->type, total), span_)
              : branch(updates_all ? boolean(true) : less(integer(0), hits), make_stmt(result, span_)));
    }
    return with_sharing(loop(target, range(integer(0), targets_), LoopKind::Free, body, span_),
                        Sharing::Disjoint);
  }

  const Scatter& scatter_;
  bool starts_at_zero_;  // the new nest then assigns its tensor
  bool may_update_every_target_;
  Iterations iterations_;
  Module& module_;
  std::string name_;
  Span span_;
  Expr targets_;
};

bool is_quicker_than_atomics(const Scatter& scatter, const GpuMachine& machine) {
  constexpr double kMostTargetsForAnItem = 4;  // since each is passed over
  const double words = scatter.width() * size_in_bytes(scatter.node().value->type) / sizeof(int32_t);
  // Grouping would take a product out of its tiles.
  return repays_grouping(scatter.iterations(), words, machine) && !holds_large_product(scatter.nest) &&
         estimated_count(product_of(scatter.target_extents())) <=
             kMostTargetsForAnItem * scatter.iterations();
}

// A grouping in each run, which is worth its cost for one scatter and then serves all with the same targets.
struct SharedGrouping {
  Scatter scatter;
  Buffer sources;  // once it is built
};

std::vector<SharedGrouping> groupings_to_share(const Module& module, const Options& options) {
  std::vector<SharedGrouping> found;
  if (!builds_tables_on_device(options) || !steps_of<Repeat>(module.run).empty()) return found;
  const std::set<Buffer> unchanged = unwritten_arrays(module);
  for (const Nest& nest : steps_of<Nest>(module.run)) {
    const std::optional<Scatter> scatter = as_scatter(nest);
    if (scatter && scatter->node().op != StoreOp::Assign &&
        std::holds_alternative<Dense>(scatter->node().buffer->storage) &&
        scatter->has_targets_from(unchanged) &&
        (options.deterministic ? !scatter->is_exact() : is_quicker_than_atomics(*scatter, options.gpu)))
      found.push_back({*scatter});
  }
  return found;
}

// Whether an item has a few targets whose values each reduce over what it gathers, as a finite element's do.
// Grouping would gather that again for each target. In order, a CPU does it once, and threads own the
// targets.
bool shares_gathers_among_targets(const Scatter& scatter) {
  if (scatter.colliding.size() < 2) return false;
  const double targets = estimated_trips(scatter.colliding.back().domain);
  if (targets < 2 || targets > kMostTargetsOfAnItem) return false;
  const Var& item = scatter.colliding.front().var;
  const Var& node = scatter.colliding.back().var;
  bool found = false;
  visit_exprs(scatter.node().value, [&](const Expr& fold) {
    if (fold.as<Reduce>() == nullptr) return;
    visit_exprs(fold, [&](const Expr& read) {
      found = found || (read.as<Load>() != nullptr && uses(read, item) && !uses(read, node) &&
                        std::ranges::any_of(read.as<Load>()->indices, contains_expr<Load, Expr>));
    });
  });
  return found;
}

// The nest's new body, or null if it should stay a scatter. `is_fixed` is whether its targets are the same in
// every run of a plan.
Stmt grouped(const Scatter& scatter, bool is_fixed, std::vector<SharedGrouping>& shared, Module& module,
             const Options& options) {
  const Store& node = scatter.node();
  const std::optional<Iterations> iterations = Iterations::of(scatter);
  const bool is_wasteful =
      scatter.is_short(options.backend) ||
      (options.backend == Backend::Cuda && scatter.is_exact() && holds_large_product(scatter.nest)) ||
      (scatter.is_exact() && scatter.outgrows_its_tensors()) ||
      (options.backend == Backend::Cpu && shares_gathers_among_targets(scatter));
  if (!iterations || !std::holds_alternative<Dense>(node.buffer->storage) ||
      node.buffer->type == Type::Bool || (is_wasteful && options.reshapes_nests))
    return {};
  const auto grouping = [&] { return ScatterGrouping(scatter, *iterations, module, options); };
  const bool device_can = builds_tables_on_device(options) && !scatter.outgrows_its_tensors();
  const bool is_lasting = is_fixed && !has_dynamic_targets(scatter);
  const std::optional<GroupTargets> inspection = is_lasting ? inspection_of(scatter) : std::nullopt;
  if (inspection && (module.planned || !device_can)) return grouping().by_inspection(*inspection);
  if (!device_can || node.op == StoreOp::Assign) return {};
  const bool is_fixed_by_plan = is_fixed && module.planned;
  const bool needs_order = must_keep_order(scatter, is_fixed, options);
  const auto common = std::ranges::find_if(shared, [&](const SharedGrouping& other) {
    return !is_fixed_by_plan && scatter.has_targets_of(other.scatter);
  });
  const bool pays = common != shared.end() || is_quicker_than_atomics(scatter, options.gpu);
  if (!needs_order && !(options.groups_by_cost && pays)) return {};
  const bool is_once = is_fixed && is_found_once(scatter, module);
  Buffer own;
  return grouping().on_device(is_once ? module.setup : module.run, needs_order || options.deterministic,
                              common != shared.end() ? common->sources : own);
}

}  // namespace

void group_scatters(Module& module, const Options& options) {
  const auto fixed = fixed_arrays(module, options);
  std::vector<SharedGrouping> shared = groupings_to_share(module, options);
  replace_nests(module, [&](Nest nest) {
    const std::optional<Scatter> scatter = as_scatter(nest);
    const bool is_fixed = scatter && fixed && scatter->has_targets_from(*fixed);
    // Rows that are assigned are then spread over a GPU like any others.
    if (is_fixed && !scatter->is_short(options.backend) && is_found_once(*scatter, module) &&
        assign_by_last_writers(*scatter, nest, /*is_once=*/true, module, options))
      return;
    if (const Stmt body = scatter ? grouped(*scatter, is_fixed, shared, module, options) : Stmt()) {
      check_every_assignment(*scatter, nest, module, options);
      nest.body = body;
    } else if (scatter && (is_fixed || options.deterministic || !scatter->has_targets_from_data()) &&
               assign_by_last_writers(*scatter, nest, /*is_once=*/false, module, options)) {
      return;
    } else if (scatter && builds_tables_on_device(options) && options.groups_by_cost &&
               !must_keep_order(*scatter, is_fixed, options) &&
               spread_crowded_updates(*scatter, nest, module)) {
      return;
    }
    module.run.emplace_back(std::move(nest));
  });
}

}  // namespace sparloom::passes
