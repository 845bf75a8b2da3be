#pragma once

#include "ir/facts.h"
#include "ir/module.h"

namespace sparloom::passes {

// For a CPU: stores a reduction that each entry of a matrix has, such as an attention score, by a nest of its
// own. It does so where several walks would each compute it, or where one walk would gather from two tensors
// that push each other out of the last cache.
void store_entry_values(ir::Module& module, const ir::Options& options);

}  // namespace sparloom::passes
