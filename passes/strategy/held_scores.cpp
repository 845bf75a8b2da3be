#include "passes/strategy/held_scores.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "ir/effects.h"
#include "ir/tiles.h"
#include "passes/graph/chained_products.h"
#include "passes/graph/dense_products.h"
#include "passes/graph/graph.h"
#include "passes/graph/steps.h"
#include "passes/strategy/gpu_pipelines.h"

namespace sparloom::passes {
namespace {

using namespace ir;

bool holds_in_vain(Nest nest, const Module& module, const Options& options) {
  const std::vector<Definition> all = definitions_in(nest.body);
  const auto is_held = [&](const Definition& each) { return stays_in_registers(each, all, options); };
  const auto walks = [](const Binder& binder) { return !std::holds_alternative<Range>(binder.domain); };
  const auto is_in_a_walk = [&](const Definition& each) { return std::ranges::any_of(each.around, walks); };
  const auto is_dense = [](const Access& access) {
    return std::holds_alternative<Dense>(access.buffer->storage);
  };
  if (std::ranges::none_of(all, is_held) || std::ranges::any_of(all, is_in_a_walk) ||
      !std::ranges::all_of(accesses_of(nest.body), is_dense))
    return false;
  nest.body = lower_reductions(nest.body, options);
  const Draft draft(std::move(nest), options, module.planned);
  return pipelines_for(draft, shape_of(draft.nest.body), /*by_threads_too=*/false).empty();
}

// Adds the nest to the run, placed as for a GPU that has no tiles to hold its scores. The passes of placement
// take a whole run, so the earlier steps are set aside meanwhile.
void add_with_scores_stored(Nest nest, Module& module, Options options) {
  options.gpu.architecture = kFirstWithTiles - 1;
  std::vector<Step> steps = std::exchange(module.run, {});
  module.run.emplace_back(std::move(nest));
  place_invariants(module, options);
  place_definitions(module, options);
  place_dense_products(module, options);
  std::ranges::move(module.run, std::back_inserter(steps));
  module.run = std::move(steps);
}

}  // namespace

void store_unheld_scores(Module& module, const Options& options) {
  if (options.backend != Backend::Cuda) return;
  replace_nests(module, [&](Nest nest) {
    if (holds_in_vain(nest, module, options)) {
      add_with_scores_stored(std::move(nest), module, options);
    } else {
      module.run.emplace_back(std::move(nest));
    }
  });
}

}  // namespace sparloom::passes
