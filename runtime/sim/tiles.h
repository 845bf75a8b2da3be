#pragma once

#include "ir/launch.h"

namespace sparloom::sim {

// What one thread does for a Multiply of a finished launch, in plain loads, shuffles and stores.
ir::Stmt meaning_of(const ir::Multiply& product, const ir::Launch& launch);

}  // namespace sparloom::sim
