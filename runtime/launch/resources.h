// The memory that a module's setup provides.
#pragma once

#include <map>

#include "ir/evaluate.h"
#include "ir/module.h"
#include "runtime/launch/device.h"

namespace sparloom::runtime {

// A table or a workspace, on the target's device.
struct Memory {
  std::shared_ptr<void> data;
  int64_t elements = 0;
  size_t bytes = 0;
};

// What a module's launches need beside the call's arguments.
struct Resources {
  ir::Environment environment;  // every integer that the host knows
  std::map<ir::Buffer, Memory> memory;
};

// The size of a workspace.
int64_t elements_in(const ir::Buffer& workspace, const ir::Environment& environment);
// The same in elements and in bytes, with no data yet.
Memory unallocated(const ir::Buffer& workspace, const ir::Environment& environment);
void allocate_workspaces(DeviceMemory& device, const ir::Module& module, Resources& resources, Stream stream);
// Clears those that a run expects to find zero.
void zero_workspaces(DeviceMemory& device, const ir::Module& module, const Resources& resources,
                     Stream stream);

// The workspaces of one call, as one block that is taken and dropped in stream order.
class WorkspaceBlock {
 public:
  WorkspaceBlock() = default;
  // Adds them to `resources`, which must stay where it is. That holds the block once it is taken.
  WorkspaceBlock(const ir::Module& module, Resources& resources);

  void take(DeviceMemory& device, Stream stream) const;
  void drop() const;

 private:
  std::vector<std::pair<Memory*, size_t>> places_;
  size_t zeroed_bytes_ = 0;  // they come first
  size_t bytes_ = 0;
};

}  // namespace sparloom::runtime
