#pragma once

#include "request.h"
#include "sparloom/program.h"
#include "value.h"

namespace sparloom::cli {

struct Inputs {
  Kernel kernel;  // a generic one has its types fixed
  Sizes sizes;
  Values values;  // on the host
};

// Reads the numbers and the files, and makes the random inputs.
Inputs load_inputs(const Program& program, const Kernel& kernel, const Request& request);

}  // namespace sparloom::cli
