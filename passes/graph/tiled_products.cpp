#include "passes/graph/tiled_products.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/estimates.h"
#include "passes/analysis/linear_walk.h"
#include "passes/analysis/places.h"
#include "passes/analysis/products.h"
#include "passes/graph/storing.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// Even a tile that is mostly padding beats a walk of pruned weights, or a product inside a scatter's groups.
constexpr double kShortestPaddedAxis = 8;

// Whether a plan will make the walk a dense sum on tensor cores.
bool is_pruned(const Walk& walk, const std::vector<Factor>& operands) {
  return walk.pattern->constant && is_barely_sparse(level_of(walk.pattern, walk.axis)) &&
         std::ranges::all_of(operands,
                             [](const Factor& factor) { return static_cast<bool>(half_in(factor.value)); });
}

// The variables along which a loop around the sum moves, or none if it is too short for a tile. Tiles run on
// from one short line into the next.
std::set<Var> movement_of(const Binder& binder, double shortest) {
  const bool is_long = estimated_trips(binder.domain) >= shortest;
  if (const auto* walk = std::get_if<Walk>(&binder.domain)) {
    const Var line = as_var(walk->fixed);
    return is_long ? std::set{binder.var} : line ? std::set{binder.var, line} : std::set<Var>();
  }
  const auto& bounds = std::get<Range>(binder.domain);
  const bool is_unknown = !bounds.level && !is_static(bounds);
  return is_long || is_unknown ? std::set{binder.var} : std::set<Var>();
}

}  // namespace

std::vector<TileAxes> tile_axes_of(const Definition& definition, double shortest) {
  const Reduce& sum = definition.node();
  std::vector<Factor> operands = factors_of(sum.value);
  std::erase_if(operands, [&](const Factor& factor) { return !uses(factor.value, sum.var); });
  bool has_inner_sums = false;
  visit_exprs(sum.value, [&](const Expr& part) {
    has_inner_sums = has_inner_sums || (part.as<Reduce>() != nullptr && uses(part, sum.var));
  });
  const auto* walk = std::get_if<Walk>(&sum.domain);
  const bool is_deep = walk != nullptr ? is_pruned(*walk, operands)
                                       : is_static(std::get<Range>(sum.domain)) &&
                                             estimated_trips(sum.domain) >= kShortestTiledAxis;
  if ((sum.op != ReduceOp::Sum && sum.op != ReduceOp::Mean) || !is_deep || has_inner_sums ||
      operands.size() < 2)
    return {};

  if (walk != nullptr) shortest = kShortestPaddedAxis;
  std::vector<TileAxes> found;
  for (const Binder& row : definition.around) {
    for (const Binder& column : definition.around) {
      const std::set<Var> down = movement_of(row, shortest);
      const std::set<Var> across = movement_of(column, shortest);
      const auto changes_along_both = [&](const Factor& operand) {
        return uses_any(operand.value, down) && uses_any(operand.value, across);
      };
      const auto follows = [](const Binder& inner, const Binder& outer) {
        return std::ranges::any_of(exprs_of(inner.domain),
                                   [&](const Expr& bound) { return uses(bound, outer.var); });
      };
      if (uses_any(sum.value, down) && uses_any(sum.value, across) && !follows(row, column) &&
          !follows(column, row) && row.var != column.var &&
          std::ranges::none_of(operands, changes_along_both))
        found.push_back({row, column});
    }
  }
  return found;
}

std::vector<TileAxes> tile_axes_if_large(const Definition& definition, double shortest) {
  constexpr double kFewestTerms = 1 << 26;
  std::vector<TileAxes> axes = tile_axes_of(definition, shortest);
  std::set<Var> used = free_vars(definition.node().value);
  for (const TileAxes& pair : axes) {
    for (const Expr& bound : exprs_of(pair.row.domain)) used.merge(free_vars(bound));
  }
  const auto* walk = std::get_if<Walk>(&definition.node().domain);
  double terms = walk != nullptr ? estimated_count(walk->pattern->shape[walk->axis])
                                 : estimated_trips(definition.node().domain);
  for (const Binder& binder : definition.around)
    terms *= used.contains(binder.var) ? estimated_trips(binder.domain) : 1;
  if (terms < kFewestTerms) axes.clear();
  return axes;
}

bool holds_large_product(const StoreNest& nest) {
  return std::ranges::any_of(definitions_in(nest), [](const Definition& definition) {
    return !tile_axes_if_large(definition, kShortestPaddedAxis).empty();
  });
}

bool may_store_product(double cells, const Nest& nest) {
  constexpr double kMostCells = 1 << 27;
  return cells <= kMostCells || is_modest(cells, nest);
}

}  // namespace sparloom::passes
