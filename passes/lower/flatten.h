#pragma once

#include "ir/launch.h"

namespace sparloom::passes {

// Replaces the indices of every access by one element offset, in 32 bits where the buffer allows.
ir::Launch flatten_accesses(ir::Launch launch);

}  // namespace sparloom::passes
