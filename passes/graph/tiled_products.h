// Recognises, before any nest is scheduled, the sums that a GPU will compute in tiles.
#pragma once

#include "passes/graph/definitions.h"

namespace sparloom::passes {

// Along a shorter axis, tiles gain too little to rearrange a statement for them.
constexpr double kShortestTiledAxis = 32;

// Two loops around a sum, each of which some operand ignores.
struct TileAxes {
  Binder row, column;
};
// Each pair comes both ways round. There are none unless the definition is a product.
std::vector<TileAxes> tile_axes_of(const Definition& definition, double shortest = kShortestTiledAxis);

// The same, but none unless it has enough terms to repay a launch of its own.
std::vector<TileAxes> tile_axes_if_large(const Definition& definition, double shortest = kShortestTiledAxis);
// For a scatter's nest.
bool holds_large_product(const StoreNest& nest);

// Whether a workspace of so many cells is a fair price for keeping a product of the nest in its tiles.
bool may_store_product(double cells, const ir::Nest& nest);

}  // namespace sparloom::passes
