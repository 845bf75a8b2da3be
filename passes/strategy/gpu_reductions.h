// How the automatic mapping spreads a reduction: over lanes, in batches of loads, and in pieces.
#pragma once

#include "passes/strategy/gpu_mapping.h"

namespace sparloom::passes {

// For a mapping whose rows and columns are chosen.
void map_reduction(const Shape& shape, const ir::GpuMachine& machine, GpuMapping& mapping);

// Whether `lane_terms` may be set.
bool can_form_gangs(const Shape& shape, const GpuMapping& mapping);

// Whether it walks long, even lines that are dense enough to find in L1 what other lines have gathered.
bool columns_recur(const Shape& shape);

// Whether the reduction's length may differ much from point to point.
bool is_uneven(const Shape& shape);
// Whether the reduction walks a matrix's line for one sum or the like, with no loops inside it.
bool is_plain_walk(const Shape& shape);

inline double threads_held(const ir::GpuMachine& machine) {
  return static_cast<double>(machine.multiprocessors) * machine.resident_threads;
}

}  // namespace sparloom::passes
