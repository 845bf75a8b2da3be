#pragma once

#include "passes/strategy/shape.h"

namespace sparloom::passes {

// For a reduction whose operands each ignore one of the last two free axes, as a matrix product's do: a block
// computes a tile of those axes from slabs of the operands in shared memory, and a thread keeps a smaller
// tile in registers. Gives nothing for any other nest; else the likeliest tiling first.
std::vector<Choice> tile_choices(const ScheduleWriter& writer, const Shape& shape,
                                 const Compilation& compilation);

}  // namespace sparloom::passes
