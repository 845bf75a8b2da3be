#pragma once

#include "bench/cpu/workloads.h"

namespace bench {

// Reductions inside reductions, from graph networks and simulation, beside plain C++ loops.
int loop_shapes(const Setting& setting);

}  // namespace bench
