#include "codegen/cuda/cuda.h"

#include "codegen/cuda/kernels.h"

namespace sparloom::codegen::cuda {

Source generate(std::span<const ir::Launch> launches) {
  Helpers helpers;
  Kernels kernels = write_kernels(launches, helpers, Linkage::C);
  return {kernels.summary + "\n" + helpers.definitions() + kernels.text, std::move(kernels.entries)};
}

}  // namespace sparloom::codegen::cuda
