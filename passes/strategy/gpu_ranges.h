// Strategies for nests in which the extent of a free axis is data.
#pragma once

#include "passes/strategy/writer.h"

namespace sparloom::passes {

// Under a plan, a block takes one tile of the last two ragged axes, from a list of all the tiles.
Choices write_ragged_tiles(ScheduleWriter writer, const Shape& shape);

// A group of threads for each point of the axes before `dependent` strides over that one.
Choices write_strided_rows(ScheduleWriter writer, const Shape& shape, size_t dependent);

// The same, where neighbouring threads do better to lie along another axis. Nothing if they do not.
Choices write_strided_columns(ScheduleWriter writer, const Shape& shape, size_t dependent,
                              const ir::GpuMachine& machine);

}  // namespace sparloom::passes
