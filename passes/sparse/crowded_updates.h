#pragma once

#include "passes/sparse/scatter.h"

namespace sparloom::passes {

// Atomic updates of a small tensor, such as a histogram, queue up at its few cache lines. This adds nests
// that spread them over copies of the tensor and then combine those. It does nothing, and gives false, unless
// that is quicker.
bool spread_crowded_updates(const Scatter& scatter, ir::Nest nest, ir::Module& module);

}  // namespace sparloom::passes
