#pragma once

#include "passes/strategy/cpu_mapping.h"

namespace sparloom::passes {

// Has the mapping cut the nest's reduction, if a few long ones would hold up the other threads. Each
// reduction serves `outputs` points of the free axes together. The mapping must have its cost.
void balance_reduction(const Shape& shape, int64_t outputs, const ir::CpuMachine& machine,
                       CpuMapping& mapping);

}  // namespace sparloom::passes
