// When walking several lines together pays, and how such a nest is mapped.
#pragma once

#include "passes/strategy/gpu_mapping.h"

namespace sparloom::passes {

// The heights that are worth costing.
std::vector<int64_t> band_heights_for(const Shape& shape);

// These take the shape after `bands`.
GpuMapping band_mapping(const Shape& shape, const ir::GpuMachine& machine);
double band_cycles(const GpuMapping& mapping, Shape shape, int64_t height, const ir::GpuMachine& machine);

}  // namespace sparloom::passes
