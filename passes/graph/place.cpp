#include <algorithm>

#include "ir/traverse.h"
#include "passes/analysis/estimates.h"
#include "passes/graph/definitions.h"
#include "passes/graph/graph.h"
#include "passes/graph/storing.h"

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

void place_invariants(Module& module, const Options& options) {
  // It costs a launch and a workspace, so it must save this much, as a factor and in terms.
  constexpr double kLeastGain = 16;
  constexpr double kFewestTerms = 1 << 18;
  const auto move_out = [&](const Definition& definition, const std::vector<Definition>& all, Nest& nest) {
    if (as_store_nest(nest.body) || !is_repeated(definition, all, options)) return std::vector<Nest>();
    double visits = 1;
    for (const Binder& binder : definition.around) visits *= known_trips(binder.domain);
    const auto box = box_worth_storing(definition);
    if (!box || !is_modest(points_of(*box), nest) || visits < kLeastGain * points_of(*box) ||
        visits * steps_in(definition, options) < kFewestTerms)
      return std::vector<Nest>();
    std::vector<Nest> stored = stored_over(*box, definition, nest, module);
    nest.body = free_plain_loops(nest.body);  // the reduction may have stood between two loops
    return stored;
  };
  move_definitions(module, options, move_out, Reach::PlainLoopsToo);
}

void place_definitions(Module& module, const Options& options) {
  move_definitions(
      module, options, [&](const Definition& definition, const std::vector<Definition>& all, Nest& nest) {
        if (!is_repeated(definition, all, options)) return std::vector<Nest>();
        const auto box = options.reshapes_nests ? box_worth_storing(definition) : box_of(definition);
        if (!box || is_quicker_to_repeat(definition, *box, options)) return std::vector<Nest>();
        return stored_over(*box, definition, nest, module,
                           options.reshapes_nests ? all : std::span<const Definition>());
      });
}

}  // namespace sparloom::passes
