#include "runtime/cuda/driver.h"

#include <fmt/format.h>

#include "ir/diagnostics.h"
#include "runtime/cuda/library.h"
#include "runtime/process/fork.h"

namespace sparloom::runtime::cuda {
namespace {

constexpr int kOldestDriver = 12000;
constexpr int kOldestArchitecture = 70;
constexpr const char* kForked =
    "CUDA cannot be used after a fork of a process that had used it; start a new program instead, or fork "
    "first";

struct Installation {
  DriverApi api;
  int version = 0;
  std::vector<Device> devices;
  std::string obstacle;
  unsigned generation = process_generation();
};

std::string status_text(const DriverApi& api, Status status) {
  const char* text = nullptr;
  return api.error_string(status, &text) == kSuccess && text != nullptr ? text
                                                                        : fmt::format("error {}", status);
}

std::string bind_functions(Installation& found) {
  Library library({"libcuda.so.1"});
  if (!library) return "the NVIDIA driver is not installed (libcuda.so.1 was not found)";
  Status (*get_version)(int*) = nullptr;
  library.bind(get_version, "cuDriverGetVersion");
  if (get_version != nullptr && get_version(&found.version) == kStubLibrary) {
    return fmt::format("the NVIDIA driver is not installed ({} is only a stub)", library.path());
  }
#define SPARLOOM_BIND(name, symbol, ...) library.bind(found.api.name, #symbol);
  SPARLOOM_DRIVER_FUNCTIONS(SPARLOOM_BIND)
#undef SPARLOOM_BIND
  if (found.version >= kOldestDriver && library.missing().empty()) return "";
  return fmt::format("the NVIDIA driver is too old: it has CUDA {}, and {} is needed",
                     version_text(found.version), version_text(kOldestDriver));
}

Status describe(const DriverApi& api, int ordinal, Device& device) {
  Status status = api.device_get(&device.id, ordinal);
  std::array<char, 256> name = {};
  if (status == kSuccess) status = api.device_name(name.data(), name.size() - 1, device.id);
  const auto attribute = [&](int which) {
    int value = 0;
    if (status == kSuccess) status = api.device_attribute(&value, which, device.id);
    return value;
  };
  device.name = name.data();
  device.architecture = 10 * attribute(kCapabilityMajor) + attribute(kCapabilityMinor);
  device.has_memory_pools = attribute(kHasMemoryPools) != 0;
  device.machine = {attribute(kMultiprocessorCount), attribute(kMostSharedPerBlock), attribute(kL2CacheSize),
                    device.architecture, device.name};
  return status;
}

std::string find_devices(Installation& found) {
  Status status = found.api.init(0);
  if (status == kNotInitialized) return kForked;
  int count = 0;
  if (status == kSuccess) status = found.api.device_count(&count);
  if (status == kNoDevice || (status == kSuccess && count == 0)) return "the NVIDIA driver found no GPU";
  found.devices.resize(count);
  for (int i = 0; i < count && status == kSuccess; ++i) status = describe(found.api, i, found.devices[i]);
  if (status != kSuccess) return "the NVIDIA driver did not start: " + status_text(found.api, status);
  return "";
}

Installation install() {
  Installation found;
  found.obstacle = bind_functions(found);
  if (found.obstacle.empty()) found.obstacle = find_devices(found);
  return found;
}

const Installation& installation() { return made_once<install>(); }

bool is_inherited(const Installation& found) { return found.generation != process_generation(); }

[[noreturn]] void unavailable(std::string obstacle) {
  throw ir::UserError(ir::ErrorKind::Unavailable, {}, std::move(obstacle));
}

}  // namespace

std::string device_obstacle(int ordinal) {
  const Installation& found = installation();
  if (!found.obstacle.empty()) return found.obstacle;
  if (is_inherited(found)) return kForked;
  if (ordinal < 0 || ordinal >= std::ssize(found.devices)) {
    return fmt::format("there is no GPU {}: the NVIDIA driver found {}", ordinal, found.devices.size());
  }
  const Device& device = found.devices[ordinal];
  if (device.architecture >= kOldestArchitecture) return "";
  return fmt::format("the GPU {} is too old: it is sm_{}, and sm_{} is needed", device.name,
                     device.architecture, kOldestArchitecture);
}

const DriverApi* driver_if_usable() {
  const Installation& found = installation();
  return found.obstacle.empty() && !is_inherited(found) ? &found.api : nullptr;
}

const DriverApi& driver() {
  const DriverApi* api = driver_if_usable();
  if (api == nullptr) unavailable(device_obstacle(0));
  return *api;
}

const Device& device(int ordinal) {
  if (std::string obstacle = device_obstacle(ordinal); !obstacle.empty()) unavailable(std::move(obstacle));
  return installation().devices[ordinal];
}

int driver_version() { return installation().version; }

void throw_driver_error(Status status, const char* action) {
  throw ir::UserError(status == kOutOfMemory ? ir::ErrorKind::OutOfMemory : ir::ErrorKind::Device, {},
                      fmt::format("CUDA failed to {}: {}", action, status_text(installation().api, status)));
}

}  // namespace sparloom::runtime::cuda
