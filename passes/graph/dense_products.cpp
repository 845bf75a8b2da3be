#include "passes/graph/dense_products.h"

#include <algorithm>
#include <cmath>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/estimates.h"
#include "passes/analysis/products.h"
#include "passes/graph/graph.h"
#include "passes/graph/storing.h"
#include "passes/graph/tiled_products.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// A large product whose tiles cover a box, over which it can be stored.
bool is_dense_product(const Definition& definition) {
  const auto is_box = [](const Binder& axis) {
    return std::holds_alternative<Range>(axis.domain) && is_static(std::get<Range>(axis.domain));
  };
  return std::ranges::any_of(tile_axes_if_large(definition),
                             [&](const TileAxes& axes) { return is_box(axes.row) && is_box(axes.column); });
}

// Tiles take sums of such a factor as one sum.
bool is_factor_of_a_sum(const Definition& product, const std::vector<Definition>& all) {
  return std::ranges::any_of(all, [&](const Definition& outer) {
    return outer.node().op == ReduceOp::Sum &&
           std::ranges::any_of(factors_of(outer.node().value), [&](const Factor& factor) {
             return !factor.divides && same_expr(factor.value, product.value);
           });
  });
}

bool is_in_the_way(const Definition& definition, const std::vector<For>& box,
                   const std::vector<Definition>& all) {
  const auto any_other = [&](const auto& test) {
    return std::ranges::any_of(all, [&](const Definition& other) {
      return !same_expr(other.value, definition.value) && test(other);
    });
  };
  // A row's norm, say, is cheap beside the product only as long as one thread does all of a result.
  if (visits_of(definition) >= kShortestTiledAxis * points_of(box) && any_other(is_dense_product))
    return true;
  if (!is_dense_product(definition)) return false;
  if (definition.nested) return !is_factor_of_a_sum(definition, all);
  // A dense copy of a matrix serves one sum.
  const bool is_pruned = std::holds_alternative<Walk>(definition.node().domain);
  return any_other([&](const Definition& other) {
    return !other.nested && (is_pruned || !same_domain(other.node().domain, definition.node().domain)) &&
           std::ranges::all_of(box, [&](const For& axis) { return uses(other.value, axis.var); });
  });
}

// 1 if its tiles fill the GPU as they are.
int64_t pieces_for(const Definition& product, const std::vector<For>& box, const GpuMachine& gpu) {
  constexpr double kCellsOfATile = 128 * 128;
  constexpr double kShortestPiece = 512;
  constexpr double kFewestPieces = 4;
  const Reduce& sum = product.node();
  const double pieces = std::floor(std::min(gpu.multiprocessors * kCellsOfATile / points_of(box),
                                            estimated_trips(sum.domain) / kShortestPiece));
  // A piece with no terms would add the sum's `empty` value.
  const auto* bounds = std::get_if<Range>(&sum.domain);
  const bool can_cut = sum.op == ReduceOp::Sum && !sum.empty && !product.nested && bounds != nullptr &&
                       as_integer(bounds->step) == 1;
  return can_cut && pieces >= kFewestPieces ? std::llround(pieces) : 1;
}

Nest stored_in_pieces(const Definition& product, std::vector<For> box, int64_t pieces, Nest& nest,
                      Module& module) {
  constexpr int64_t kWholeSteps = 64;  // a piece then starts as aligned as the sum does
  const Var piece = make_var("piece");
  box.insert(box.begin(),
             For{.var = piece, .domain = range(integer(0), integer(pieces)), .kind = LoopKind::Free});
  const Type type = product.value->type;
  const Span& span = product.value->span;
  const BoxWorkspace sums(nest.name + "_pieces", box, product.value, module);
  replace_definition(
      product, make_expr(Reduce{ReduceOp::Sum, piece, box[0].domain, {}, sums.cell()}, type, span), nest);

  Reduce part = product.node();
  const Range whole = std::get<Range>(part.domain);
  const Expr length = ceil_div(trip_count(whole), pieces * kWholeSteps) * kWholeSteps;
  const Expr begin = whole.begin + ref(piece) * length;
  part.domain = range(begin, minimum(begin + length, whole.end));
  return sums.nest_that_stores(box, make_expr(std::move(part), type, span));
}

}  // namespace

void place_dense_products(Module& module, const Options& options) {
  if (options.backend != Backend::Cuda) return;
  const size_t steps = module.run.size();
  move_definitions(
      module, options, [&](const Definition& definition, const std::vector<Definition>& all, Nest& nest) {
        const bool has_product =
            nest.origin != Nest::Origin::Fallback && std::ranges::any_of(all, is_dense_product);
        const auto box = has_product ? box_worth_storing(definition) : std::nullopt;
        if (!box || !may_store_product(points_of(*box), nest)) return std::vector<Nest>();
        if (is_in_the_way(definition, *box, all)) return stored_over(*box, definition, nest, module);
        const int64_t pieces = is_dense_product(definition) ? pieces_for(definition, *box, options.gpu) : 1;
        return pieces > 1 ? std::vector{stored_in_pieces(definition, *box, pieces, nest, module)}
                          : std::vector<Nest>();
      });
  // A reduction that rode along with a product is now on its own.
  if (module.run.size() > steps) place_definitions(module, options);
}

}  // namespace sparloom::passes
