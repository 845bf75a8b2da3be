// Measures that the CPU's strategies have in common.
#pragma once

#include <functional>

#include "passes/analysis/caches.h"
#include "passes/analysis/shape.h"

namespace sparloom::passes {

constexpr int64_t kCacheLine = 64;
// An axis this short, such as a point's coordinates, is better unrolled than given lanes.
constexpr int64_t kShortAxis = 4;
// The work of this many vectors hides the cost of a loop around them.
constexpr int64_t kVectorsInAStep = 4;
// How many threads a schedule should be able to keep busy.
constexpr double kManyThreads = 32;

// Outer ones come first. The root may be null.
std::vector<ir::For> loops_in(const ir::Stmt& root, const std::function<bool(const ir::For&)>& is_wanted);
// An estimate.
int64_t extent_of(const ir::For& loop);

// How many of the widest floats that move along the loop fit one vector.
int64_t hardware_lanes(const Shape& shape, const ir::Var& loop, const ir::CpuMachine& machine);
Stride stride_along(const Operand& operand, const ir::Var& loop);
// Whether some operand has that stride along the loop.
bool has_stride(const Shape& shape, const ir::Var& loop, Stride stride);

// Lanes for an independent loop, up to `vectors` registers of `hardware` lanes. A vector that may be cut
// short needs masks, which are slow, so then it is only one register.
int64_t lanes_without_masks(const ir::For& loop, int64_t hardware, int64_t vectors);

// How many iterations ahead to fetch the rows that are gathered from the operand.
int64_t prefetch_distance(const Operand& operand);

// Whether a reduction is better unrolled than left as a loop of steps of so many lanes.
bool takes_few_whole_steps(int64_t extent, int64_t lanes);

}  // namespace sparloom::passes
