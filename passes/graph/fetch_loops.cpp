// A loop that holds a `fetch_add` may run in any order. It runs in parallel if, beside that, its iterations
// meet only in updates, and in stores that a fetched value places or permits:
//
//   for i in 0..N {
//     if x[i] > 0 {
//       let slot = fetch_add(n[], 1)
//       kept[slot] = x[i]
//     }
//   }
#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/estimates.h"
#include "passes/analysis/loop_tree.h"
#include "passes/analysis/loops.h"
#include "passes/graph/graph.h"
#include "passes/graph/shared_updates.h"
#include "passes/graph/steps.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// Finds the tensors with an assignment whose place and conditions owe nothing to a fetched value. Which of
// several such assignments wins would differ from tensor to tensor, as it can in no order of the iterations.
class UnclaimedStores {
 public:
  explicit UnclaimedStores(const Stmt& root) { visit(root, false); }

  std::set<Buffer> buffers;

 private:
  bool is_fetched(const Expr& expr) const { return uses_any(expr, vars_) || loads_any(expr, cells_); }

  void visit(const Stmt& stmt, bool is_permitted) {
    bool uses_fetched = false;
    for_each_child(
        stmt, [&](const Expr& expr) { uses_fetched = uses_fetched || is_fetched(expr); }, [](const Stmt&) {});
    if (const auto* fetch = stmt.as<FetchAdd>()) cells_.insert(fetch->target);
    if (const auto* binding = stmt.as<Let>(); binding != nullptr && uses_fetched) vars_.insert(binding->var);
    if (const auto* node = stmt.as<Store>()) {
      if (node->buffer->space == Space::Local && uses_fetched) cells_.insert(node->buffer);
      if (node->op == StoreOp::Assign && !is_permitted &&
          std::ranges::none_of(node->indices, [&](const Expr& index) { return is_fetched(index); }))
        buffers.insert(node->buffer);
    }
    for_each_child(
        stmt, [](const Expr&) {}, [&](const Stmt& child) { visit(child, is_permitted || uses_fetched); });
  }

  std::set<Var> vars_;
  std::set<Buffer> cells_;
};

// The tensors whose accesses in the loop may come in any order.
std::set<Buffer> unordered_in(const Stmt& loop) {
  std::set<Buffer> found = write_only_in(loop, /*may_assign=*/true);
  for (const Buffer& buffer : UnclaimedStores(loop).buffers) found.erase(buffer);
  std::set<Buffer> counters;
  visit_stmts(loop, [&](const Stmt& stmt) {
    if (const auto* fetch = stmt.as<FetchAdd>()) counters.insert(fetch->counter);
  });
  if (std::ranges::none_of(counters, [&](const Buffer& counter) { return found.contains(counter); }))
    return {};
  std::erase_if(found, [&](const Buffer& buffer) {
    return !counters.contains(buffer) && stores_once_per_cell(loop, buffer);
  });
  return found;
}

double steps_in(const Expr& expr) {
  double steps = 0;
  for_each_child(expr, [&](const Expr& child) { steps += steps_in(child); });
  return expr.as<Reduce>() != nullptr ? (steps + 1) * estimated_trips(expr.as<Reduce>()->domain) : steps;
}

// The steps of the loops inside that hold no fetch.
double steps_between_fetches(const Stmt& stmt) {
  double steps = 0;
  for_each_child(
      stmt, [&](const Expr& expr) { steps += steps_in(expr); },
      [&](const Stmt& child) { steps += steps_between_fetches(child); });
  if (contains_stmt<FetchAdd>(stmt)) return steps;
  if (stmt.as<While>() != nullptr) return (steps + 1) * kTypicalLength;
  return stmt.as<For>() != nullptr ? (steps + 1) * estimated_trips(stmt.as<For>()->domain) : steps;
}

// A fetch that no other thread can meet, as a load and an update.
Stmt with_plain_fetches(const Stmt& stmt, const Ranges& ranges, bool may_meet) {
  if (const auto* outer = stmt.as<For>(); outer != nullptr && !may_meet && contains_stmt<FetchAdd>(stmt)) {
    may_meet = !runs_in_order(outer->kind) && !has_independent_iterations(*outer, ranges);
  }
  const auto* fetch = stmt.as<FetchAdd>();
  if (fetch == nullptr) {
    return map_children(
        stmt, [](const Expr& expr) { return expr; },
        [&](const Stmt& child) { return with_plain_fetches(child, ranges, may_meet); });
  }
  if (may_meet && fetch->counter->space != Space::Local) return stmt;
  const Expr old = fresh_copy(load(fetch->counter, fetch->indices, stmt->span));
  return sequence(
      {store(fetch->target, fetch->target_indices, old, stmt->span),
       make_stmt(Store{fetch->counter, fetch->indices, fetch->amount, StoreOp::Add}, stmt->span)});
}

}  // namespace

Stmt free_fetch_loops(const Stmt& root, const Options& options) {
  // About what a core does while another core's cache gives up the counter.
  constexpr double kCpuStepsInAFetch = 64;
  if (options.deterministic || !contains_stmt<FetchAdd>(root) || has_bound_loops(root) ||
      (options.backend == Backend::Cpu && steps_between_fetches(root) < kCpuStepsInAFetch))
    return root;
  for (const Layer& layer : layers_of(root)) {
    if (layer.loop() == nullptr || layer.loop()->kind == LoopKind::Free) continue;
    const Stmt freed = layer.loop()->kind == LoopKind::Serial
                           ? freed_by_sharing(layer.last, unordered_in(layer.last), ranges_within(root))
                           : Stmt();
    return freed ? free_fetch_loops(replace_stmt(root, layer.last, freed), options) : root;
  }
  return root;
}

void place_fetches(Module& module, const Options& options) {
  for (Nest& nest : steps_of<Nest>(module.run)) {
    if (!contains_stmt<FetchAdd>(nest.body)) continue;
    const bool is_users = nest.origin == Nest::Origin::User;
    if (is_users) nest.body = free_fetch_loops(nest.body, options);
    nest.body =
        with_plain_fetches(nest.body, ranges_within(nest.body), !is_users || has_bound_loops(nest.body));
  }
}

}  // namespace sparloom::passes
