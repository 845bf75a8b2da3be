#include "passes/sparse/scatter.h"

#include <algorithm>
#include <utility>

#include "ir/build.h"
#include "ir/reducers.h"
#include "ir/traverse.h"
#include "passes/graph/definitions.h"
#include "passes/graph/steps.h"
#include "passes/sparse/sparse.h"

namespace sparloom::passes {
namespace {

using namespace ir;

bool is_direct(const For& outer, const StoreNest& nest) {
  const auto* bounds = std::get_if<Range>(&outer.domain);
  const std::vector<Expr>& indices = nest.node().indices;
  const auto feeds = [&](const For& other) {
    return std::ranges::any_of(exprs_of(other.domain),
                               [&](const Expr& expr) { return uses(expr, outer.var); });
  };
  return bounds != nullptr && is_static(*bounds) && std::ranges::count(indices, outer.var, as_var) == 1 &&
         std::ranges::count_if(indices, [&](const Expr& index) { return uses(index, outer.var); }) == 1 &&
         std::ranges::none_of(nest.loops, feeds);
}

double elements_in(const Buffer& tensor) {
  const Expr count = product_of(elements_of(tensor)->shape);
  return is_static(count) ? estimated_count(count) : 1;
}

Stmt with_sharing_resolved(const Nest& nest, const std::optional<std::set<Buffer>>& fixed,
                           const Options& options) {
  if (has_bound_loops(nest.body)) return nest.body;
  const std::optional<Scatter> scatter = as_scatter(nest);
  if (!scatter) return with_sharing(nest.body, Sharing::Disjoint);
  const Store& node = scatter->node();
  if (scatter->is_exact() && options.backend == Backend::Cuda && options.reshapes_nests)
    return with_sharing(nest.body, Sharing::Atomic);
  if ((fixed && scatter->has_targets_from(*fixed)) || options.deterministic ||
      options.backend == Backend::Cpu || (node.op == StoreOp::Assign && !scatter->has_targets_from_data()))
    return with_sharing(scatter->in_order(), Sharing::Disjoint);
  return with_sharing(nest.body, node.op == StoreOp::Assign ? Sharing::Contested : Sharing::Atomic);
}

}  // namespace

Scatter::Scatter(StoreNest stores) : nest(std::move(stores)) {
  for (const For& outer : nest.loops) (is_direct(outer, nest) ? direct : colliding).push_back(outer);
  for (size_t axis = 0; axis < node().indices.size(); ++axis) {
    if (std::ranges::count(direct, as_var(node().indices[axis]), &For::var) == 0) axes.push_back(axis);
  }
}

std::vector<Expr> Scatter::target_extents() const {
  std::vector<Expr> extents;
  extents.reserve(axes.size());
  for (const size_t axis : axes) extents.push_back(node().buffer->shape[axis]);
  return extents;
}

Expr Scatter::target() const {
  Expr number = integer(0);
  for (const size_t axis : axes)
    number = number * node().buffer->shape[axis] + cast(Type::I64, fresh_copy(node().indices[axis]));
  return number;
}

double Scatter::iterations() const { return points_of(colliding); }

double Scatter::width() const { return points_of(direct); }

bool Scatter::has_targets_from_data() const {
  return std::ranges::any_of(node().indices, contains_expr<Load, Expr>);
}

bool Scatter::has_targets_from(const std::set<Buffer>& arrays) const {
  return std::ranges::all_of(node().indices, [&](const Expr& index) {
    return std::ranges::all_of(effects_of(index).reads,
                               [&](const Buffer& read) { return arrays.contains(elements_of(read)); });
  });
}

bool Scatter::has_targets_of(const Scatter& other) const {
  if (colliding.size() != other.colliding.size() || !same_exprs(target_extents(), other.target_extents()))
    return false;
  std::map<Var, Expr> ours;
  for (size_t at = 0; at < colliding.size(); ++at) {
    if (!same_domain(colliding[at].domain, other.colliding[at].domain)) return false;
    ours[other.colliding[at].var] = ref(colliding[at].var);
  }
  return same_expr(rewrite_exprs(target(), without_check),
                   rewrite_exprs(substitute(other.target(), ours), without_check));
}

bool Scatter::is_short(Backend backend) const {
  // The targets that a GPU's threads or a CPU's cores pass over while one thread does an iteration.
  const double targets_in_a_step = backend == Backend::Cuda ? 1 << 16 : 16;
  return iterations() * targets_in_a_step * width() <= elements_in(node().buffer);
}

bool Scatter::outgrows_its_tensors() const {
  constexpr double kFarLarger = 64;
  constexpr double kSmallTable = 1 << 20;
  double elements = 0;
  for (const Access& access : accesses_of(nest.store)) elements += elements_in(access.buffer);
  return iterations() > std::max(kFarLarger * elements, kSmallTable);
}

bool Scatter::is_exact() const { return node().op != StoreOp::Assign && !is_float(node().buffer->type); }

Stmt Scatter::in_order() const {
  StoreNest ordered = {direct, nest.store};
  // A loop may choose the cell along one axis and take part in another's index, as in `y[b, to[b, e]]`.
  const Ranges ranges = ranges_within(nest.around(nest.store));
  bool may_meet = false;
  for (const For& outer : colliding) {
    may_meet = may_meet || !has_independent_iterations(outer, ranges);
    ordered.loops.push_back({outer.var, outer.domain, may_meet ? LoopKind::Serial : LoopKind::Free});
  }
  return ordered.around(nest.store);
}

std::optional<Scatter> as_scatter(const Nest& nest) {
  const std::optional<StoreNest> stores = nest.any_order ? as_store_nest(nest.body) : std::nullopt;
  // One that has been grouped by target has no two stores to a cell, though its indices may not show that.
  if (!stores || stores->node().sharing == Sharing::Disjoint ||
      stores_once_per_cell(nest.body, stores->node().buffer))
    return std::nullopt;
  return Scatter(*stores);
}

bool must_keep_order(const Scatter& scatter, bool is_fixed, const Options& options) {
  return (is_fixed || options.deterministic) && !scatter.is_exact();
}

std::set<Buffer> unwritten_arrays(const Module& module) {
  std::set<Buffer> arrays;
  for (const ArrayBinding& array : module.arrays) arrays.insert(array.buffer);
  for (const Nest& nest : steps_of<Nest>(module.run)) {
    for (const Buffer& written : effects_of(nest.body).writes) arrays.erase(elements_of(written));
  }
  return arrays;
}

std::optional<std::set<Buffer>> fixed_arrays(const Module& module, const Options& options) {
  if (!module.planned && !(options.deterministic && options.backend == Backend::Cuda)) return std::nullopt;
  std::set<Buffer> fixed = unwritten_arrays(module);
  if (module.planned) std::erase_if(fixed, [](const Buffer& array) { return !array->constant; });
  return fixed;
}

Stmt with_sharing(const Stmt& root, Sharing sharing) {
  return rewrite_stmts(root, [&](const Stmt& stmt) {
    if (stmt.as<Store>() == nullptr || stmt.as<Store>()->buffer->space != Space::Global) return stmt;
    Store node = *stmt.as<Store>();
    if (node.sharing == Sharing::Atomic || node.sharing == Sharing::Contested) return stmt;
    node.sharing = sharing;
    if (sharing == Sharing::Disjoint && node.op != StoreOp::Assign) {
      // As a load and a store, it can use wide accesses.
      std::vector<Expr> indices = node.indices;
      for (Expr& index : indices) index = fresh_copy(index);
      node.value =
          cast(node.buffer->type,
               combine(node.op, cast(node.value->type, load(node.buffer, indices, stmt->span)), node.value));
      node.op = StoreOp::Assign;
    }
    return make_stmt(std::move(node), stmt->span);
  });
}

void check_every_assignment(const Scatter& scatter, const Nest& nest, Module& module,
                            const Options& options) {
  const Expr& value = scatter.node().value;
  if (scatter.node().op != StoreOp::Assign || !may_fault(value) || !options.checked) return;
  const Stmt evaluation = let(make_var("checked", value->type), value, scatter.nest.store->span);
  module.run.emplace_back(helper_nest(nest.name + "_check", fresh_copy(scatter.nest.around(evaluation)),
                                      "checks the indices of " + source_line(nest.span), nest.span));
}

void resolve_scatters(Module& module, const Options& options) {
  const auto fixed = fixed_arrays(module, options);
  replace_nests_under_conditions(module, [&](Nest nest) {
    nest.body = with_sharing_resolved(nest, fixed, options);
    module.run.emplace_back(std::move(nest));
  });
}

}  // namespace sparloom::passes
