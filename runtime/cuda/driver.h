// Loads the CUDA driver on first use.
#pragma once

#include <string>

#include "ir/facts.h"
#include "runtime/cuda/api.h"

namespace sparloom::runtime::cuda {

struct Device {
  int id = 0;
  std::string name;
  int architecture = 0;  // 90 for sm_90
  bool has_memory_pools = false;
  ir::GpuMachine machine;
};

// Why the device with this ordinal cannot be used, or nothing if it can.
std::string device_obstacle(int ordinal);

// These two throw a UserError with the obstacle, if there is one.
const DriverApi& driver();
const Device& device(int ordinal);

// For destructors. Null in the child of a fork, which must not call the driver.
const DriverApi* driver_if_usable();

// 12030 for a driver of CUDA 12.3, and 0 if there is none.
int driver_version();

[[noreturn]] void throw_driver_error(Status status, const char* action);
// `action` completes "CUDA failed to ...".
inline void require(Status status, const char* action) {
  if (status != kSuccess) throw_driver_error(status, action);
}

}  // namespace sparloom::runtime::cuda
