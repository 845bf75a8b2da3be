// A product that reuses its operands along two axes is many times quicker in tiles than by any other mapping.
// Tiles need it to be all that its nest reduces, and enough of them to fill the GPU.
#pragma once

#include "ir/facts.h"
#include "ir/module.h"

namespace sparloom::passes {

// On a GPU, stores whatever would keep a large product from its tiles: the reductions beside it, or the
// product itself. One with few results and many terms is stored in pieces, which the nest then adds up.
void place_dense_products(ir::Module& module, const ir::Options& options);

}  // namespace sparloom::passes
