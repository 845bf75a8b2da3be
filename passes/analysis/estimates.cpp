#include "passes/analysis/estimates.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/evaluate.h"
#include "ir/traverse.h"

namespace sparloom::passes {

using namespace ir;

bool is_static(const Expr& expr) {
  return is_integer_arithmetic(expr) && purity_of(expr).is_arithmetic() &&
         std::ranges::all_of(free_vars(expr), [](const Var& var) { return var->estimate.has_value(); });
}

// The line still ties a walk to the loops around it where an empty level has made its bounds constants.
bool is_static(const Range& bounds) {
  return is_static(bounds.begin) && is_static(bounds.end) && (!bounds.line || is_static(bounds.line));
}

bool uses_dynamic_size(const Expr& expr) {
  return std::ranges::any_of(free_vars(expr), [](const Var& var) { return var->dynamic; });
}

int64_t estimate(const Expr& expr) {
  Environment environment;
  for (const Var& var : free_vars(expr)) {
    if (var->estimate) environment.values[var] = *var->estimate;
  }
  return evaluate(expr, environment);
}

double estimated_count(const Expr& expr) { return static_cast<double>(std::max<int64_t>(estimate(expr), 1)); }

double estimated_trips(const Domain& domain) {
  const auto* walk = std::get_if<Walk>(&domain);
  const Level& level = walk != nullptr ? std::get<Sparse>(walk->pattern->storage).levels[walk->axis]
                                       : std::get<Range>(domain).level;
  if (level) return std::max(estimated_count(level->entries) / estimated_count(level->lines), 1.0);
  const auto& bounds = std::get<Range>(domain);
  if (!is_static(bounds)) return purity_of(bounds.end).loads ? kTypicalLength : kTypicalSteps;
  const double span = static_cast<double>(estimate(bounds.end)) - static_cast<double>(estimate(bounds.begin));
  return std::max(span / static_cast<double>(as_integer(bounds.step).value_or(1)), 1.0);
}

}  // namespace sparloom::passes
