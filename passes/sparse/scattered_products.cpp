#include <utility>

#include "ir/build.h"
#include "passes/graph/steps.h"
#include "passes/graph/tiled_products.h"
#include "passes/sparse/iterations.h"
#include "passes/sparse/sparse.h"

namespace sparloom::passes {

using namespace ir;

void store_scattered_products(Module& module, const Options& options) {
  if (options.backend != Backend::Cuda) return;
  const auto fixed = fixed_arrays(module, options);
  replace_nests(module, [&](Nest nest) {
    const std::optional<Scatter> scatter = as_scatter(nest);
    const bool keeps_order = scatter && scatter->node().op != StoreOp::Assign &&
                             must_keep_order(*scatter, fixed && scatter->has_targets_from(*fixed), options);
    const auto iterations =
        keeps_order && holds_large_product(scatter->nest) ? Iterations::of(*scatter) : std::nullopt;
    if (iterations && may_store_product(scatter->iterations() * scatter->width(), nest) &&
        !loads_any(scatter->node().value, {scatter->node().buffer})) {
      Store update = scatter->node();
      update.value = iterations->stored(nest.name + "_terms", update.value, scatter->direct, module);
      nest.body = scatter->nest.around(make_stmt(std::move(update), scatter->nest.store->span));
    }
    module.run.emplace_back(std::move(nest));
  });
}

}  // namespace sparloom::passes
