#include <algorithm>

#include "ir/traverse.h"
#include "passes/analysis/estimates.h"
#include "passes/graph/definitions.h"
#include "passes/graph/graph.h"

namespace sparloom::passes {
namespace {

using namespace ir;

bool is_repeated(const Definition& definition, const std::vector<Definition>& definitions,
                 const Options& options) {
  const auto uses_all = [](const Definition& other) {
    return std::ranges::all_of(other.around,
                               [&](const Binder& binder) { return uses(other.value, binder.var); });
  };
  // Beside or inside a reduction over the same domain, it adds no more than a constant factor.
  const auto rides_along = [&](const Definition& other) {
    const bool is_one_of_its_terms =
        options.reshapes_nests && free_vars(definition.value).contains(other.node().var);
    return uses_all(other) && !is_one_of_its_terms &&
           same_domain(other.node().domain, definition.node().domain);
  };
  if (std::ranges::none_of(definitions, rides_along)) return true;
  // A nest is balanced along one reduction, so a whole-tensor one over another domain gets its own.
  return definition.around.empty() && !same_domain(definitions[0].node().domain, definition.node().domain);
}

// Whether the program may skip terms that a nest of the definition's own would evaluate. A loop around it
// that may be empty does no harm if the definition then has no terms either.
bool may_be_skipped(const Definition& definition) {
  return definition.lazy || std::ranges::any_of(definition.around, [&](const Binder& binder) {
           const auto* bounds = std::get_if<Range>(&binder.domain);
           if (bounds != nullptr && Ranges().proves_less(bounds->begin, bounds->end)) return false;
           return uses(definition.value, binder.var) || definition.node().empty ||
                  !same_domain(binder.domain, definition.node().domain);
         });
}

std::optional<std::vector<For>> box_worth_storing(Definition definition) {
  constexpr double kMostPointsForEachVisit = 4;  // a direct call knows its sizes no better than this
  definition.conditional = may_be_skipped(definition);
  auto box = box_of(definition);
  return box && points_of(*box) <= kMostPointsForEachVisit * visits_of(definition) ? box : std::nullopt;
}

// A CPU computes a few terms, such as a distance's, more quickly than it loads their sum from a workspace
// that is larger than the tensors behind it.
bool is_quicker_to_repeat(const Definition& definition, const std::vector<For>& box, const Options& options) {
  constexpr double kFewTerms = 4;
  const auto is_as_large = [&](const Access& access) {
    return std::ranges::all_of(box, [&](const For& outer) {
      return std::ranges::any_of(access.indices, [&](const Expr& index) { return uses(index, outer.var); });
    });
  };
  return options.backend == Backend::Cpu && options.reshapes_nests &&
         estimated_trips(definition.node().domain) <= kFewTerms &&
         !contains_expr<Reduce>(definition.node().value) &&
         visits_of(definition) <= kFewTerms * points_of(box) &&
         std::ranges::none_of(accesses_of(definition.value), is_as_large);
}

}  // namespace

void place_definitions(Module& module, const Options& options) {
  move_definitions(
      module, options, [&](const Definition& definition, const std::vector<Definition>& all, Nest& nest) {
        if (!is_repeated(definition, all, options)) return std::vector<Nest>();
        const auto box = options.reshapes_nests ? box_worth_storing(definition) : box_of(definition);
        if (!box || is_quicker_to_repeat(definition, *box, options)) return std::vector<Nest>();
        return std::vector{
            StoredDefinition(definition, *box, nest, module).nest_that_stores(*box, definition.value)};
      });
}

}  // namespace sparloom::passes
