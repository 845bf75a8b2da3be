#pragma once

#include "runtime/cuda/context.h"

namespace sparloom::runtime::cuda {

// The median seconds that one call of `work` keeps the GPU busy, over replays of a graph of up to ten calls.
// Work that cannot be captured is timed as it is launched.
double median_seconds(const Context& context, const std::function<void(Handle stream)>& work);

}  // namespace sparloom::runtime::cuda
