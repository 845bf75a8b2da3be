// Which accesses happen before which, and what a cell must remember to find every race on it.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "ir/nodes.h"

namespace sparloom::sim {

struct Access {
  int64_t block = -1;  // none, if negative
  int64_t time = 0;
  int32_t instruction = 0;
  int16_t thread = 0;
  ir::StoreOp op = ir::StoreOp::Assign;  // of an atomic update

  explicit operator bool() const { return block >= 0; }
};

// Groups of 1, 2, ... 32 threads, then the block.
constexpr int kGroupLevels = 7;
int level_of_width(int width);

// The vector clocks of the running block's threads. Groups nest, and a barrier takes all of its group, so a
// thread's clock for every other thread follows from when each group around it last met. Beyond that it
// knows only the clocks that it acquired through an Arrive.
class Clocks {
 public:
  // A thread's clock as it arrived: by level, the time before which the accesses of its group are ordered.
  struct Release {
    int64_t block = 0;
    int thread = 0;
    std::array<int64_t, kGroupLevels> known = {};

    auto operator<=>(const Release&) const = default;
  };
  using Releases = std::vector<Release>;

  explicit Clocks(int threads);

  void begin_block(int64_t block);
  Access now(int thread, int32_t instruction) const {
    return {block_, time_, instruction, static_cast<int16_t>(thread)};
  }
  // Whether `earlier` happens before what `thread` does next.
  bool orders(const Access& earlier, int thread) const;

  // The threads from `first` to below `end` are a group of this level.
  void barrier(int level, int first, int end);
  void release(int thread, Releases& counter);
  void acquire(int thread, Releases releases);

 private:
  int64_t& last_meeting(int level, int thread);
  std::array<int64_t, kGroupLevels> clock_of(int thread) const;

  int64_t block_ = 0;
  int64_t time_ = 1;
  std::array<std::vector<int64_t>, kGroupLevels> meetings_;
  std::vector<std::shared_ptr<const Releases>> acquired_;  // by thread; sorted
  bool any_acquired_ = false;
};

enum class AccessKind : uint8_t { Read, Write, Atomic };

class CellHistory {
 public:
  // Adds an access by the running block. If it races, gives the other access instead.
  const Access* add(const Access& access, AccessKind kind, const Clocks& clocks);

 private:
  // Of accesses that do not order each other, the two whose threads are furthest apart are enough: a barrier
  // that orders both before a later access spans all the rest.
  using Concurrent = std::array<Access, 2>;
  static void keep(Concurrent& kept, const Access& access, const Clocks& clocks);

  Access write_;
  Concurrent reads_, atomics_;
};

}  // namespace sparloom::sim
