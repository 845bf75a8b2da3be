// Placement leaves attention's scores in their nest, for the tiles to hold in registers. If the tiles then
// refuse the nest, each of its reductions would compute them again.
#pragma once

#include "ir/facts.h"
#include "ir/module.h"

namespace sparloom::passes {

// Tries the tiles on each such nest of dense tensors, and places its definitions anew if they do not fit.
void store_unheld_scores(ir::Module& module, const ir::Options& options);

}  // namespace sparloom::passes
