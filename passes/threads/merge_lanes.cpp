#include "passes/threads/merge_lanes.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/reducers.h"
#include "ir/traverse.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// Gives lane n of each warp the state of warp n, among the `warps` warps of its row.
LaneMerge exchange_warps(const Accumulator& accumulator, const Launch& launch, int warps,
                         const MergeSlot& slot, const Span& span) {
  const int64_t cells = launch.threads() / kWarpWidth;
  const Expr id = linear_thread_id(launch);
  const Expr lane = ref(launch.thread_vars[0]);
  const Expr first_warp = launch.threads() == launch.block[0] ? integer(0) : id / launch.block[0] * warps;
  std::vector<Stmt> allocations, writes, reads;
  for (const Buffer& cell : accumulator.state) {
    const Buffer partial =
        make_buffer("warp_" + cell->name, cell->type, Space::Shared, {integer(slot.count * cells)});
    allocations.push_back(allocate(partial));
    writes.push_back(make_stmt(
        Store{
            partial, {slot.index * cells + id / kWarpWidth}, load(cell), StoreOp::Assign, Sharing::Disjoint},
        span));
    reads.push_back(
        store(cell, {}, load(partial, {slot.index * cells + first_warp + lane % warps}, span), span));
  }
  const Stmt publish = branch(equal(lane % kWarpWidth, integer(0)), sequence(writes), {}, span);
  return {sequence({sequence(allocations), publish}), sequence(reads)};
}

// Has the rows of each warp merge the states that the `warps` warps of its plane hold for their column. Each
// row takes as many of them as there are for each.
LaneMerge take_from_warps(const Accumulator& accumulator, const Launch& launch, int warps,
                          const MergeSlot& slot, const Span& span) {
  const int64_t columns = launch.block[0];
  const int64_t rows_in_a_warp = launch.block[1] / warps;
  const auto index_on = [&](int axis) {
    return launch.thread_vars[axis] ? ref(launch.thread_vars[axis]) : integer(0);
  };
  const auto place = [&](const Expr& warp) {
    return ((slot.index * launch.block[2] + index_on(2)) * warps + warp) * columns + index_on(0);
  };
  constexpr int64_t kMostUnrolled = 8;
  const int64_t takers = std::min<int64_t>(rows_in_a_warp, warps);
  const Var turn = make_var("turn");
  std::vector<Stmt> allocations, writes, reads;
  std::vector<Expr> theirs;
  for (const Buffer& cell : accumulator.state) {
    const Buffer partial = make_buffer("warp_" + cell->name, cell->type, Space::Shared,
                                       {integer(slot.count * launch.block[2] * warps * columns)});
    allocations.push_back(allocate(partial));
    writes.push_back(make_stmt(
        Store{partial, {place(index_on(1) / rows_in_a_warp)}, load(cell), StoreOp::Assign, Sharing::Disjoint},
        span));
    const Var other = make_var("other_" + cell->name, cell->type);
    reads.push_back(
        let(other, load(partial, {place(ref(turn) * takers + index_on(1) % takers)}, span), span));
    theirs.push_back(ref(other));
  }
  const Stmt publish =
      sequence({sequence(allocations),
                branch(equal(index_on(1) % rows_in_a_warp, integer(0)), sequence(writes), {}, span)});
  if (takers == warps) {
    for (size_t cell = 0; cell < theirs.size(); ++cell)
      reads.push_back(store(accumulator.state[cell], {}, theirs[cell], span));
    return {publish, substitute(sequence(reads), {{turn, integer(0)}})};
  }
  reads.push_back(merge_into(accumulator, theirs));
  return {sequence({publish, reset(accumulator)}),
          loop(turn, range(integer(0), integer(warps / takers)),
               warps / takers <= kMostUnrolled ? LoopKind::Unroll : LoopKind::Serial, sequence(reads), span)};
}

LaneMerge between(const Stmt& before, const LaneMerge& exchange, const Stmt& after) {
  return {sequence({before, exchange.publish}), sequence({exchange.collect, after})};
}

}  // namespace

Expr linear_thread_id(const Launch& launch) {
  Expr id = integer(0);
  for (int axis = 2; axis >= 0; --axis) {
    if (launch.thread_vars[axis]) id = id * launch.block[axis] + ref(launch.thread_vars[axis]);
  }
  return id;
}

LaneMerge merge_lanes(const Accumulator& accumulator, const Launch& launch, const MergeSlot& slot,
                      const Span& span) {
  const int width = std::min(launch.block[0], kWarpWidth);
  const Stmt within_warps = merge_by_shuffles(accumulator, width, width, span);
  const int warps = launch.block[0] / kWarpWidth;
  if (warps <= 1) return {within_warps};
  return between(within_warps, exchange_warps(accumulator, launch, warps, slot, span),
                 merge_by_shuffles(accumulator, warps, width, span));
}

LaneMerge merge_lanes_along_y(const Accumulator& accumulator, const Launch& launch, const MergeSlot& slot,
                              bool may_shuffle, const Span& span) {
  const int columns = launch.block[0];
  const int rows_in_a_warp = may_shuffle ? std::clamp(kWarpWidth / columns, 1, launch.block[1]) : 1;
  const int warps = launch.block[1] / rows_in_a_warp;
  const auto merge_rows = [&](int rows) {
    return merge_by_shuffles(accumulator, rows, rows_in_a_warp * columns, span, /*stride=*/columns);
  };
  if (warps <= 1) return {merge_rows(rows_in_a_warp)};
  return between(merge_rows(rows_in_a_warp), take_from_warps(accumulator, launch, warps, slot, span),
                 merge_rows(std::min(rows_in_a_warp, warps)));
}

}  // namespace sparloom::passes
