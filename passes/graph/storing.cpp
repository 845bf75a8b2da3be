#include "passes/graph/storing.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/estimates.h"
#include "passes/graph/evaluation.h"
#include "passes/graph/graph.h"
#include "passes/graph/steps.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// Whether the program may skip terms that a nest of the definition's own would evaluate. A loop around it
// that may be empty does no harm if the definition then has no terms either.
bool may_be_skipped(const Definition& definition) {
  return definition.lazy || std::ranges::any_of(definition.around, [&](const Binder& binder) {
           if (is_never_empty(binder.domain)) return false;
           return uses(definition.value, binder.var) || definition.node().empty ||
                  !same_domain(binder.domain, definition.node().domain);
         });
}

}  // namespace

std::optional<std::vector<For>> box_worth_storing(Definition definition) {
  constexpr double kMostPointsForEachVisit = 4;  // a direct call knows its sizes no better than this
  definition.conditional = may_be_skipped(definition);
  auto box = box_of(definition);
  return box && points_of(*box) <= kMostPointsForEachVisit * visits_of(definition) ? box : std::nullopt;
}

std::vector<Nest> stored_over(const std::vector<For>& box, const Definition& definition, Nest& nest,
                              Module& module, std::span<const Definition> others) {
  const StoredDefinition stored(definition, box, nest, module);
  stored.replace_twins(definition, others, nest);
  return {stored.nest_that_stores(box, definition.value)};
}

bool is_modest(double cells, const Nest& nest) {
  constexpr double kSmallBox = 1 << 20;
  double largest = kSmallBox;
  for (const Access& access : accesses_of(nest.body))
    largest = std::max(largest, estimated_count(product_of(elements_of(access.buffer)->shape)));
  return cells <= largest;
}

double known_trips(const Domain& domain) {
  const auto* bounds = std::get_if<Range>(&domain);
  return bounds == nullptr || bounds->level || is_static(*bounds) ? estimated_trips(domain) : kTypicalLength;
}

double steps_in(const Stmt& lowered) {
  double steps = 1;
  for_each_child(
      lowered, [](const Expr&) {}, [&](const Stmt& child) { steps = std::max(steps, steps_in(child)); });
  return lowered.as<For>() != nullptr ? steps * known_trips(lowered.as<For>()->domain) : steps;
}

double steps_in(const Definition& definition, const Options& options) {
  return steps_in(
      lower_reductions(let(make_var("result", definition.value->type), definition.value), options));
}

}  // namespace sparloom::passes
