#pragma once

#include <array>
#include <cstdint>
#include <map>

#include "ir/nodes.h"

namespace sparloom::ir {

struct LaunchBuffer {
  Buffer buffer;
  bool written = false;
  bool streamed = false;  // each element is touched once, so it should not displace others from the cache
};

// What the barrier pass did at one place, for `explain`.
struct BarrierDecision {
  enum class Outcome : uint8_t { Placed, Kept, Narrowed, Dropped };

  Outcome outcome = Outcome::Placed;
  int width = 0;
  std::string buffer;
  Span source, sink;
  std::string reason;
};

// One CUDA kernel or CPU function. `body` is what one thread runs.
//
// In a finished launch, buffers are dense, and whatever a buffer's rank, each access has one index: the
// element offset, which may be negative in a strided argument. Loops run over ranges, have no accumulators,
// and run in order, or on the CPU may be Vector, which do not nest. There is no Reduce.
// On the CPU grid[0] and block_vars[0] count tasks; with a block_vars[1], the body does all the tasks up to
// that one at once. A Shared buffer is the worker's scratch, and there is no Barrier, Shuffle, Vote, Copy or
// tile.
struct Launch {
  std::string name;
  std::vector<std::string> heading;  // the user's statements, for a comment
  std::array<Expr, 3> grid;          // the host evaluates these; nothing runs if one is not positive
  std::array<int, 3> block = {1, 1, 1};
  std::array<Var, 3> block_vars;  // I64 or I32; null where the extent is 1
  std::array<Var, 3> thread_vars;
  bool has_threads = false;     // false on a CPU, once thread loops stand in for them
  bool needs_barriers = false;  // even under `manual`: a schedule made its threads, so nobody could write any
  int resident_blocks = 0;      // if not 0, registers need leave room for only so many on a multiprocessor
  Stmt body;
  std::vector<LaunchBuffer> buffers;  // the arguments, in order: global buffers, then scalars
  std::vector<Var> scalars;
  std::vector<BarrierDecision> barriers;
  std::vector<Note> remarks;  // for `explain`; what every user must hear is in Module::warnings
  Span span;

  int threads() const { return block[0] * block[1] * block[2]; }
};

constexpr std::array<int64_t, 3> kLargestGrid = {INT32_MAX, 65535, 65535};  // on a GPU, in blocks

// Fills in `buffers` and `scalars` from the body.
void collect_arguments(Launch& launch);

// A running kernel reports a fault by a number. Checks with the same message and span share one.
struct CheckSites {
  std::vector<Expr> checks;  // one for each number
  std::map<const ExprNode*, int> numbers;
};
CheckSites check_sites(const Launch& launch);

constexpr int64_t kSharedAlignment = 16;  // in bytes, of each buffer in a GPU's shared memory

// The size of all Shared buffers, each at its own alignment and rounded up to `alignment`.
int64_t shared_bytes(const Launch& launch, int64_t alignment);

}  // namespace sparloom::ir
