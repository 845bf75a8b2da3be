// Which threads and blocks can touch one cell through two accesses to a buffer.
#pragma once

#include "passes/barriers/outline.h"

namespace sparloom::passes::barriers {

// When the second access runs, counted from the first.
struct Timing {
  int same_depth = 0;  // they are in the same iteration of this many enclosing loops
  int distance = 0;    // in iterations of the next loop: 0 if there is none, 1, or 2 for two or more
  int64_t most_trips = 0;
};

struct Conflict {
  int width = 1;  // of the two threads furthest apart; 1 if no two conflict
  int first = 0, second = 0;
};

// Errs towards conflict. Two threads whose width is at most `excluded` do not count.
// Any width over a warp's is given as the block's.
Conflict widest_conflict(const Access& first, const Access& second, const Timing& timing, int excluded = 1);

// Whether any two threads may touch one cell, or one thread twice. Errs towards yes.
bool may_meet(const Access& first, const Access& second, const Timing& timing);

// Whether two different blocks may touch one cell. Errs towards yes.
bool blocks_may_conflict(const Outline& outline, const Access& first, const Access& second);

// Two threads that touch one cell whenever either access runs. Errs towards none.
// The accesses are in the same iteration, and in one block unless `different_blocks`.
std::optional<Conflict> certain_conflict(const Access& first, const Guard& first_guard, const Access& second,
                                         const Guard& second_guard, bool different_blocks);

}  // namespace sparloom::passes::barriers
