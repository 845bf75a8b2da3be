// The memory behind the workspaces that only a plan's runs use.
#pragma once

#include <atomic>
#include <span>

#include "runtime/launch/resources.h"

namespace sparloom::runtime {

// A block for each workspace, which grows when a run needs more. A plan's variants run one at a time, so they
// all use the same blocks.
class Scratch {
 public:
  explicit Scratch(DeviceMemory& device) : device_(device) {}

  // Takes over the memory that `resources` has for these workspaces. It comes before any other call.
  void adopt(std::span<const ir::Workspace> workspaces, Resources& resources);
  // Lends `resources` enough for these workspaces in its environment. A loan ends when `growths` changes.
  // A block cannot grow while the stream is being captured, which is an Argument error.
  void lend(std::span<const ir::Workspace> workspaces, Resources& resources, Stream stream);
  uint64_t growths() const { return growths_; }

  // Says that a run on this stream is about to use the blocks.
  void note_run(Stream stream);
  // Frees the outgrown blocks that no graph uses, if the latest run was on this stream. Its work must be
  // done.
  void release_outgrown(Stream stream);
  // Clears the blocks that a run expects to find zero.
  void clear(Stream stream);

  size_t bytes() const { return bytes_; }

 private:
  struct Block {
    std::shared_ptr<void> data;
    size_t bytes = 0;
    bool zeroed = false;
    bool is_captured = false;
  };

  template <class Visit>
  void pair_up(std::span<const ir::Workspace> workspaces, const Visit& visit);
  Block allocate(size_t needed, size_t wanted, Stream stream);
  void grow(Block& block, const ir::Workspace& workspace, size_t needed, Stream stream);

  DeviceMemory& device_;
  std::vector<Block> zeroed_, plain_;
  std::vector<Block> outgrown_;  // which queued runs or graphs may still use
  Stream latest_stream_ = nullptr;
  uint64_t growths_ = 0;
  std::atomic<size_t> bytes_ = 0;
};

}  // namespace sparloom::runtime
