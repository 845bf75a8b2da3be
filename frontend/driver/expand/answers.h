// What an expansion asks about a call.
#pragma once

#include "frontend/driver/call/binding.h"
#include "frontend/driver/compile/compiler.h"

namespace sparloom::driver {

// To look at a GPU's pattern is to wait for the stream. What the binding lacks is taken to be typical.
const Expanded& expansion_for(Compiler& compiler, const Binding& binding, Stream stream);

// Whether a thread may have an array with a cell for each coordinate, beside the call's own tensors.
bool affords_dense_line(int64_t extent, const Binding& binding);

// Throws if the stream is being recorded, since it then cannot be waited for.
void require_waiting(const Compiler& compiler, Stream stream);

}  // namespace sparloom::driver
