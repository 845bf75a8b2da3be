#include <algorithm>
#include <utility>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/graph/steps.h"
#include "passes/sparse/scatter.h"
#include "passes/sparse/sparse.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// In the order in which the loops would run. Null unless they form a box.
Expr iteration_number(const std::vector<For>& loops, Expr& count) {
  Expr number = integer(0);
  count = integer(1);
  for (const For& outer : loops) {
    const auto* bounds = std::get_if<Range>(&outer.domain);
    if (bounds == nullptr || !is_static(*bounds)) return {};
    number = number * trip_count(*bounds) + (ref(outer.var) - bounds->begin) / bounds->step;
    count = count * trip_count(*bounds);
  }
  return number;
}

}  // namespace

bool assign_by_last_writers(const Scatter& scatter, Nest nest, bool is_once, Module& module,
                            const Options& options) {
  constexpr double kStepsInTwoLaunches = 512;
  const Store& node = scatter.node();
  Expr count;
  const Expr number = iteration_number(scatter.colliding, count);
  if (!builds_tables_on_device(options) || node.op != StoreOp::Assign || !number ||
      !std::holds_alternative<Dense>(node.buffer->storage) ||
      (!is_once && scatter.iterations() < kStepsInTwoLaunches))
    return false;

  const std::string name = node.buffer->name + "_last_writer";
  const Buffer last =
      add_workspace(module.setup, *make_table(name, {product_of(scatter.target_extents())}, count));
  const auto add_nest = [&](const std::string& suffix, const Expr& value, StoreOp op, Sharing sharing) {
    const Stmt update =
        make_stmt(Store{last, {scatter.target()}, cast(last->type, value), op, sharing}, nest.span);
    Nest helper = helper_nest(name + suffix, fresh_copy(StoreNest{scatter.colliding, update}.around(update)),
                              "finds the last writer of each cell of " + node.buffer->name, nest.span);
    helper.any_order = false;
    (is_once ? module.setup : module.run).emplace_back(std::move(helper));
  };
  // Only the cells that are hit are cleared, so the cost follows the iterations and not the tensor.
  add_nest("_clear", integer(0), StoreOp::Assign, Sharing::Contested);
  add_nest("", number, StoreOp::Max, Sharing::Atomic);
  check_every_assignment(scatter, nest, module, options);
  StoreNest freed = {scatter.colliding, scatter.nest.store};
  freed.loops.insert(freed.loops.end(), scatter.direct.begin(), scatter.direct.end());
  nest.body = freed.around(branch(equal(wide_load(last, {scatter.target()}), number), scatter.nest.store));
  nest.any_order = false;
  module.run.emplace_back(std::move(nest));
  return true;
}

}  // namespace sparloom::passes
