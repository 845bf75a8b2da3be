#pragma once

#include <cstdint>
#include <cstdlib>
#include <string>

namespace sparloom::test {

// A number from the environment, such as how many random cases to draw.
inline uint64_t setting(const char* name, uint64_t usual) {
  const char* text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return text != nullptr ? std::stoull(text) : usual;
}

}  // namespace sparloom::test
