// Choosing among a call's arguments.
#pragma once

#include <algorithm>

#include "sparloom/kernel.h"

namespace sparloom::test {

inline std::vector<Argument> all_but(std::vector<Argument> arguments, const std::vector<std::string>& names) {
  std::erase_if(arguments,
                [&](const Argument& argument) { return std::ranges::count(names, argument.name) > 0; });
  return arguments;
}

inline std::vector<std::string> names_of_inputs(const Kernel& kernel) {
  std::vector<std::string> names;
  for (const Parameter& parameter : kernel.parameters()) {
    if (parameter.role == Parameter::Role::input) names.push_back(parameter.name);
  }
  return names;
}

}  // namespace sparloom::test
