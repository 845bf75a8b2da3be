#pragma once

#include "tests/frontend/property/world.h"

namespace sparloom::property_testing {

// A whole file: `definitions`, and a kernel with the world's parameters. It may be generic in some of their
// types.
std::string source_of(World& world, const std::string& definitions, std::string body);

}  // namespace sparloom::property_testing
