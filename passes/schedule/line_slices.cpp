// Makes vector lanes of a matrix's lines. The plan sorts the lines by length and takes them a slice at a
// time. It stores the entries that all of a slice's lines have side by side, and after them the rest of each
// line, which is finished alone. So nothing is padded, and each line is still reduced in its own order.
#include <fmt/format.h>

#include <limits>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/schedule/regrouping.h"

namespace sparloom::passes {
namespace {

using namespace ir;

enum Bound : uint8_t { kBegin, kCommonEnd, kEnd, kBounds };

struct Slices {
  Level level;
  int64_t width = 0;
  int64_t window = 0;  // in lines: a whole number of slices
  Buffer sorted;       // as CutLines::pieces, with one piece for each line
  Buffer lines;        // [slices, width]; a last slice that is not full repeats its last line
  Buffer bounds;       // [slices, kBounds]
  Buffer rests;        // [slices, width + 1]

  Expr members_of(const Expr& slice) const { return minimum(level->lines - slice * width, integer(width)); }
};

Slices slices_for(const rewrite::Slices& how, Draft& draft, const Level& level) {
  Slices slices = {level, how.count, how.window};
  if (slices.window % slices.width != 0) refuse("the window must be a multiple of the count");

  CutLines sorting = {level->offsets, std::numeric_limits<int64_t>::max(), slices.window};
  sorting.pieces = slices.sorted =
      make_table("sorted_lines", {level->lines, integer(4)}, maximum(level->entries, level->lines), -1);
  draft.setup.emplace_back(sorting);

  const auto table = [&](const std::string& name, int64_t columns, const Expr& largest) {
    return add_workspace(
        draft.setup, *make_table(name, {ceil_div(level->lines, slices.width), integer(columns)}, largest));
  };
  slices.lines = table("slice_lines", slices.width, maximum(level->lines - 1, integer(0)));
  slices.bounds = table("slice_bounds", kBounds, level->entries);
  slices.rests = table("slice_rests", slices.width + 1, level->entries);
  return slices;
}

// Fills the tables and copies for one slice, from the place that `next` holds, and moves that on.
Stmt lay_out_slice(const Slices& slices, const RegroupedArrays& arrays, const Expr& slice,
                   const Buffer& next) {
  const Var members = make_var("members");
  const Var begin = make_var("begin");
  const Var common = make_var("common");
  const auto field = [&](const Expr& member, int64_t column) {
    return wide_load(slices.sorted,
                     {slice * slices.width + minimum(member, ref(members) - 1), integer(column)});
  };
  const auto length = [&](const Expr& member) { return field(member, 2) - field(member, 1); };
  const Stmt each_line = repeat("member", ref(members), [&](const Expr& member) {
    const Var first = make_var("first");
    const Var rest = make_var("rest");
    const Var rest_length = make_var("rest_length");
    return sequence(
        {let(first, field(member, 1)), let(rest, load(next)), let(rest_length, length(member) - ref(common)),
         repeat("entry", ref(common),
                [&](const Expr& entry) {
                  return arrays.copy_entry(ref(first) + entry, ref(begin) + entry * slices.width + member);
                }),
         repeat("entry", ref(rest_length),
                [&](const Expr& entry) {
                  return arrays.copy_entry(ref(first) + ref(common) + entry, ref(rest) + entry);
                }),
         store(next, {}, ref(rest) + ref(rest_length)),
         own_store(slices.rests, {slice, member + 1}, load(next))});
  });
  const Expr last = integer(slices.width - 1);
  return sequence(
      {let(members, slices.members_of(slice)), let(begin, load(next)),
       let(common, select(less(last, ref(members)), length(last), integer(0))),
       store(next, {}, ref(begin) + ref(common) * slices.width),
       own_store(slices.bounds, {slice, integer(kBegin)}, ref(begin)),
       own_store(slices.bounds, {slice, integer(kCommonEnd)}, load(next)),
       own_store(slices.rests, {slice, integer(0)}, load(next)),
       repeat("member", integer(slices.width),
              [&](const Expr& member) { return own_store(slices.lines, {slice, member}, field(member, 0)); }),
       each_line, own_store(slices.bounds, {slice, integer(kEnd)}, load(next))});
}

// A window's entries stay in its own part of the arrays, so windows are laid out independently.
Stmt lay_out(const Slices& slices, const RegroupedArrays& arrays) {
  const Var window = make_var("window");
  const Buffer next = make_buffer("next", Type::I64, Space::Local);
  const Expr first_line = ref(window) * slices.window;
  const Expr lines = minimum(slices.level->lines - first_line, integer(slices.window));
  const Stmt body = repeat("slice", ceil_div(lines, slices.width), [&](const Expr& slice) {
    return lay_out_slice(slices, arrays, ref(window) * (slices.window / slices.width) + slice, next);
  });
  return loop(
      window, range(integer(0), ceil_div(slices.level->lines, slices.window)), LoopKind::Free,
      sequence({allocate(next), store(next, {}, wide_load(slices.level->offsets, {first_line})), body}));
}

}  // namespace

void carry_out(const rewrite::Slices& how, Draft& draft) {
  require_cpu(draft);
  const LineReduction reduction = line_reduction_of(draft, how.reduction);
  if (!reduction.between.empty()) refuse("the loop over the lines must be directly around it");
  const Var& line = reduction.lines.loop()->var;
  const Slices slices = slices_for(how, draft, reduction.level);
  const RegroupedArrays arrays(draft, reduction, "_sliced");
  const WaitingStates waiting(reduction.fold, {integer(slices.width)});
  const Var& slice = how.slice;

  const auto start = [&](const Expr& member) {
    return sequence({let(line, wide_load(slices.lines, {ref(slice), member})), reduction.before});
  };
  const auto fold_over = [&](const Range& places, const Expr& offset) {
    const Var place = make_var("p");
    return make_stmt(For{place, places, LoopKind::Serial, arrays.body_at(ref(place) + offset),
                         reduction.fold.accumulators},
                     reduction.span);
  };
  const auto bound = [&](Bound which) { return wide_load(slices.bounds, {ref(slice), integer(which)}); };
  const Var is_even = make_var("is_even", Type::Bool);
  const Var lane = make_var("member");
  const Stmt together = loop(
      lane, range(integer(0), integer(slices.width)), LoopKind::Vector,
      sequence({start(ref(lane)), fold_over(range(bound(kBegin), bound(kCommonEnd), slices.width), ref(lane)),
                branch(ref(is_even), reduction.after, waiting.suspend({ref(lane)}))}));
  const Stmt alone = repeat("member", slices.members_of(ref(slice)), [&](const Expr& member) {
    const Range rest = range(wide_load(slices.rests, {ref(slice), member}),
                             wide_load(slices.rests, {ref(slice), member + 1}));
    return fresh_copy(
        sequence({start(member), waiting.resume({member}), fold_over(rest, integer(0)), reduction.after}));
  });
  const Expr is_full = less_equal((ref(slice) + 1) * slices.width, slices.level->lines);
  const Stmt body = sequence({let(is_even, both(is_full, equal(bound(kCommonEnd), bound(kEnd)))),
                              waiting.declare, together, branch(negation(ref(is_even)), alone)});
  draft.replace(reduction.lines.last,
                loop(slice, range(integer(0), slices.lines->shape[0]), LoopKind::Free, body, reduction.span));
  draft.add_nest(draft.nest.name + "_slices", lay_out(slices, arrays),
                 fmt::format("the entries of {} lines at a time side by side", slices.width),
                 Draft::When::Setup);
}

}  // namespace sparloom::passes
