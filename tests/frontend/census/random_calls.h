// The random kernels of the other tests, at sizes that fill a GPU.
#pragma once

#include "tests/frontend/census/call.h"

namespace sparloom::census {

// Index notation and plain loops, over dense, sparse and ragged tensors.
Call random_call(uint64_t seed);
// Loops that are bound to blocks and threads by hand.
Call random_bound_call(uint64_t seed);

}  // namespace sparloom::census
