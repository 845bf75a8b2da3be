#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/estimates.h"
#include "passes/analysis/linear.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/simplify.h"
#include "passes/loops/loops.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// A loop whose whole body is under an upper bound on its variable, which a let may name first. A split makes
// these, and so do users.
struct GuardedLoop {
  Affine position;
  Expr limit;
  Stmt unguarded_body;
  bool is_tail = false;
};

std::optional<GuardedLoop> as_guarded(const For& outer) {
  std::vector<Stmt> parts = statements_of(outer.body);
  const auto* choice = parts.empty() ? nullptr : parts.back().as<If>();
  const auto* binding = parts.size() == 2 ? parts[0].as<Let>() : nullptr;
  if (choice == nullptr || choice->else_body || (parts.size() > 1 && binding == nullptr)) return std::nullopt;
  const Expr condition = binding != nullptr ? substitute(choice->condition, {{binding->var, binding->value}})
                                            : choice->condition;
  const auto bound = upper_bound_on(outer.var, condition);
  if (!bound || !purity_of(condition).is_arithmetic() || (binding != nullptr && may_fault(binding->value)))
    return std::nullopt;
  return GuardedLoop{bound->position, bound->limit,
                     sequence({binding != nullptr ? parts[0] : Stmt(), choice->then_body}),
                     choice->tail != Tail::None};
}

// The same for a loop from 0 to a constant.
std::optional<GuardedLoop> as_guarded_tile(const For& tile) {
  const auto extent = constant_extent(tile);
  return extent && covers(tile.domain, integer(*extent)) ? as_guarded(tile) : std::nullopt;
}

bool holds_loop(const Stmt& root, LoopKind kind) {
  bool found = false;
  visit_stmts(root, [&](const Stmt& stmt) {
    found = found || (stmt.as<For>() != nullptr && stmt.as<For>()->kind == kind);
  });
  return found;
}

Stmt stop_early(const Stmt& stmt, const Ranges& ranges) {
  For outer = *stmt.as<For>();
  const auto guarded = is_unmapped(outer.kind) ? as_guarded(outer) : std::nullopt;
  if (!guarded || guarded->position.factor != 1 || has_bound_loops(outer.body) ||
      contains_stmt<Barrier>(outer.body))
    return stmt;
  const Expr& base = guarded->position.base;
  if (!guarded->is_tail && !(kFarFromOverflow.contains(ranges.interval(guarded->limit)) &&
                             kFarFromOverflow.contains(ranges.interval(base))))
    return stmt;
  auto& bounds = std::get<Range>(outer.domain);
  bounds.end = minimum(bounds.end, guarded->limit - base);
  // So that it fits 32 bits. A split's tile always starts within its loop.
  if (!guarded->is_tail && as_integer(bounds.begin)) bounds.end = maximum(bounds.end, bounds.begin);
  outer.body = guarded->unguarded_body;
  return make_stmt(std::move(outer), stmt->span);
}

// A vector whose last lanes are known never to run needs no mask.
Stmt drop_idle_lanes(const Stmt& stmt) {
  const auto* tile = stmt.as<For>();
  const auto guarded =
      tile != nullptr && tile->kind == LoopKind::Vector ? as_guarded_tile(*tile) : std::nullopt;
  const auto lanes = guarded && guarded->position.factor == 1
                         ? as_integer(guarded->limit - guarded->position.base)
                         : std::nullopt;
  if (!lanes || *lanes >= constant_extent(*tile)) return stmt;
  return make_stmt(For{tile->var, range(integer(0), integer(*lanes)), tile->kind, guarded->unguarded_body,
                       tile->accumulators},
                   stmt->span);
}

// Whether a GPU loses nothing by guarding every round of a reduction, which is then half the code to compile.
// The terms under a filter have predicates in any case. So have most of a line's scalar terms, since a warp
// whose lanes end in different rounds would run a separate last round as well as the full one.
bool predicates_cheaply(const For& tile, const Stmt& term, const Range& bounds, bool has_copies) {
  const std::vector<Stmt> work = statements_of(term);
  if (tile.accumulators.empty() || work.empty() || contains_stmt<For>(term)) return false;
  // The last piece to arrive merges alone, while all else waits.
  const bool merges_pieces =
      std::ranges::any_of(effects_of(term).reads, [](const Buffer& read) { return read->coherent; });
  const auto is_branch = [](const Stmt& part) { return part.as<If>() != nullptr; };
  const bool is_filtered = is_branch(work.back()) && std::ranges::count_if(work, is_branch) == 1;
  return is_filtered || (!is_static(bounds) && !has_copies && !merges_pieces);
}

