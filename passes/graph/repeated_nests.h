#pragma once

#include "ir/module.h"

namespace sparloom::passes {

// Where two statements have had the same definition stored, the second takes the first one's workspace,
// provided that nothing which the definition reads has changed in between.
void drop_repeated_nests(ir::Module& module);

}  // namespace sparloom::passes
