#pragma once

#include <string_view>

namespace sparloom::runtime {

// The linker's digest of the library or program that holds this code. Empty if the linker left none.
std::string_view build_id();

}  // namespace sparloom::runtime
