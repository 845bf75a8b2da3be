// A kernel's definition, before it is compiled.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "sparloom/types.h"

namespace sparloom {

// Copies refer to the same program.
class SPARLOOM_API Program {
 public:
  struct State;
  explicit Program(std::shared_ptr<State> state) : state_(std::move(state)) {}
  State& state() const { return *state_; }

 private:
  std::shared_ptr<State> state_;
};

// Parses and checks a kernel in the text language. `file_name` appears in messages only.
SPARLOOM_API Program parse(std::string_view text, std::string_view file_name = "<kernel>");
SPARLOOM_API Program load(const std::string& path);

}  // namespace sparloom
