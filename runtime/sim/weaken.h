// Shows that a barrier is needed: with a weaker one in its place, the simulator should object.
#pragma once

#include "ir/launch.h"

namespace sparloom::sim {

int count_barriers(const ir::Launch& launch);

// Narrows one barrier, counted in source order, to the widest group that holds fewer threads: a block's to a
// warp's at most. A barrier of two threads goes.
ir::Launch weaken_barrier(ir::Launch launch, int number);

}  // namespace sparloom::sim
