#include "passes/graph/shared_updates.h"

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"

namespace sparloom::passes {

using namespace ir;

std::set<Buffer> write_only_in(const Stmt& loop, bool may_assign) {
  std::map<Buffer, std::set<StoreOp>> ops;
  visit_stmts(loop, [&](const Stmt& stmt) {
    if (const auto* node = stmt.as<Store>()) ops[node->buffer].insert(node->op);
    if (const auto* fetch = stmt.as<FetchAdd>()) ops[fetch->counter].insert(StoreOp::Add);
  });
  for (const Access& access : accesses_of(loop)) {
    if (!access.writes) ops.erase(access.buffer);
  }
  std::set<Buffer> found;
  for (const auto& [buffer, used] : ops) {
    if (buffer->space == Space::Global && used.size() == 1 && (may_assign || !used.contains(StoreOp::Assign)))
      found.insert(buffer);
  }
  return found;
}

Stmt freed_by_sharing(const Stmt& loop, const std::set<Buffer>& shared, const Ranges& ranges) {
  const Stmt reads_alone = rewrite_stmts(loop, [&](const Stmt& stmt) {
    const auto* node = stmt.as<Store>();
    const auto* fetch = stmt.as<FetchAdd>();
    if (!(node != nullptr && shared.contains(node->buffer)) &&
        !(fetch != nullptr && shared.contains(fetch->counter)))
      return stmt;
    std::vector<Stmt> reads;
    for_each_child(
        stmt, [&](const Expr& part) { reads.push_back(let(make_var("part", part->type), part)); },
        [](const Stmt&) {});
    // The fetched value differs from one iteration to the next.
    if (fetch != nullptr) reads.push_back(store(fetch->target, fetch->target_indices, fetch->amount));
    return sequence(reads);
  });
  if (shared.empty() || !has_independent_iterations(*reads_alone.as<For>(), ranges)) return {};
  For freed = *loop.as<For>();
  freed.kind = LoopKind::Free;
  freed.body = rewrite_stmts(freed.body, [&](const Stmt& stmt) {
    if (stmt.as<Store>() == nullptr || !shared.contains(stmt.as<Store>()->buffer)) return stmt;
    Store node = *stmt.as<Store>();
    node.sharing = node.op == StoreOp::Assign ? Sharing::Contested : Sharing::Atomic;
    return make_stmt(std::move(node), stmt->span);
  });
  return make_stmt(std::move(freed), loop->span);
}

}  // namespace sparloom::passes
