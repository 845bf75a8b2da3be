#pragma once

#include "frontend/driver/call/binding.h"

namespace sparloom::driver {

// Everything in a call's arguments that its binding and its facts depend on. Of an array's address, that is
// only its alignment and whether it is null.
using CallKey = std::vector<int64_t>;
CallKey key_of(const Signature& signature, Arguments arguments);

// Gives a binding the addresses of other arguments that have the same key. It is for a plain program, which
// takes no CooView.
void rebind_arrays(const Signature& signature, Arguments arguments, Binding& binding);

}  // namespace sparloom::driver
