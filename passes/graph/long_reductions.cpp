// `y[i] = sum(x[i, j] for j) * max(w[l] * y[i] for l)` has a thread for each of its few `i`, and no more.
// Once each reduction is a nest of its own, its terms can be shared out.
#include <algorithm>
#include <utility>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/estimates.h"
#include "passes/analysis/loop_tree.h"
#include "passes/graph/graph.h"
#include "passes/graph/storing.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// A multiprocessor hides its waits for memory with this many threads, and a large CPU has this many cores.
constexpr double kBusyThreads = 256;
constexpr double kBusyTasks = 64;

// A CPU has no atomics, so it runs a scatter in order unless a plan knows its targets.
bool scatters_in_order(const Nest& nest, const Options& options) {
  const auto stores = options.backend == Backend::Cpu ? as_store_nest(nest.body) : std::nullopt;
  if (!stores || stores_once_per_cell(nest.body, stores->node().buffer)) return false;
  return std::ranges::any_of(stores->node().indices, [](const Expr& index) {
    return std::ranges::any_of(effects_of(index).reads, [](const Buffer& read) { return !read->constant; });
  });
}

// What a strategy can spread over the machine: the free loops on the outside of a nest, and a reduction that
// is all that they hold.
struct Spread {
  double points = 1;
  double steps_of_each = 1;
  bool cuts_reduction = false;
  std::set<Var> axes;
};

Spread spread_of(const Nest& nest, const Options& options) {
  Stmt body = lower_reductions(nest.body, options);
  if (scatters_in_order(nest, options)) return {1, steps_in(body)};
  Spread spread;
  bool is_box = true;
  for (const Layer& layer : layers_of(body)) {
    const For* outer = layer.loop();
    if (contains_stmt<For>(sequence(layer.prefix)) || (outer != nullptr && outer->kind != LoopKind::Free))
      break;
    body = layer.inside();
    if (outer == nullptr) continue;
    spread.points *= known_trips(outer->domain);
    spread.axes.insert(outer->var);
    is_box =
        is_box && std::holds_alternative<Range>(outer->domain) && is_static(std::get<Range>(outer->domain));
  }
  spread.steps_of_each = steps_in(body);
  std::vector<Stmt> loops = statements_of(body);
  std::erase_if(loops, [](const Stmt& stmt) { return !contains_stmt<For>(stmt); });
  const For* fold = loops.size() == 1 ? loops[0].as<For>() : nullptr;
  if (fold == nullptr || fold->accumulators.empty() || !is_box || reads_its_output_early(body)) return spread;
  const auto* walk = std::get_if<Walk>(&fold->domain);
  const auto is_scatter = [&](const Buffer& target) { return !stores_once_per_cell(nest.body, target); };
  if ((walk != nullptr && !spread.axes.contains(as_var(walk->fixed))) ||
      std::ranges::any_of(effects_of(nest.body).writes, is_scatter))
    return spread;
  return {spread.points * known_trips(fold->domain), spread.steps_of_each / known_trips(fold->domain), true,
          spread.axes};
}

// Whether the nest is already what storing the definition would give.
bool only_stores(const Definition& definition, const Nest& nest) {
  const auto stores = as_store_nest(nest.body);
  return stores && stores->node().op == StoreOp::Assign &&
         stores->node().value.same_as(definition.in_place) &&
         !effects_of(definition.value).reads.contains(stores->node().buffer);
}

}  // namespace

void place_long_reductions(Module& module, const Options& options) {
  const bool on_gpu = options.backend == Backend::Cuda;
  // The points that keep a machine busy, and the steps of one point beside which another launch is cheap.
  const double enough_points = on_gpu ? options.gpu.multiprocessors * kBusyThreads : kBusyTasks;
  const double long_steps = on_gpu ? 1 << 13 : 1 << 17;
  Stmt measured;
  Spread spread;
  const auto move_out = [&](const Definition& definition, const std::vector<Definition>&, Nest& nest) {
    const auto box = nest.origin == Nest::Origin::Fallback || only_stores(definition, nest)
                         ? std::nullopt
                         : box_worth_storing(definition);
    if (!box || !is_modest(points_of(*box), nest)) return std::vector<Nest>();
    if (!std::exchange(measured, nest.body).same_as(nest.body)) spread = spread_of(nest, options);
    if (spread.points >= enough_points || spread.steps_of_each < long_steps ||
        (spread.cuts_reduction && !definition.nested))
      return std::vector<Nest>();
    const double steps = steps_in(definition, options);
    const bool hides_later_loops =
        !as_store_nest(nest.body) && std::ranges::all_of(definition.around, [&](const Binder& binder) {
          return spread.axes.contains(binder.var);
        });
    // That of a scatter in order need only outweigh the pass over its workspace.
    const bool is_in_the_way =
        steps >= long_steps || hides_later_loops ||
        (!definition.nested && steps >= kTypicalLength && scatters_in_order(nest, options));
    return is_in_the_way ? stored_over(*box, definition, nest, module) : std::vector<Nest>();
  };
  move_definitions(module, options, move_out, Reach::PlainLoopsToo);
}

}  // namespace sparloom::passes
