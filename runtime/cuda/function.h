#pragma once

#include "runtime/cuda/context.h"

namespace sparloom::runtime::cuda {

// Dropping it unloads the code.
std::shared_ptr<void> load_module(const std::shared_ptr<const Context>& context, const std::string& image);

// One of a module's kernels, with its block's shape.
class Function {
 public:
  Function(std::shared_ptr<const Context> context, std::shared_ptr<void> module, std::string symbol,
           const std::array<int, 3>& block, int64_t dynamic_shared_bytes);

  // On sm_90 and later the kernel may start while the stream's last one still runs, so it must begin with
  // griddepcontrol.wait. SPARLOOM_OVERLAP_LAUNCHES=0 turns that off.
  void launch(const std::array<int64_t, 3>& grid, void** parameters, Handle stream) const;

 private:
  std::shared_ptr<const Context> context_;
  std::string symbol_;
  std::shared_ptr<void> module_;
  Handle function_ = nullptr;
  LaunchConfig config_;
};

}  // namespace sparloom::runtime::cuda
