#include "runtime/cuda/recycler.h"

#include <algorithm>

#include "ir/diagnostics.h"
#include "runtime/process/fork.h"

namespace sparloom::runtime::cuda {
namespace {

constexpr size_t kMostSpareBytes = size_t{256} << 20;
constexpr size_t kMostSpareBlocks = 64;

}  // namespace

std::shared_ptr<void> Recycler::allocate(size_t bytes) {
  std::list<Block> block = take(bytes);
  if (block.empty()) block.push_back({allocate_anew(bytes), bytes});
  void* const memory = block.front().memory.get();
  return {memory, [owner = weak_from_this(), block = std::move(block)](void*) mutable {
            if (const std::shared_ptr<Recycler> recycler = owner.lock()) recycler->keep(block);
            block.clear();
          }};
}

std::list<Recycler::Block> Recycler::take(size_t bytes) {
  std::list<Block> taken;
  uint64_t drops = 0;
  {
    const ForkSafeLock lock(mutex_);
    const auto found = std::ranges::find_if(
        spare_, [&](const Block& block) { return block.bytes >= bytes && block.bytes - bytes <= bytes / 8; });
    if (found == spare_.end()) return taken;
    spare_bytes_ -= found->bytes;
    taken.splice(taken.end(), spare_, found);
    drops = drops_;
  }
  if (taken.front().drop > awaited_drops_) {
    require(Current(*context_)->synchronize_context(), "finish earlier work");
    awaited_drops_ = drops;
  }
  return taken;
}

// Leaves in `block` what is to be freed.
void Recycler::keep(std::list<Block>& block) {
  if (block.front().bytes > kMostSpareBytes) return;
  const ForkSafeLock lock(mutex_);
  block.front().drop = ++drops_;
  spare_bytes_ += block.front().bytes;
  spare_.splice(spare_.end(), block);
  while (spare_bytes_ > kMostSpareBytes || spare_.size() > kMostSpareBlocks) {
    spare_bytes_ -= spare_.front().bytes;
    block.splice(block.end(), spare_, spare_.begin());
  }
}

std::shared_ptr<void> Recycler::allocate_anew(size_t bytes) {
  try {
    return context_->allocate(bytes);
  } catch (const ir::UserError&) {
    std::list<Block> freed;
    const ForkSafeLock lock(mutex_);
    if (spare_.empty()) throw;
    freed.swap(spare_);
    spare_bytes_ = 0;
  }
  return context_->allocate(bytes);
}

}  // namespace sparloom::runtime::cuda
