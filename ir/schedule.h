#pragma once

#include <string>
#include <variant>
#include <vector>

#include "ir/diagnostics.h"

namespace sparloom::ir {

// One line of a schedule, such as `split(k, 32, k_tile, k_lane)` or `bind(k_lane, thread.x)`.
// The name, and an argument that is a word, may hold dots.
struct Rewrite {
  using Argument = std::variant<std::string, int64_t>;

  std::string name;
  std::vector<Argument> arguments;
  Span span;
};

using Schedule = std::vector<Rewrite>;

// As users write it.
std::string to_text(const Rewrite& rewrite);

}  // namespace sparloom::ir
