#pragma once

#include "codegen/cuda/cuda.h"
#include "codegen/cuda/helpers.h"

namespace sparloom::codegen::cuda {

// The parts of a source file, but for the helpers that they use.
struct Kernels {
  std::string summary;  // a comment to open the file
  std::string text;
  std::vector<Entry> entries;
};

enum class Linkage : uint8_t { C, Cpp };

Kernels write_kernels(std::span<const ir::Launch> launches, Helpers& helpers, Linkage linkage);

}  // namespace sparloom::codegen::cuda
