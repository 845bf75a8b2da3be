#pragma once

#include <cstdlib>
#include <string>

namespace sparloom::runtime {

// The value of an environment variable. Empty if it is not set, or if the process has raised privileges.
inline std::string environment(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace sparloom::runtime
