#include "passes/schedule/rewrites.h"

#include <algorithm>

#include "ir/build.h"
#include "passes/analysis/loops.h"

namespace sparloom::passes {
using namespace ir;

void refuse(const std::string& why) { throw Refusal(why); }

void require_cpu(const Draft& draft) {
  if (draft.on_gpu()) refuse("it is for the CPU");
  if (draft.hand_bound) refuse("the kernel's own bound loops stay as they are written");
}

bool holds_shared_memory(const Stmt& root) {
  return std::ranges::any_of(allocated_in(root),
                             [](const Buffer& buffer) { return buffer->space == Space::Shared; });
}

std::vector<Buffer> state_cells(const For& fold) {
  std::vector<Buffer> cells;
  for (const Accumulator& accumulator : fold.accumulators)
    cells.insert(cells.end(), accumulator.state.begin(), accumulator.state.end());
  return cells;
}

Range positions_of(const Level& level, const Expr& line) {
  return range(wide_load(level->offsets, {line}), wide_load(level->offsets, {line + 1}));
}

}  // namespace sparloom::passes
