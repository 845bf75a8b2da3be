// A whole CUDA program for one module: its kernels, host functions that launch them, and a `main` that runs
// one call and prints the sum of each output.
#pragma once

#include <map>

#include "ir/module.h"

namespace sparloom::codegen::cuda {

struct SampleArray {
  enum class Fill : uint8_t {
    Zeros,
    Pattern,  // floats from -1 to 1
    Given,
  };

  ir::Interval offsets = {0, -1};  // of its lowest and highest elements
  Fill fill = Fill::Zeros;
  std::string bytes;  // if given: from the lowest to the highest
  bool is_output = false;
};

// A value for each argument of the module's launches, and for each variable of their grids.
struct Sample {
  std::map<ir::Buffer, SampleArray> arrays;
  std::map<ir::Var, ir::Expr> scalars;  // constants
};

std::string generate_standalone(const ir::Module& module, const Sample& sample);

}  // namespace sparloom::codegen::cuda
