// The ways to cut a reduction into pieces of at most `limit` terms.
#pragma once

#include <functional>

#include "ir/build.h"
#include "passes/schedule/draft.h"

namespace sparloom::passes {

// Where the pieces come from, as expressions at the reduction.
struct Cut {
  ir::Expr count;
  ir::Stmt at_piece;  // defines the line's variable
  ir::Stmt at_reduction;
  ir::Expr active = ir::boolean(true);
  ir::Expr begin, end;
  ir::Expr is_partial;
  ir::Expr slot, slots;
  ir::Stmt at_merge;
  ir::Expr counter, counters;
  // If not null, it holds in one piece of each line that is cut, whose number is below `counters`.
  ir::Expr speaks_for_line;
  ir::Expr siblings;  // the number of pieces of this line
  double likely_siblings = 1;
  std::function<ir::Expr(const ir::Expr&)> sibling_slot;
};

// For a range that the host knows.
Cut cut_evenly(const ir::Range& bounds, int64_t limit, const ir::Var& piece);

// For any range: `count` pieces of equal length, or fewer if they would be short.
Cut cut_in_parts(const ir::Range& bounds, int64_t count, const ir::Var& piece);

// With so many lines, a table of their pieces takes the host longer than dozens of runs on a GPU.
constexpr int64_t kManyLines = 1 << 20;

// Has the plan list the pieces of a level's lines, and gives the request with its tables and counts.
ir::CutLines list_pieces(ir::CutLines request, const ir::Level& level, Draft& draft);
// Completes a cut whose `slot` comes from that list.
Cut with_listed_siblings(Cut cut, const ir::CutLines& list, const ir::Range& walk);

// For the lines of a level that a plan has inspected: it lists the pieces.
Cut cut_by_plan(const ir::Range& walk, int64_t limit, int64_t window, const ir::Var& piece, Draft& draft);

// For other lines. A long line is cut at the multiples of the limit. There is one piece for each such
// multiple, which searches for its line and has nothing to do if that is short, and one for the start of each
// line. A chunk between two multiples meets at most two long lines, so it has two slots.
Cut cut_by_search(const ir::Range& bounds, int64_t limit, const ir::Var& piece);

}  // namespace sparloom::passes
