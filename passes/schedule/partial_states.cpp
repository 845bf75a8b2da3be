#include "passes/schedule/partial_states.h"

#include <algorithm>
#include <utility>

#include "ir/reducers.h"
#include "ir/traverse.h"
#include "passes/graph/steps.h"
#include "passes/schedule/rewrites.h"

namespace sparloom::passes {
namespace {

using namespace ir;

std::vector<Expr> after(const Expr& first, std::vector<Expr> rest) {
  rest.insert(rest.begin(), first);
  return rest;
}

// What is read back differs for each point, as far as the compiler knows. Were it read into the reduction's
// cells, one that neighbouring points have in common, such as a count, would be computed for each of them.
Stmt with_cells_of_its_own(const Stmt& merge, const For& fold) {
  std::map<Buffer, Buffer> own;
  std::vector<Stmt> steps;
  for (const Buffer& cell : state_cells(fold)) {
    own[cell] = make_buffer("merged_" + cell->name, cell->type, Space::Local);
    steps.push_back(allocate(own[cell]));
  }
  steps.push_back(replace_buffers(merge, own));
  return sequence(steps);
}

}  // namespace

PartialStates::PartialStates(const For& fold, const Cut& cut, PointsAround points, Merger merger,
                             Draft& draft)
    : fold_(fold), cut_(cut), points_(std::move(points)) {
  for (const Buffer& cell : state_cells(fold)) {
    workspaces_[cell] = add_workspace(draft.setup, {.name = "partial_" + cell->name,
                                                    .type = cell->type,
                                                    .shape = after(cut.slots, points_.extents),
                                                    .coherent = merger == Merger::LastToArrive});
  }
}

Stmt PartialStates::publish() const {
  std::vector<Stmt> stores;
  for (const Buffer& cell : state_cells(fold_))
    stores.push_back(own_store(workspaces_.at(cell), after(cut_.slot, points_.indices), load(cell)));
  return sequence(stores);
}

Stmt PartialStates::merge(int64_t batch) const {
  const Var sibling = make_var("sibling");
  const std::vector<Expr> place = after(cut_.sibling_slot(ref(sibling)), points_.indices);
  std::vector<Stmt> restart;
  std::vector<Stmt> steps;
  for (const Accumulator& accumulator : fold_.accumulators) {
    std::vector<Expr> theirs;
    for (const Buffer& cell : accumulator.state) {
      const Var part = make_var("part", cell->type);
      steps.push_back(let(part, load(workspaces_.at(cell), place)));
      theirs.push_back(ref(part));
    }
    restart.push_back(reset(accumulator));
    steps.push_back(merge_into(accumulator, theirs));
  }
  const Stmt merging = make_stmt(
      For{sibling, range(integer(0), cut_.siblings), LoopKind::Serial, sequence(steps), fold_.accumulators});
  return sequence({sequence(restart), batch > 1 ? split(merging, batch, make_var("sibling_batch"),
                                                        make_var("sibling_next"), LoopKind::Unroll)
                                                : merging});
}

Stmt PartialStates::arrive(const Stmt& finish, Draft& draft) const {
  constexpr int64_t kLoadsInFlight = 8;
  // With no other axis, a state is one number and the thread has registers to spare.
  const int64_t batch =
      std::max<int64_t>(kLoadsInFlight * (points_.extents.empty() ? 2 : 1) / std::ssize(workspaces_), 2);
  const Buffer arrived = add_workspace(draft.setup,
                                       {.name = "arrived",
                                        .type = Type::I32,
                                        .shape = after(cut_.counters, points_.extents),
                                        .coherent = true},
                                       /*zeroed=*/true);
  Stmt last = sequence({merge(draft.on_gpu() ? batch : 1), fresh_copy(finish)});
  if (workspaces_.size() > 1) last = with_cells_of_its_own(last, fold_);
  return make_stmt(Arrive{arrived, after(cut_.counter, points_.indices), cut_.siblings, last});
}

}  // namespace sparloom::passes
