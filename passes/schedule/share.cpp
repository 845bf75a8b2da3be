// Threads that would each compute the same reduction take a share of its terms instead, and swap their
// states:
//
//   for lane in 0..8 bind thread.x {        for lane in 0..8 bind thread.x {
//     for c in 0..32 { dot += q[c] }   =>     for c in 0..32 step 8 { dot += q[c + lane] }
//                                             dot += shuffle(dot, 4), then 2, then 1
//     y[lane] = dot * x[lane]                 y[lane] = dot * x[lane]
//   }                                       }
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "ir/build.h"
#include "ir/reducers.h"
#include "ir/traverse.h"
#include "passes/analysis/linear.h"
#include "passes/analysis/loop_tree.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/variation.h"
#include "passes/schedule/rewrites.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// A tail guard that the loops `inner` cannot change, because it falls between two of their tiles. It is given
// with no mention of them, or as null.
Expr between_tiles(const If& guard, const std::set<Var>& inner, const Variation& variation,
                   const Ranges& ranges) {
  const auto* test = guard.condition.as<Binary>();
  if (guard.tail == Tail::None || test == nullptr || test->op != BinaryOp::Less) return {};
  Linear base = linear_form(variation.inlined(test->left));
  Linear within;
  std::erase_if(base.terms, [&](const Linear::Term& term) {
    if (inner.contains(as_var(term.atom))) within.terms.push_back(term);
    return inner.contains(as_var(term.atom));
  });
  const Interval offsets = ranges.interval(within.to_expr());
  const int64_t tile = std::gcd(ranges.divisor(base.to_expr()), ranges.divisor(test->right));
  const auto is_common = [&](const Expr& expr) {
    return std::ranges::none_of(inner, [&](const Var& var) { return variation.varies(expr, var); });
  };
  const bool is_in_tile = !base.overflowed && offsets.low >= 0 && offsets.high < tile;
  return is_in_tile && is_common(base.to_expr()) && is_common(test->right) ? less(base.to_expr(), test->right)
                                                                           : Expr();
}

// The test `position < end` of a split's tile, where position = tile + turn * step.
struct TileTest {
  Expr position, end, tile;
  Var turn;
  int64_t step = 1;
};

std::optional<TileTest> as_tile_test(const If& guard, const Stmt& nest) {
  const auto* test = guard.condition.as<Binary>();
  if (guard.tail != Tail::Independent || test == nullptr) return std::nullopt;
  Expr position;
  visit_stmts(nest, [&](const Stmt& stmt) {
    if (stmt.as<Let>() != nullptr && stmt.as<Let>()->var == as_var(test->left))
      position = stmt.as<Let>()->value;
  });
  const auto* sum = position ? position.as<Binary>() : nullptr;
  const Linear offset = sum != nullptr ? linear_form(sum->right) : Linear();
  if (offset.terms.size() != 1 || !as_var(offset.terms[0].atom)) return std::nullopt;
  return TileTest{test->left, test->right, sum->left, as_var(offset.terms[0].atom), offset.terms[0].factor};
}

// Has the lanes that are past the end repeat the last one's work, and leave no trace of it.
Stmt with_idle_lanes_repeating(const Stmt& guard, const TileTest& test) {
  const Var& position = as_var(test.position);
  const Var clamped = make_var(position->name);
  const Stmt body =
      rewrite_stmts(substitute(guard.as<If>()->then_body, {{position, ref(clamped)}}), [&](const Stmt& stmt) {
        const auto* node = stmt.as<Store>();
        const bool is_output =
            stmt.as<Arrive>() != nullptr || (node != nullptr && node->buffer->space == Space::Global);
        return is_output ? branch(guard.as<If>()->condition, stmt, {}, stmt->span) : stmt;
      });
  return sequence({let(clamped, minimum(test.position, test.end - test.step)), body});
}

// Idle lanes take no part in merging pieces, so what that reads is no matter to them.
Stmt without_merges(const Stmt& root) {
  return rewrite_stmts(root,
                       [](const Stmt& stmt) { return stmt.as<Arrive>() != nullptr ? sequence({}) : stmt; });
}

// Takes the guard from the last tile of the lanes' own split, and from whole tiles inside it.
Stmt with_padded_team(const Stmt& lanes, const Stmt& nest) {
  const Ranges ranges = ranges_within(nest);
  const auto divides = [&](int64_t size, const TileTest& test) {
    return ranges.divisor(test.tile) % size == 0 && ranges.divisor(test.end) % size == 0;
  };
  const auto is_whole = [&](const TileTest& test) {
    return divides((ranges.interval(ref(test.turn)).high + 1) * test.step, test);
  };
  bool is_padded = false;
  const Stmt padded = rewrite_stmts(lanes, [&](const Stmt& stmt) {
    const auto test = stmt.as<If>() != nullptr ? as_tile_test(*stmt.as<If>(), nest) : std::nullopt;
    if (test && is_whole(*test)) return stmt.as<If>()->then_body;
    if (!test || test->turn != lanes.as<For>()->var || !divides(test->step, *test) ||
        reads_its_output_early(without_merges(stmt)) || contains_stmt<FetchAdd>(stmt))
      return stmt;
    is_padded = true;
    return with_idle_lanes_repeating(stmt, *test);
  });
  return is_padded ? padded : lanes;
}

