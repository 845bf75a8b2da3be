#include "passes/sparse/crowded_updates.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "ir/build.h"
#include "ir/reducers.h"
#include "ir/traverse.h"
#include "passes/graph/steps.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// Updates of so many bytes keep all the slices of L2 busy.
constexpr double kSpreadBytes = 1 << 18;
constexpr double kFewestCopies = 8;
constexpr double kMostCopies = 512;
// For each byte of the tensor, or of one cache line: with fewer, the queues are shorter than two more
// launches.
constexpr double kFewestUpdates = 64;
constexpr double kLineBytes = 128;

// Of the colliding loops that count in a range, or null.
const For* longest_loop(const Scatter& scatter) {
  const For* longest = nullptr;
  for (const For& outer : scatter.colliding) {
    if (std::holds_alternative<Range>(outer.domain) &&
        (longest == nullptr || estimated_trips(outer.domain) > estimated_trips(longest->domain)))
      longest = &outer;
  }
  return longest;
}

std::vector<Expr> after(const Expr& first, std::vector<Expr> rest) {
  rest.insert(rest.begin(), first);
  return rest;
}

Stmt combine_copies(const Store& update, const Buffer& copies, const Span& span) {
  return for_each_element(update.buffer->shape, [&](const std::vector<Expr>& cell) {
    const Var copy = make_var("copy");
    const Expr total = make_expr(Reduce{reduction_for(update.op),
                                        copy,
                                        range(integer(0), copies->shape[0]),
                                        {},
                                        load(copies, after(ref(copy), cell))},
                                 copies->type, span);
    return make_stmt(Store{update.buffer, cell, total, update.op}, span);
  });
}

}  // namespace

bool spread_crowded_updates(const Scatter& scatter, Nest nest, Module& module) {
  Store update = scatter.node();
  const Buffer tensor = update.buffer;
  const For* items = longest_loop(scatter);
  if (update.op == StoreOp::Assign || items == nullptr || !std::holds_alternative<Dense>(tensor->storage) ||
      update.value->type != tensor->type || size_in_bytes(tensor->type) < size_in_bytes(Type::I32) ||
      !scatter.has_targets_from_data())
    return false;
  const double bytes = estimated_count(product_of(tensor->shape)) * size_in_bytes(tensor->type);
  const double wanted =
      std::min({kSpreadBytes / bytes, kMostCopies, estimated_trips(items->domain) / kWarpWidth});
  if (wanted < kFewestCopies ||
      scatter.iterations() * scatter.width() < kFewestUpdates * std::max(bytes, kLineBytes))
    return false;

  const auto count = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(wanted)));
  const Buffer copies = add_workspace(module.setup, {.name = tensor->name + "_copies",
                                                     .type = tensor->type,
                                                     .shape = after(integer(count), tensor->shape),
                                                     .span = nest.span});
  const Expr identity = identity_of(reduction_for(update.op), tensor->type);
  const Stmt fill = for_each_element(
      copies->shape, [&](const std::vector<Expr>& cell) { return own_store(copies, cell, identity); });
  module.run.emplace_back(
      helper_nest("fill_" + copies->name, fill, "copies of " + tensor->name + " start empty", nest.span));
  const Nest total = helper_nest(nest.name + "_total", combine_copies(update, copies, nest.span),
                                 "combines the copies of " + tensor->name, nest.span);

  // A warp's updates stay together, since those that share a sector go as one.
  const Expr turn = ref(items->var) - std::get<Range>(items->domain).begin;
  update.buffer = copies;
  update.indices = after(turn / kWarpWidth % count, update.indices);
  nest.body = scatter.nest.around(make_stmt(std::move(update), scatter.nest.store->span));
  module.run.emplace_back(std::move(nest));
  module.run.emplace_back(total);
  return true;
}

}  // namespace sparloom::passes
