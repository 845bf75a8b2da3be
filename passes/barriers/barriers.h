#pragma once

#include "ir/facts.h"
#include "ir/launch.h"

namespace sparloom::passes {

// Places the waits for asynchronous work. Places, legalises and verifies barriers, and makes the reductions
// that threads share atomic. Runs before buffers are flattened. First expands the Unroll loops whose copies
// need barriers of their own.
ir::Launch place_barriers(ir::Launch launch, const ir::Options& options);

}  // namespace sparloom::passes
