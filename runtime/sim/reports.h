// The wording of what the interpreters find.
#pragma once

#include "runtime/sim/sim.h"

namespace sparloom::sim {

// Both numbers are linear, with x fastest.
struct ThreadId {
  int64_t block = 0;
  int thread = 0;
};

// One thread at one place in the source.
struct Witness {
  ThreadId who;
  ir::Span span;
  std::string_view verb;  // such as "reads"
};

class Reporter {
 public:
  Reporter(const std::array<int64_t, 3>& grid, const std::array<int, 3>& block)
      : grid_(grid), block_{block[0], block[1], block[2]} {}

  std::array<int64_t, 3> block_position(int64_t block) const;
  std::array<int64_t, 3> thread_position(int thread) const;

  ir::UserError race(const ir::Buffer& buffer, int64_t offset, const Witness& earlier,
                     const Witness& later) const;
  ir::UserError out_of_bounds(const ir::Buffer& buffer, int64_t offset, const ir::Interval& bounds,
                              const Witness& access) const;
  ir::UserError unwritten(const ir::Buffer& buffer, int64_t offset, const Witness& read) const;
  ir::UserError unawaited(const ir::Buffer& buffer, int64_t offset, const Witness& access) const;
  // `what` is "barrier", "shuffle" or "vote", and `absent.verb` says what that thread does instead.
  ir::UserError divergent(std::string_view what, int width, const Witness& waiting,
                          const Witness& absent) const;
  static ir::UserError endless(const ir::Span& loop);

 private:
  std::string name_of(const ThreadId& who) const;

  std::array<int64_t, 3> grid_, block_;
};

// How many iterations of While loops the threads of one block may run between them.
constexpr int64_t kMostWhileIterations = int64_t{1} << 26;

}  // namespace sparloom::sim
