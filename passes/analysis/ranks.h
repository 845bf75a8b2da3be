// A walk has no random access, so threads that share a line ask for their entries by rank:
//
//   local countdown = rank
//   for j in A[i, :] {
//     if countdown == 0 { ... }
//     countdown = countdown - 1
//   }
//
// That is what it means to every pass. `lower_formats` goes straight to the entry.
#pragma once

#include "ir/nodes.h"

namespace sparloom::passes {

// Runs the body for the entry that has `rank` others before it in its line, if there is one.
ir::Stmt at_rank(const ir::Var& var, const ir::Walk& walk, const ir::Expr& rank, const ir::Stmt& body,
                 const ir::Span& span);

struct RankedEntry {
  ir::Buffer countdown;
  ir::Stmt body;
};
// Only for a loop that `at_rank` made, after which nothing reads the countdown.
std::optional<RankedEntry> as_ranked_entry(const ir::For& loop);

// For a loop over the line's positions, around the entry's body.
ir::Stmt without_loop(const ir::For& loop, const ir::Buffer& countdown, const ir::Span& span);

}  // namespace sparloom::passes
