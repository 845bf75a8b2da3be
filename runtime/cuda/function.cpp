#include "runtime/cuda/function.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/diagnostics.h"
#include "ir/launch.h"
#include "runtime/cuda/library.h"
#include "runtime/cuda/locations.h"
#include "runtime/process/environment.h"
#include "runtime/process/fork.h"

namespace sparloom::runtime::cuda {
namespace {

constexpr LaunchAttribute kOverlap = {kProgrammaticSerialization, {1}};

bool overlaps_launches(const Device& device) {
  constexpr int kFirstDriverToCaptureIt = 12030;
  return device.architecture >= 90 && driver_version() >= kFirstDriverToCaptureIt &&
         environment("SPARLOOM_OVERLAP_LAUNCHES") != "0";
}

// NVTX ranges, if a profiler is attached and the toolkit has the library.
struct Ranges {
  int (*push)(const char*) = nullptr;
  int (*pop)() = nullptr;
};

Ranges load_ranges() {
  if (environment("NVTX_INJECTION64_PATH").empty()) return {};
  Library library(toolkit_paths("libnvtx3interop.so.1"));
  if (!library) library = Library(toolkit_paths("libnvToolsExt.so.1"));
  Ranges ranges;
  library.bind(ranges.push, "nvtxRangePushA");
  library.bind(ranges.pop, "nvtxRangePop");
  return library.missing().empty() ? ranges : Ranges{};
}

}  // namespace

std::shared_ptr<void> load_module(const std::shared_ptr<const Context>& context, const std::string& image) {
  const Current api(*context);
  const OutsideCapture outside(driver());
  Handle module = nullptr;
  require(api->load_module(&module, image.c_str()), "load a kernel (is the driver older than NVRTC?)");
  return {module, [context](Handle loaded) {
            context->clean_up([&](const DriverApi& usable) { usable.unload_module(loaded); });
          }};
}

Function::Function(std::shared_ptr<const Context> context, std::shared_ptr<void> module, std::string symbol,
                   const std::array<int, 3>& block, int64_t dynamic_shared_bytes)
    : context_(std::move(context)), symbol_(std::move(symbol)), module_(std::move(module)) {
  const Current api(*context_);
  const OutsideCapture outside(driver());
  require(api->module_function(&function_, module_.get(), symbol_.c_str()), "load a kernel");
  if (dynamic_shared_bytes > 0) {
    require(api->set_function_attribute(function_, kFunctionDynamicShared,
                                        static_cast<int>(dynamic_shared_bytes)),
            "reserve a kernel's shared memory");
  }
  std::ranges::copy(block, config_.block.begin());
  config_.shared_bytes = static_cast<unsigned>(dynamic_shared_bytes);
  if (overlaps_launches(context_->device())) {
    config_.attributes = &kOverlap;
    config_.attribute_count = 1;
  }
}

void Function::launch(const std::array<int64_t, 3>& grid, void** parameters, Handle stream) const {
  LaunchConfig config = config_;
  config.stream = stream;
  for (int axis = 0; axis < 3; ++axis) {
    if (grid[axis] > ir::kLargestGrid[axis]) {
      throw ir::UserError(ir::ErrorKind::Argument, {},
                          fmt::format("'{}' needs {} blocks along {}, and CUDA allows {}", symbol_,
                                      grid[axis], "xyz"[axis], ir::kLargestGrid[axis]));
    }
    config.grid[axis] = static_cast<unsigned>(grid[axis]);
  }
  const Ranges& ranges = made_once<load_ranges>();
  const Current api(*context_);
  if (ranges.push != nullptr) ranges.push(symbol_.c_str());
  const Status status = api->launch(&config, function_, parameters, nullptr);
  if (ranges.pop != nullptr) ranges.pop();
  require(status, "launch a kernel");
}

}  // namespace sparloom::runtime::cuda