// Makes sure that all the lanes come to the reduction together.
void bring_lanes_together(const rewrite::Share& how, Draft& draft) {
  const Variation variation(draft.nest.body);
  const Ranges ranges = ranges_within(draft.nest.body);
  const Stmt lanes = draft.loop(how.lanes);
  const std::vector<Stmt> path = path_to(lanes, how.reduction);
  if (path.empty())
    refuse(fmt::format("'{}' is not inside '{}'", draft.name_of(how.reduction), draft.name_of(how.lanes)));
  std::set<Var> inner;
  std::vector<Expr> conditions;  // for each step of the path, a new one or null
  for (const Stmt& stmt : path) {
    bool differs = false;
    for_each_child(
        stmt, [&](const Expr& expr) { differs = differs || variation.varies(expr, how.lanes); },
        [](const Stmt&) {});
    conditions.push_back(differs && stmt.as<If>() != nullptr
                             ? between_tiles(*stmt.as<If>(), inner, variation, ranges)
                             : Expr());
    if ((differs && !conditions.back()) || stmt.as<Arrive>() != nullptr)
      refuse(fmt::format("some iterations of '{}' may not come to it", draft.name_of(how.lanes)));
    if (stmt.as<For>() != nullptr) inner.insert(stmt.as<For>()->var);
  }
  Stmt result = path.back();
  for (size_t at = path.size() - 1; at-- > 0;) {
    result = replace_stmt(path[at], path[at + 1], result);
    if (conditions[at]) result = branch(conditions[at], result.as<If>()->then_body, {}, result->span);
  }
  draft.replace(lanes, result);
}

}  // namespace

void carry_out(const rewrite::Share& how, Draft& draft) {
  const For lanes = *draft.loop(how.lanes).as<For>();
  const int64_t count = constant_extent(lanes).value_or(0);
  if (draft.hand_bound || lanes.kind != LoopKind::ThreadX || !lanes.accumulators.empty() ||
      count > kWarpWidth || !std::has_single_bit(static_cast<uint64_t>(count)) ||
      !covers(lanes.domain, integer(count))) {
    refuse(
        fmt::format("'{}' must be a split's inner loop that is bound to thread.x, with a power of two up to "
                    "{} iterations",
                    draft.name_of(how.lanes), kWarpWidth));
  }
  const Stmt team = draft.loop(how.lanes);
  draft.replace(team, with_padded_team(team, draft.nest.body));
  const Stmt target = draft.plain_loop(how.reduction);
  For share = *target.as<For>();
  if (share.accumulators.empty() || resumes_reduction(draft.nest.body, share))
    refuse(fmt::format("'{}' is not the outermost part of a reduction", draft.name_of(how.reduction)));
  const Variation variation(draft.nest.body);
  const Effects effects = effects_of(target);
  const auto is_common = [&](const Buffer& buffer) {
    return buffer->space == Space::Local && !variation.varies(buffer, how.lanes);
  };
  if (!std::ranges::all_of(effects.writes, is_common) || purity_of(target).collective)
    refuse(fmt::format("its result may differ between iterations of '{}'", draft.name_of(how.lanes)));
  if (holds_shared_memory(draft.nest.body)) refuse("do this before stage");
  bring_lanes_together(how, draft);

  auto& bounds = std::get<Range>(share.domain);
  std::vector<Stmt> steps = {name_bounds(bounds)};
  const Expr offset = ref(how.lanes) * bounds.step;
  const bool even = constant_extent(share).value_or(1) % count == 0;
  // A loop of constant extent keeps it, so that it can still be unrolled.
  const Var element = make_var(share.var->name);
  share.body = sequence({let(element, even ? ref(share.var) + offset : ref(share.var)),
                         substitute(share.body, {{share.var, ref(element)}})});
  bounds = {even ? bounds.begin : bounds.begin + offset, bounds.end, bounds.step * count};
  steps.push_back(make_stmt(share, target->span));
  const auto width = static_cast<int>(count);
  for (const Accumulator& accumulator : share.accumulators)
    steps.push_back(merge_by_shuffles(accumulator, width, width, target->span));
  draft.replace(target, sequence(steps));
}

}  // namespace sparloom::passes
