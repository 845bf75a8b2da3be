#pragma once

#include "request.h"
#include "sparloom/program.h"
#include "value.h"

namespace sparloom::cli {

// Contents that the kernel can run on, the same each time. `count` is the N of "random:N", and `known` must
// fix the sizes. A scalar comes as a rank-0 array.
Value random_value(const Program& program, const Kernel& kernel, const Parameter& parameter,
                   std::optional<int64_t> count, Arguments known);

}  // namespace sparloom::cli
