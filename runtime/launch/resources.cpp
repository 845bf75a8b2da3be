#include "runtime/launch/resources.h"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/inspect/tables.h"

namespace sparloom::runtime {
namespace {

[[noreturn]] void refuse_size(const ir::Buffer& workspace) {
  throw ir::UserError(ir::ErrorKind::OutOfMemory, workspace->span,
                      fmt::format("out of memory: the workspace '{}' is too large", workspace->name));
}

}  // namespace

int64_t elements_in(const ir::Buffer& workspace, const ir::Environment& environment) {
  int64_t count = 1;
  for (const ir::Expr& extent : workspace->shape) {
    const std::optional<int64_t> value = inspect::evaluate_exactly(extent, environment);
    if (!value || __builtin_mul_overflow(count, std::max<int64_t>(*value, 0), &count) ||
        count > ir::kLargestCount)
      refuse_size(workspace);
  }
  return count;
}

Memory unallocated(const ir::Buffer& workspace, const ir::Environment& environment) {
  const int64_t elements = elements_in(workspace, environment);
  return {nullptr, elements, static_cast<size_t>(elements) * ir::size_in_bytes(workspace->type)};
}

void allocate_workspaces(DeviceMemory& device, const ir::Module& module, Resources& resources,
                         Stream stream) {
  for (const ir::Workspace& workspace : ir::steps_of<ir::Workspace>(module.setup)) {
    Memory& memory = resources.memory[workspace.buffer] =
        unallocated(workspace.buffer, resources.environment);
    if (memory.bytes > 0) memory.data = device.allocate(memory.bytes, stream, false);
  }
  zero_workspaces(device, module, resources, stream);
}

WorkspaceBlock::WorkspaceBlock(const ir::Module& module, Resources& resources) {
  constexpr size_t kAlignment = 256;  // so that no two share a cache line
  for (const bool zeroed : {true, false}) {
    for (const ir::Workspace& workspace : ir::steps_of<ir::Workspace>(module.setup)) {
      if (workspace.zeroed != zeroed) continue;
      Memory& memory = resources.memory[workspace.buffer] =
          unallocated(workspace.buffer, resources.environment);
      places_.emplace_back(&memory, bytes_);
      if (__builtin_add_overflow(bytes_, (memory.bytes + kAlignment - 1) / kAlignment * kAlignment, &bytes_))
        refuse_size(workspace.buffer);
    }
    if (zeroed) zeroed_bytes_ = bytes_;
  }
}

void WorkspaceBlock::take(DeviceMemory& device, Stream stream) const {
  if (bytes_ == 0) return;
  const std::shared_ptr<void> block = device.allocate(bytes_, stream, true);
  for (const auto& [memory, offset] : places_)
    memory->data = {block, static_cast<char*>(block.get()) + offset};
  if (zeroed_bytes_ > 0) device.zero(block.get(), zeroed_bytes_, stream);
}

void WorkspaceBlock::drop() const {
  for (const auto& [memory, offset] : places_) memory->data.reset();
}

void zero_workspaces(DeviceMemory& device, const ir::Module& module, const Resources& resources,
                     Stream stream) {
  for (const ir::Workspace& workspace : ir::steps_of<ir::Workspace>(module.setup)) {
    const auto found = resources.memory.find(workspace.buffer);
    if (workspace.zeroed && found != resources.memory.end() && found->second.bytes > 0) {
      device.zero(found->second.data.get(), found->second.bytes, stream);
    }
  }
}

}  // namespace sparloom::runtime
