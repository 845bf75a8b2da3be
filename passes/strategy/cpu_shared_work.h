// For reductions whose terms have work in common, such as an attention score that all of a head's outputs
// use. No one axis fills the vectors there. The dot product has its own, the softmax goes across the heads,
// and the sums go along the outputs.
#pragma once

#include "passes/strategy/cpu_mapping.h"

namespace sparloom::passes {

// Nothing if the nest has no such work.
std::optional<CpuMapping> map_shared_work(const ir::Stmt& nest, const Shape& shape,
                                          const ir::CpuMachine& machine);

}  // namespace sparloom::passes
