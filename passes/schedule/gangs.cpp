// Gives each line of a matrix as many lanes as its length calls for. A plan lists the work of each warp: 32
// short lines, or 16 longer ones with two lanes each, and so on up to one piece of a long line.
//
//   for gang in 0..gang_count free {
//     for lane in 0..32 bind thread.x {
//       let i = first_line[gang] + lane / width[gang]
//       for p in offsets[i] + lane % width..offsets[i + 1] step width { sum += ... }
//       if 16 < width { sum += shuffle(sum, 16) }, then 8, down to 1
//       if lane % width == 0 { y[i] = sum }
//     }
//   }
#include <utility>

#include "ir/reducers.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/graph/steps.h"
#include "passes/schedule/partial_states.h"
#include "passes/schedule/reduction_site.h"
#include "passes/schedule/rewrites.h"

namespace sparloom::passes {
namespace {

using namespace ir;

Stmt merge_within_gangs(const For& fold, const Expr& width, const Span& span) {
  std::vector<Stmt> rounds;
  for (int distance = kWarpWidth / 2; distance > 0; distance /= 2) {
    std::vector<Stmt> merges;
    merges.reserve(fold.accumulators.size());
    for (const Accumulator& accumulator : fold.accumulators)
      merges.push_back(merge_by_shuffles(accumulator, 2, kWarpWidth, span, /*stride=*/distance));
    rounds.push_back(branch(less(integer(distance), width), sequence(merges), {}, span));
  }
  return sequence(rounds);
}

}  // namespace

void carry_out(const rewrite::Gangs& how, Draft& draft) {
  const ReductionSite site = site_of(how.reduction, draft);
  const Range& walk = site.bounds();
  const Level& level = walk.level;
  if (!draft.on_gpu() || !level || !level->coordinates || level->trust != Trust::Inspected)
    refuse("it is for the lines of a matrix, on a GPU and under a plan");
  const For* lines = site.layers.size() == 1 ? site.layers[0].loop() : nullptr;
  if (lines == nullptr || lines->kind != LoopKind::Free || lines->var != as_var(walk.line) ||
      !covers(lines->domain, level->lines) || as_integer(walk.step) != 1)
    refuse("the loop over the lines must be the only one around it");

  const CutLines list = list_pieces({level->offsets, how.limit, 0, how.terms}, level, draft);
  const Var lane = make_var(draft.name_of(how.reduction) + "_lane");
  const Var slot = make_var("slot");
  const Var shift = make_var("width_bits");
  const Var width = make_var("width");
  const Var wanted = make_var("line");
  const Var member = make_var("member");
  const Var begin = make_var("begin");
  const Var end = make_var("end");
  const auto field = [&](int64_t column) { return wide_load(list.pieces, {ref(how.gang), integer(column)}); };
  const Stmt find_work =
      sequence({let(slot, field(3)),
                let(shift, minimum(maximum(ref(slot) + CutLines::kWholeWarp + 1, integer(0)),
                                   integer(CutLines::kWholeWarp))),
                let(width, binary(BinaryOp::ShiftLeft, integer(1), ref(shift))),
                let(wanted, field(0) + binary(BinaryOp::ShiftRight, ref(lane), ref(shift))),
                let(member, binary(BinaryOp::BitAnd, ref(lane), ref(width) - 1)),
                // The lanes past the last line repeat its work.
                let(lines->var, maximum(minimum(ref(wanted), level->lines - 1), integer(0)))});
  const Expr is_whole_warp = equal(ref(shift), integer(CutLines::kWholeWarp));
  const auto bound = [&](int64_t side) {
    return maximum(select(is_whole_warp, field(1 + side), wide_load(level->offsets, {walk.line + side})),
                   integer(0));
  };

  For fold = *site.target.as<For>();
  fold.domain = Range{ref(begin), ref(end), maximum(ref(width), integer(1))};
  const Span& span = site.target->span;
  Stmt ending = site.finish;
  // Only a matrix's own lines have been measured.
  if (level->parameter < 0 || !level->statistics || level->statistics->longest > how.limit) {
    const Cut cut = with_listed_siblings({.slot = ref(slot)}, list, walk);
    const PartialStates states(fold, cut, {}, PartialStates::Merger::LastToArrive, draft);
    ending =
        branch(cut.is_partial, sequence({cut.at_merge, states.publish(), states.arrive(site.finish, draft)}),
               site.finish);
  }
  const Stmt body =
      sequence({find_work, let(begin, bound(0) + ref(member)), let(end, bound(1)), site.before,
                make_stmt(fold, span), merge_within_gangs(fold, ref(width), span),
                branch(both(equal(ref(member), integer(0)), less(ref(wanted), level->lines)), ending)});
  draft.nest.body = sequence(
      {sequence(site.layers[0].prefix),
       loop(how.gang, range(integer(0), wide(list.piece_count)), LoopKind::Free,
            loop(lane, range(integer(0), integer(kWarpWidth)), LoopKind::ThreadX, body, span), span)});
}

}  // namespace sparloom::passes
