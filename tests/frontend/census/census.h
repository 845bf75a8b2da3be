// Compares what a call would cost with the size of its job, and both with the warnings that it gets.
#pragma once

#include "tests/frontend/census/costs.h"

namespace sparloom::census {

enum class Fault : uint8_t { Serial, Repeated, Workspace };

struct Finding {
  enum class Verdict : uint8_t { Warned, NotWarned, FalseWarning };

  Fault fault = Fault::Serial;
  Verdict verdict = Verdict::Warned;
  std::string detail;
};
std::string text_of(const Finding& finding);

// For an H100, or a CPU with many cores. The launches that run only if the data fails a check are left out.
Compiled compile_call(const Call& call, bool planned, ir::Backend backend);

// The compiler cannot know the lengths that integer tensors give. So a fault counts if the call has it
// whatever they hold, and a warning is false if it is so whatever they hold.
std::vector<Finding> findings_of(const Call& call, const Compiled& compiled);

}  // namespace sparloom::census
