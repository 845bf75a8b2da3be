#pragma once

#include "runtime/cuda/context.h"

namespace sparloom::runtime::cuda {

// A loaded kernel with its block's shape. Dropping it unloads the code.
class Function {
 public:
  Function(std::shared_ptr<const Context> context, const std::string& image, std::string symbol,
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
