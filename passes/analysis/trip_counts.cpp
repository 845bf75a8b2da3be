#include "passes/analysis/trip_counts.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/estimates.h"
#include "passes/analysis/linear.h"
#include "passes/analysis/loops.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// The parts of a bound of which it is the least or the greatest, as if the range had terms and nothing
// wrapped.
std::vector<Expr> clips_of(const Expr& bound, BinaryOp op) {
  const Expr plain = rewrite_exprs(
      bound.as<Select>() != nullptr ? bound.as<Select>()->if_true : bound, [](const Expr& expr) {
        const auto* node = expr.as<Binary>();
        return node != nullptr ? binary(node->op, node->left, node->right) : expr;
      });
  return operands_of(op, linear_form(plain).to_expr());
}

// The length of a window such as `max(first, t - 256)..t + 1`, where nothing clips it.
std::optional<double> window_between(const Expr& begin, const Expr& end) {
  for (const Expr& first : clips_of(begin, BinaryOp::Max)) {
    for (const Expr& last : clips_of(end, BinaryOp::Min)) {
      const Linear length = linear_form(last - first);
      if (!length.overflowed && !is_static(first) && is_static(length.to_expr()))
        return estimated_count(length.to_expr());
    }
  }
  return std::nullopt;
}

}  // namespace

TripCounts::TripCounts(const Stmt& root) : variation_(root) {
  visit_stmts(root, [&](const Stmt& stmt) {
    const auto* outer = stmt.as<For>();
    if (outer == nullptr) return;
    const double trips = trips_[outer->var] = count(*outer);
    const Expr begin = substitute(variation_.inlined(std::get<Range>(outer->domain).begin), middles_);
    if (is_static(begin))
      middles_[outer->var] = integer(estimate(begin), begin->type) + static_cast<int64_t>(trips / 2);
  });
}

double TripCounts::count(const For& loop) const {
  const auto& bounds = std::get<Range>(loop.domain);
  if (same_expr(bounds.begin, bounds.end)) return 0;
  if (bounds.level)
    return static_cast<double>(estimate(bounds.level->entries)) / estimated_count(bounds.level->lines);
  const Expr trips =
      rewrite_exprs(substitute(variation_.inlined(trip_count(bounds)), middles_), [&](const Expr& expr) {
        const auto* read = expr.as<Load>();
        return read != nullptr && read->buffer->typical_extent
                   ? integer(*read->buffer->typical_extent, expr->type)
                   : expr;
      });
  if (is_static(trips)) return static_cast<double>(estimate(trips));
  if (const auto window = window_between(variation_.inlined(bounds.begin), variation_.inlined(bounds.end)))
    return *window;
  // A range from anywhere to a fixed end covers half of the way.
  if (is_static(bounds.end)) return estimated_count(bounds.end) / 2;
  const std::optional<double> extent = extent_indexed_by(loop);
  if (!extent) {
    return std::min(variation_.loops_of(bounds.end).empty() ? kTypicalSteps : kTypicalLength,
                    static_cast<double>(Ranges().interval(trips).high));
  }
  // Ranges that start in different places are taken to share the axis out.
  double ranges = 1;
  // A begin that is checked only where its range has terms seems to vary with the end too.
  const auto* checked = bounds.begin.as<Select>();
  const bool is_checked = checked != nullptr && checked->if_true.as<Check>() != nullptr;
  for (const Var& outer : variation_.loops_of(is_checked ? checked->if_true : bounds.begin)) {
    // A begin that is read from a local also varies with later loops that write it.
    if (const auto known = trips_.find(outer); known != trips_.end()) ranges *= std::max(known->second, 1.0);
  }
  return *extent / ranges;
}

// The shortest axis that the loop's variable indexes directly.
std::optional<double> TripCounts::extent_indexed_by(const For& loop) const {
  std::optional<double> shortest;
  for (const Access& access : accesses_of(loop.body)) {
    for (size_t axis = 0; axis < access.indices.size(); ++axis) {
      const Expr& whole = access.buffer->shape[axis];
      if (as_var(variation_.inlined(access.indices[axis])) != loop.var || !is_static(whole)) continue;
      const auto extent = static_cast<double>(estimate(whole));
      shortest = std::min(extent, shortest.value_or(extent));
    }
  }
  return shortest;
}

}  // namespace sparloom::passes
