#pragma once

#include "ir/module.h"

namespace sparloom::passes {

// Has the nest work on a wide copy of each tensor that `widen_repeated_updates` would give one. Adds the
// nests that fill the copies, and gives those that must round them back.
std::vector<ir::Nest> use_wide_copies(ir::Nest& nest, ir::Module& module);

}  // namespace sparloom::passes
