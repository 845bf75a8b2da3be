#include "passes/threads/thread_loops.h"

#include <algorithm>
#include <utility>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/threads/merge_lanes.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// With fewer lanes, filling the vectors matters more than keeping thread.y scalar.
constexpr int kFewestRowLanes = 4;

int widest_warp_operation(const Stmt& body) {
  int widest = 1;
  const auto note = [&](const auto* node) {
    if (node && node->width <= kWarpWidth) widest = std::max(widest, node->width);
  };
  visit_stmts(body, [&](const Stmt& stmt) { note(stmt.as<Barrier>()); });
  visit_exprs(body, [&](const Expr& expr) {
    note(expr.as<Shuffle>());
    note(expr.as<Vote>());
  });
  return widest;
}

int lanes_within_row(const Launch& launch) {
  if (launch.block[0] == launch.threads()) return 0;
  const int group = widest_warp_operation(launch.body);
  for (int lanes = kWarpWidth; lanes >= kFewestRowLanes; lanes -= group) {
    if (launch.block[0] % lanes == 0) return lanes;
  }
  return 0;
}

Stmt count(const Var& var, int64_t extent, LoopKind kind, const Stmt& body) {
  if (extent == 1) return sequence({let(var, integer(0)), body});
  return loop(var, range(integer(0), integer(extent)), kind, body);
}

// Runs `body` with `id` counting up to `extent`, in groups of `lanes`.
Stmt in_groups(const Var& id, int extent, int lanes, const Stmt& body) {
  if (extent <= lanes) return count(id, extent, LoopKind::Vector, body);
  const Var group = make_var(id->name + "_group");
  const Var lane = make_var(id->name + "_lane");
  const Expr exists = extent % lanes == 0 ? boolean(true) : less(ref(id), integer(extent));
  const Stmt one = sequence({let(id, ref(group) * lanes + ref(lane)), branch(exists, body)});
  return count(group, (extent + lanes - 1) / lanes, LoopKind::Serial,
               count(lane, lanes, LoopKind::Vector, one));
}

}  // namespace

ThreadLoops::ThreadLoops(const Launch& launch)
    : launch_(launch), thread_(make_var("thread")), row_lanes_(lanes_within_row(launch)) {}

Stmt ThreadLoops::around(const Stmt& body) const {
  return fresh_copy(row_lanes_ > 0 ? along_rows(body) : along_ids(body));
}

Stmt ThreadLoops::along_rows(Stmt body) const {
  body = sequence({let(thread_, linear_thread_id(launch_)), body});
  body = in_groups(launch_.thread_vars[0], launch_.block[0], row_lanes_, body);
  for (size_t axis = 1; axis < 3; ++axis) {
    if (const Var& var = launch_.thread_vars[axis])
      body = count(var, launch_.block[axis], LoopKind::Serial, body);
  }
  return body;
}

Stmt ThreadLoops::along_ids(Stmt body) const {
  int stride = 1;
  for (size_t axis = 0; axis < 3; ++axis) {
    const Expr rest = ref(thread_) / stride;
    stride *= launch_.block[axis];
    const Expr index = stride == launch_.threads() ? rest : rest % launch_.block[axis];
    if (const Var& var = launch_.thread_vars[axis]) body = sequence({let(var, index), body});
  }
  return in_groups(thread_, launch_.threads(), kWarpWidth, body);
}

Stmt ThreadLoops::without_warp_operations(const Stmt& body) const {
  std::vector<Stmt> allocations, offers;
  const auto rewrite = [&](const Expr& expr) {
    // A lane that has left a loop has nothing to do there but wait for the others.
    if (const auto* vote = expr.as<Vote>(); vote && vote->width <= kWarpWidth) return vote->condition;
    const auto* shuffle = expr.as<Shuffle>();
    if (!shuffle) return expr;
    const Buffer offered = make_buffer("offered", expr->type, Space::Shared, {integer(launch_.threads())});
    allocations.push_back(allocate(offered));
    offers.push_back(store(offered, {ref(thread_)}, shuffle->value));
    return load(offered, {binary(BinaryOp::BitXor, ref(thread_), integer(shuffle->distance))});
  };
  const Stmt rest = rewrite_stmts(body, [&](const Stmt& stmt) {
    if (const auto* barrier = stmt.as<Barrier>()) return barrier->width <= kWarpWidth ? sequence({}) : stmt;
    const Stmt own = map_children(
        stmt, [&](const Expr& expr) { return rewrite_exprs(expr, rewrite); },
        [](const Stmt& child) { return child; });
    if (const auto* inner = own.as<For>(); inner && inner->kind == LoopKind::Vector) {
      return loop(inner->var, inner->domain, LoopKind::Serial, inner->body, stmt->span);
    }
    offers.push_back(own);
    return sequence(std::exchange(offers, {}));
  });
  return sequence({sequence(allocations), rest});
}

}  // namespace sparloom::passes