// `has_copies` is whether the launch has loops that will repeat each term for several outputs.
Stmt peel_last_round(const Stmt& stmt, bool on_gpu, bool has_copies) {
  For outer = *stmt.as<For>();
  const auto* tile = outer.body.as<For>();
  if (tile == nullptr || !is_unmapped(outer.kind) || mapping_of(tile->kind) != Mapping::Copies) return stmt;
  const auto guarded = as_guarded_tile(*tile);
  Range bounds = std::get<Range>(outer.domain);
  const int64_t extent = constant_extent(*tile).value_or(0);
  if (!guarded || as_var(guarded->position.base) != outer.var || !same_expr(guarded->limit, bounds.end) ||
      contains_expr<Load>(bounds.begin) || as_integer(bounds.step) != extent * guarded->position.factor ||
      has_bound_loops(tile->body) || holds_loop(tile->body, LoopKind::Parallel) ||
      contains_stmt<Arrive>(tile->body)) {
    return stmt;
  }
  if (on_gpu && predicates_cheaply(*tile, guarded->unguarded_body, bounds, has_copies)) return stmt;
  For last = *tile;
  if (last.kind == LoopKind::Unroll || on_gpu) last.domain = range(integer(0), integer(extent - 1));
  bounds.end = bounds.end - (extent - 1) * guarded->position.factor;
  const Var start = make_var(outer.var->name + "_last");
  const Stmt tail = sequence(
      {let(start, bounds.begin + trip_count(bounds) * bounds.step),
       branch(less(ref(start), guarded->limit),
              substitute(fresh_copy(make_stmt(last, outer.body->span)), {{outer.var, ref(start)}}))});
  For full = *tile;
  full.body = guarded->unguarded_body;
  outer.body = make_stmt(std::move(full), outer.body->span);
  outer.domain = bounds;
  return sequence({make_stmt(std::move(outer), stmt->span), tail});
}

// An unrolled part of a reduction that could not be peeled runs without its guard when it is full.
Stmt guard_once(const Stmt& stmt, const Ranges& ranges) {
  const auto* tile = stmt.as<For>();
  const auto guarded = tile != nullptr && tile->kind == LoopKind::Unroll && !tile->accumulators.empty()
                           ? as_guarded_tile(*tile)
                           : std::nullopt;
  if (!guarded || !std::ranges::all_of(effects_of(stmt).reads,
                                       [](const Buffer& read) { return read->space != Space::Global; }))
    return stmt;
  For full = *tile;
  full.body = guarded->unguarded_body;
  const Expr last =
      guarded->position.base + (constant_extent(*tile).value_or(1) - 1) * guarded->position.factor;
  For partial = *tile;
  partial.kind = LoopKind::Serial;
  return branch(less(last, guarded->limit), fresh_copy(make_stmt(std::move(full), stmt->span)),
                stop_early(make_stmt(std::move(partial), stmt->span), ranges));
}

}  // namespace

Stmt separate_tails(const Stmt& root, bool on_gpu) {
  const Ranges ranges = ranges_within(root, Ranges());
  const bool has_copies = holds_loop(root, LoopKind::Vector) || holds_loop(root, LoopKind::Interleave);
  const Stmt peeled = rewrite_stmts(root, [&](const Stmt& stmt) {
    return stmt.as<For>() != nullptr ? peel_last_round(stop_early(stmt, ranges), on_gpu, has_copies) : stmt;
  });
  Stmt result = rewrite_stmts(peeled, [&](const Stmt& stmt) { return guard_once(stmt, ranges); });
  if (!on_gpu) result = rewrite_stmts(simplify(result), drop_idle_lanes);
  return rewrite_stmts(result, [](const Stmt& stmt) {
    const auto* choice = stmt.as<If>();
    return choice != nullptr && choice->tail != Tail::None
               ? branch(choice->condition, choice->then_body, {}, stmt->span)
               : stmt;
  });
}

}  // namespace sparloom::passes
