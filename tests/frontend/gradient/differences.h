// Compares a derived gradient with central differences of the kernel itself.
#pragma once

#include "tests/support/calls.h"

namespace sparloom::test {

enum class Verdict : uint8_t {
  Agrees,
  AllZero,    // they agree, but no output depends on the inputs
  NotSmooth,  // the kernel has no derivative at these inputs, or is not finite there
  NotFinite,  // the gradient is not, as where an infinity arises on the way to a finite output
  Differs,
};

struct Comparison {
  Verdict verdict = Verdict::Agrees;
  std::string report;
};

// Along one random direction for each input. All floats must be f64. With `in_two_parts` it takes the
// gradient from the forward and backward kernels that training uses.
Comparison compare_with_differences(const std::string& text, const Inputs& inputs,
                                    const std::vector<std::string>& with_respect_to, Target target, Mode mode,
                                    bool in_two_parts);

// The inputs, and a random d_Y for each float result.
Inputs with_slopes(const std::string& text, const Inputs& inputs, Target target);

}  // namespace sparloom::test
