// Plain loops whose iterations meet only in updates, such as `for p in 0..P { rho[cell[p]] += q[p] }`.
#include <algorithm>
#include <ranges>
#include <utility>

#include "ir/build.h"
#include "ir/reducers.h"
#include "ir/traverse.h"
#include "passes/analysis/estimates.h"
#include "passes/analysis/loop_tree.h"
#include "passes/analysis/loops.h"
#include "passes/graph/evaluation.h"
#include "passes/graph/graph.h"
#include "passes/graph/shared_updates.h"
#include "passes/graph/steps.h"
#include "passes/sparse/scatter.h"
#include "passes/sparse/sparse.h"

namespace sparloom::passes {
namespace {

using namespace ir;

bool is_plain_loop(const For& outer) {
  return outer.kind == LoopKind::Serial || outer.kind == LoopKind::Free;
}

// Whether evaluating `expr` always runs a check that was written at `span`.
bool always_checks(const Expr& expr, const Span& span) {
  bool found =
      expr.as<Check>() != nullptr && expr->span.line == span.line && expr->span.column == span.column;
  for_each_certain_child(expr, [&](const Expr& child) { found = found || always_checks(child, span); });
  return found;
}

// A let raises its faults even if nothing uses it, so inlining it must not lose them.
bool keeps_checks_of_lets(const Stmt& written, const Store& update) {
  bool keeps = true;
  visit_stmts(written, [&](const Stmt& stmt) {
    if (stmt.as<Let>() == nullptr) return;
    visit_exprs(stmt, [&](const Expr& check) {
      const auto runs_it = [&](const Expr& part) { return always_checks(part, check->span); };
      keeps = keeps && (check.as<Check>() == nullptr || runs_it(update.value) ||
                        std::ranges::any_of(update.indices, runs_it));
    });
  });
  return keeps;
}

// Loops around one store that reads nothing of its target, as index notation would have given them.
std::optional<StoreNest> as_notation(const Stmt& written) {
  Stmt body = written;
  StoreNest nest;
  bool any_in_order = false;
  for (; body.as<For>() != nullptr && is_plain_loop(*body.as<For>());
       body = with_lets_inlined(nest.loops.back().body)) {
    nest.loops.push_back(*body.as<For>());
    any_in_order = any_in_order || nest.loops.back().kind == LoopKind::Serial;
    nest.loops.back().kind = LoopKind::Free;
  }
  if (!any_in_order || body.as<Store>() == nullptr) return std::nullopt;
  const Store update = as_update(*body.as<Store>());
  nest.store = make_stmt(update, body->span);
  const Stmt whole = nest.around(nest.store);
  const auto uses = std::ranges::count_if(
      accesses_of(whole), [&](const Access& access) { return access.buffer == update.buffer; });
  return uses == 1 && keeps_checks_of_lets(written, update) ? std::optional(nest) : std::nullopt;
}

// `y[j] += e` over the rows of a matrix is a reduction over each of its columns.
StoreNest by_crossing_lines(const StoreNest& nest) {
  Store update = nest.node();
  const auto is_entry = [&](const For& outer) { return std::holds_alternative<Walk>(outer.domain); };
  if (std::ranges::count_if(nest.loops, is_entry) != 1 || update.buffer->type == Type::Bool) return nest;
  const For& entries = *std::ranges::find_if(nest.loops, is_entry);
  const auto& walk = std::get<Walk>(entries.domain);
  const auto lines = std::ranges::find(nest.loops, as_var(walk.fixed), &For::var);
  if (lines == nest.loops.end() || !covers(lines->domain, walk.pattern->shape[walk.fixed_axis()]) ||
      !std::holds_alternative<Dense>(update.buffer->storage))
    return nest;
  StoreNest result = {{For{entries.var, range(integer(0), walk.pattern->shape[walk.axis]), LoopKind::Free}}};
  for (const For& outer : nest.loops) {
    if (outer.var == entries.var || outer.var == lines->var) continue;
    if (!is_static(std::get<Range>(outer.domain))) return nest;
    result.loops.push_back(outer);
  }
  const auto picks_cell = [&](const For& outer) {
    return std::ranges::count(update.indices, outer.var, as_var) == 1;
  };
  if (update.indices.size() != result.loops.size() || !std::ranges::all_of(result.loops, picks_cell))
    return nest;
  const Span& span = nest.store->span;
  update.value = make_expr(Reduce{reduction_for(update.op),
                                  lines->var,
                                  Walk{walk.pattern, walk.fixed_axis(), ref(entries.var)},
                                  {},
                                  update.value},
                           update.value->type, span);
  result.store = make_stmt(std::move(update), span);
  return result;
}

// Innermost loops that do not move a scatter's target become a reduction in its value, as in index notation.
StoreNest with_inner_loops_reduced(StoreNest nest) {
  Store update = nest.node();
  const auto stays_on_target = [&](const For& inner) {
    return is_never_empty(inner.domain) && is_static(std::get<Range>(inner.domain)) &&
           std::ranges::none_of(update.indices, [&](const Expr& index) { return uses(index, inner.var); });
  };
  if (update.buffer->type == Type::Bool || std::ranges::none_of(update.indices, contains_expr<Load, Expr>))
    return nest;
  for (; nest.loops.size() > 1 && stays_on_target(nest.loops.back()); nest.loops.pop_back()) {
    const For& inner = nest.loops.back();
    update.value = make_expr(Reduce{reduction_for(update.op), inner.var, inner.domain, {}, update.value},
                             update.value->type, nest.store->span);
  }
  nest.store = make_stmt(std::move(update), nest.store->span);
  return nest;
}

// The loop as a free one, if atomic updates are all that its iterations have in common. Else null.
Stmt with_atomics(const Stmt& loop, const Ranges& ranges) {
  std::set<Buffer> shared = write_only_in(loop, /*may_assign=*/false);
  std::erase_if(shared, [&](const Buffer& buffer) { return stores_once_per_cell(loop, buffer); });
  return freed_by_sharing(loop, shared, ranges);
}

// With atomics the bits may differ between runs, so they are only for a long loop on a GPU that would stand
// idle.
Stmt free_by_atomics(const Stmt& root, const GpuMachine& machine) {
  constexpr double kLong = 1024;
  double points = 1;
  double steps = 1;
  for (const Layer& layer : layers_of(root))
    steps *= layer.loop() != nullptr ? estimated_trips(layer.loop()->domain) : 1;
  for (const Layer& layer : layers_of(root)) {
    if (layer.loop() == nullptr) continue;
    if (layer.loop()->kind == LoopKind::Free) {
      points *= estimated_trips(layer.loop()->domain);
      continue;
    }
    const bool pays = points < machine.multiprocessors * machine.resident_threads && steps / points >= kLong;
    const Stmt freed =
        pays && is_plain_loop(*layer.loop()) ? with_atomics(layer.last, ranges_within(root)) : Stmt();
    return freed ? free_by_atomics(replace_stmt(root, layer.last, freed), machine) : root;
  }
  return root;
}

}  // namespace

void free_loop_scatters(Module& module, const Options& options) {
  replace_nests_under_conditions(module, [&](Nest nest) {
    if (nest.origin == Nest::Origin::User && !has_bound_loops(nest.body)) {
      const std::optional<StoreNest> scatter = as_notation(nest.body);
      if (scatter && scatter->node().op == StoreOp::Assign) {
        if (assign_by_last_writers(Scatter(*scatter), nest, /*is_once=*/false, module, options)) return;
      } else if (scatter) {
        StoreNest stores = module.planned ? by_crossing_lines(*scatter) : *scatter;
        if (options.backend == Backend::Cpu) stores = with_inner_loops_reduced(stores);
        nest.body = stores.around(stores.store);
        nest.any_order = true;
      } else if (options.backend == Backend::Cuda && !options.deterministic &&
                 !contains_stmt<FetchAdd>(nest.body)) {
        nest.body = free_by_atomics(nest.body, options.gpu);
      }
    }
    module.run.emplace_back(std::move(nest));
  });
}

}  // namespace sparloom::passes
