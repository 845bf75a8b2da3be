// The library's own kernels, which are written in its language and cannot fail.
#pragma once

#include <map>

#include "frontend/driver/compile/compiler.h"

namespace sparloom::driver {

// A helper is cached by its text up to the first `)`, so no two may agree that far. `types` has one for each
// of its type parameters. Its indices are not checked. In bound loops, no two threads may assign one element
// of a tensor, but several may set one shared flag.
void run_helper(Compiler& compiler, std::string_view text, const std::map<std::string, Type>& types,
                Arguments arguments, Stream stream);

}  // namespace sparloom::driver
