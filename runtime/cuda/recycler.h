// Keeps memory that has been dropped, since the driver takes longer to free and allocate it again than a
// small call takes to fill it. No stream orders it, so the caller may have used it on any.
#pragma once

#include <atomic>
#include <list>

#include "runtime/cuda/context.h"

namespace sparloom::runtime::cuda {

// Thread-safe.
class Recycler : public std::enable_shared_from_this<Recycler> {
 public:
  explicit Recycler(std::shared_ptr<Context> context) : context_(std::move(context)) {}

  // To use memory again it waits for the whole device, as freeing it would have.
  std::shared_ptr<void> allocate(size_t bytes);

 private:
  struct Block {
    std::shared_ptr<void> memory;
    size_t bytes = 0;
    uint64_t drop = 0;  // its number among all drops
  };

  // These move list nodes, so that dropping allocates nothing. Memory is freed with no lock held.
  std::list<Block> take(size_t bytes);
  void keep(std::list<Block>& block);
  std::shared_ptr<void> allocate_anew(size_t bytes);

  std::shared_ptr<Context> context_;
  std::mutex mutex_;
  std::list<Block> spare_;  // the oldest first
  size_t spare_bytes_ = 0;
  uint64_t drops_ = 0;
  std::atomic<uint64_t> awaited_drops_ = 0;
};

}  // namespace sparloom::runtime::cuda
