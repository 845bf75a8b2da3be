#include "runtime/launch/scratch.h"

#include <algorithm>
#include <utility>

#include "runtime/process/fork.h"

namespace sparloom::runtime {

// The nth workspace of each kind has the nth block of that kind.
template <class Visit>
void Scratch::pair_up(std::span<const ir::Workspace> workspaces, const Visit& visit) {
  size_t next_zeroed = 0;
  size_t next_plain = 0;
  for (const ir::Workspace& workspace : workspaces) {
    std::vector<Block>& blocks = workspace.zeroed ? zeroed_ : plain_;
    size_t& next = workspace.zeroed ? next_zeroed : next_plain;
    if (next == blocks.size()) {
      const ForkGuard guard;
      blocks.emplace_back();
    }
    visit(workspace, blocks[next++]);
  }
}

void Scratch::adopt(std::span<const ir::Workspace> workspaces, Resources& resources) {
  pair_up(workspaces, [&](const ir::Workspace& workspace, Block& block) {
    const auto taken = resources.memory.extract(workspace.buffer);
    if (!taken) return;
    block = {taken.mapped().data, taken.mapped().bytes, workspace.zeroed};
    bytes_ += block.bytes;
  });
}

void Scratch::lend(std::span<const ir::Workspace> workspaces, Resources& resources, Stream stream) {
  pair_up(workspaces, [&](const ir::Workspace& workspace, Block& block) {
    Memory loan = unallocated(workspace.buffer, resources.environment);
    if (loan.bytes > block.bytes) grow(block, workspace, loan.bytes, stream);
    loan.data = std::shared_ptr<void>(std::shared_ptr<void>(), block.data.get());  // which owns nothing
    resources.memory[workspace.buffer] = std::move(loan);
  });
}

Scratch::Block Scratch::allocate(size_t needed, size_t wanted, Stream stream) {
  try {
    if (wanted > needed) return {device_.allocate(wanted, stream, false), wanted};
  } catch (const ir::UserError& error) {
    if (error.kind != ir::ErrorKind::OutOfMemory) throw;
  }
  return {device_.allocate(needed, stream, false), needed};
}

void Scratch::grow(Block& block, const ir::Workspace& workspace, size_t needed, Stream stream) {
  // The graph would record the clearing, and perhaps the host's allocation, in place of doing them.
  if (device_.is_capturing(stream)) {
    throw ir::UserError(ir::ErrorKind::Argument, workspace.buffer->span,
                        "the plan's workspaces must grow for this run, which they cannot while its stream is "
                        "being captured; run it once at these sizes first");
  }
  // Doubling keeps the outgrown blocks smaller, all together, than the one in use.
  Block larger = allocate(needed, 2 * block.bytes, stream);
  larger.zeroed = workspace.zeroed;
  if (larger.zeroed) device_.zero(larger.data.get(), larger.bytes, stream);
  const ForkGuard guard;
  if (block.data) outgrown_.push_back(block);
  bytes_ += larger.bytes;
  block = std::move(larger);
  ++growths_;
}

void Scratch::note_run(Stream stream) {
  latest_stream_ = stream;
  if (bytes_ == 0 || !device_.is_capturing(stream)) return;
  for (std::vector<Block>* blocks : {&zeroed_, &plain_}) {
    for (Block& block : *blocks) block.is_captured = true;
  }
}

void Scratch::release_outgrown(Stream stream) {
  while (stream == latest_stream_) {
    const auto unused = std::ranges::find(outgrown_, false, &Block::is_captured);
    if (unused == outgrown_.end()) return;
    // It is dropped after the guard, since that may call the host's allocator.
    std::shared_ptr<void> released;
    const ForkGuard guard;
    released.swap(unused->data);
    bytes_ -= unused->bytes;
    outgrown_.erase(unused);
  }
}

void Scratch::clear(Stream stream) {
  for (const Block& block : zeroed_) device_.zero(block.data.get(), block.bytes, stream);
  // A graph that faulted may have left values other than zero in an outgrown block.
  for (const Block& block : outgrown_) {
    if (block.zeroed) device_.zero(block.data.get(), block.bytes, stream);
  }
}

}  // namespace sparloom::runtime
