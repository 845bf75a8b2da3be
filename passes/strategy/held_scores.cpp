#include "passes/strategy/held_scores.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "ir/effects.h"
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

}  // namespace

void store_unheld_scores(Module& module, const Options& options) {
  if (options.backend != Backend::Cuda) return;
  Options without_tiles = options;
  without_tiles.gpu.architecture = 0;
  replace_nests(module, [&](Nest nest) {
    const bool is_in_vain = holds_in_vain(nest, module, options);
    std::vector<Step> steps = std::exchange(module.run, {});
    module.run.emplace_back(std::move(nest));
    if (is_in_vain) {
      place_invariants(module, without_tiles);
      place_definitions(module, without_tiles);
      place_dense_products(module, without_tiles);
    }
    std::ranges::move(module.run, std::back_inserter(steps));
    module.run = std::move(steps);
  });
}

}  // namespace sparloom::passes
