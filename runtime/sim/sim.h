// Two interpreters of finished GPU launches. They share nothing with the analyses that they check.
#pragma once

#include <span>

#include "ir/launch.h"

namespace sparloom::sim {

// One call of a launch, on host memory.
struct Invocation {
  std::array<int64_t, 3> grid = {1, 1, 1};
  // The addresses of Launch::buffers, then Launch::scalars, each with its own type's bits in the low bytes.
  std::span<const uint64_t> arguments;
  // For each buffer, the element offsets that it may be accessed at.
  std::span<const ir::Interval> bounds;
};

// Defines what a launch means: the threads of a block run each statement together, loads before stores.
// Barriers do nothing here, and a cell that nothing wrote reads as zero.
void run_in_lockstep(const ir::Launch& launch, const Invocation& invocation);

struct Bytecode;

// Runs a launch thread by thread, as a GPU may. Any number of threads may use it at once.
class Simulator {
 public:
  explicit Simulator(const ir::Launch& launch);

  // Runs blocks and threads in forward, reverse and seeded random order, and keeps the last one's effects.
  // Throws a UserError for a race, a divergent barrier, shuffle or vote, an access out of bounds, a read of
  // a cell that nothing wrote, a loop that does not end or a failed Check. Throws an InternalError if the
  // launch breaks a promise of the compiler's: a misaligned Copy, or overflow where none may happen.
  void run(const Invocation& invocation, uint64_t seed = 1) const;

 private:
  std::shared_ptr<const Bytecode> bytecode_;
};

}  // namespace sparloom::sim
