#include "sparloom/tools.h"

#include <fmt/format.h>

#include <algorithm>

#include "frontend/backend/gpu_machines.h"
#include "frontend/backend/host_backend.h"
#include "frontend/driver/compile/instances.h"
#include "frontend/driver/plan/plan.h"
#include "frontend/errors/errors.h"
#include "runtime/cache/disk_cache.h"
#include "runtime/cuda/locations.h"

namespace sparloom::tools {
namespace {

constexpr int kMostGpus = 64;

// What the back end runs on, or why it cannot.
template <class Make>
std::string status_of(const Make& make_backend, bool& usable) {
  try {
    usable = true;
    return make_backend()->identity();
  } catch (const ir::UserError& error) {
    usable = false;
    return "unavailable: " + error.message;
  }
}

std::string gpu_lines() {
  if (const std::string obstacle = backend::cuda_obstacle(); !obstacle.empty()) {
    return fmt::format("cuda: unavailable: {}\n", obstacle);
  }
  std::string text;
  bool usable = true;
  for (int ordinal = 0; usable && ordinal < kMostGpus; ++ordinal) {
    const std::string status = status_of([&] { return backend::make_cuda_backend(ordinal, {}); }, usable);
    if (usable || ordinal == 0) text += fmt::format("cuda {}: {}\n", ordinal, status);
  }
  return text;
}

}  // namespace

std::vector<std::string> architectures() {
  std::vector<std::string> names;
  for (const ir::GpuMachine& gpu : backend::known_gpus()) names.push_back(backend::architecture_name(gpu));
  return names;
}

void add_package_folder(const std::string& folder) { runtime::cuda::add_package_folder(folder); }

double measure(const Kernel& kernel, const std::function<void(Stream)>& work) {
  return guarded([&] { return kernel.state().compiler.backend().measure(work); });
}

double measure_waiting(const Kernel& kernel, const std::function<void(Stream)>& work) {
  return guarded([&] {
    backend::Backend& backend = kernel.state().compiler.backend();
    return backend::median_seconds([&](Stream stream) {
      work(stream);
      backend.synchronize(stream);
    });
  });
}

bool is_expanded(const Kernel& kernel) { return kernel.state().compiler.expansions() != nullptr; }

SetUpTimes set_up_times(const Plan& plan) { return driver::core_of(plan).times(); }

bool has_checks(const Plan& plan) {
  const ir::Module& module = driver::core_of(plan).compiled()->module;
  return plan.state().expanded != nullptr ||
         std::ranges::any_of(ir::steps_of<ir::Launch>(module.run), [](const ir::Launch& launch) {
           return !ir::check_sites(launch).checks.empty();
         });
}

void check_finished(const Kernel& kernel, Stream stream) {
  guarded([&] { kernel.state().compiler.device_state().faults->throw_if_faulted(stream); });
}

void check_finished(Plan& plan, Stream stream) {
  guarded([&] { driver::core_of(plan).check_finished(stream); });
}

double compile_seconds(const Kernel& kernel) {
  const Kernel::State& state = kernel.state();
  double seconds = state.compiler.seconds_compiling_for_calls();
  driver::Expansions* expansions = state.compiler.expansions();
  for (const driver::Expanded* made :
       expansions != nullptr ? expansions->made_so_far() : std::vector<const driver::Expanded*>()) {
    seconds += compile_seconds(made->values);
    for (const driver::Expanded::Stage& stage : made->stages) {
      for (const std::optional<Kernel>& part : {stage.prelude, stage.count, stage.fill})
        seconds += part ? compile_seconds(*part) : 0;
    }
  }
  if (!state.instances) return seconds;
  for (const Kernel& made : state.instances->made_so_far()) seconds += compile_seconds(made);
  return seconds;
}

std::string info() {
  return guarded([] {
    bool usable = false;
    std::string text = fmt::format("sparloom {}\n", version());
    text += fmt::format("cpu: {}\n", status_of([] { return backend::make_cpu_backend({}); }, usable));
    text += gpu_lines();
    text += fmt::format("sim: {}\n", status_of([] { return backend::make_sim_backend({}); }, usable));
    const CacheUsage cache = cache_usage();
    if (cache.folder.empty()) return text + "cache: off\n";
    return text + fmt::format("cache: {}, {} entries, {:.1f} of {} MB\n", cache.folder, cache.entries,
                              static_cast<double>(cache.bytes) / (1 << 20), cache.limit_bytes >> 20);
  });
}

CacheUsage cache_usage() {
  return guarded([] {
    const runtime::DiskCache cache = runtime::DiskCache::from_environment();
    CacheUsage usage = {.folder = cache.folder(), .limit_bytes = cache.limit_bytes()};
    for (const runtime::CacheEntry& entry : cache.list()) {
      ++usage.entries;
      usage.bytes += entry.bytes;
    }
    return usage;
  });
}

void clear_cache() {
  guarded([] { runtime::DiskCache::from_environment().clear(); });
}

}  // namespace sparloom::tools
