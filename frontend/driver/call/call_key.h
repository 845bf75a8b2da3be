#pragma once

#include "frontend/driver/call/binding.h"

namespace sparloom::driver {

// All that binding a call depends on: its arguments, less where their arrays are but for the alignment.
using CallKey = std::vector<int64_t>;
CallKey key_of(const Signature& signature, Arguments arguments);

// Gives a binding the addresses of other arguments that have the same key.
void move_arrays(const Signature& signature, Arguments arguments, Binding& binding);

}  // namespace sparloom::driver
