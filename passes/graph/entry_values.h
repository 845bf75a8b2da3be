#pragma once

#include "ir/facts.h"
#include "ir/module.h"

namespace sparloom::passes {

// Stores a reduction that each entry of a matrix has, such as an attention score, by a nest of its own. A CPU
// does so where several walks would each compute it, or where one walk would gather from two tensors that
// push each other out of the last cache. A GPU does so for a large product, which then gets tiles.
void store_entry_values(ir::Module& module, const ir::Options& options);

}  // namespace sparloom::passes
