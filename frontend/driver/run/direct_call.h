#pragma once

#include "frontend/driver/compile/compiler.h"

namespace sparloom::driver {

// Runs a kernel with no lasting plan.
void call_directly(Compiler& compiler, Arguments arguments, Stream stream);

// The shape of a tensor parameter's view, for a call with these arguments.
Extents shape_in_call(Compiler& compiler, int parameter, Arguments arguments, Stream stream);

}  // namespace sparloom::driver
