#include "passes/coiteration/swept_lists.h"

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/graph/steps.h"

namespace sparloom::passes::coiteration {
namespace {

using namespace ir;

constexpr int64_t kPointsForAWarp = 512;

class Lister {
 public:
  Lister(const SweptLine& swept, const PointList& list, int64_t lanes)
      : swept_(swept),
        list_(list),
        warps_(lanes, Warps::kUsualThreads, swept.matrix->span),
        taken_(warps_.add_array("taken", Type::I64, 1)) {}

  // A warp for the first part of each line, and then one for each `kPointsForAWarp` of the list. That takes a
  // later part of the line which it falls in, so no table of parts is needed.
  Stmt list() const {
    const Expr& lines = list_.cursors->shape[0];
    const Var block = make_var("block");
    std::vector<Stmt> steps;
    const Expr item = add_let(steps, "item", ref(block) * warps_.count() + warps_.warp());
    const Expr sought = add_let(steps, "sought", (item - lines) * kPointsForAWarp);
    const Expr is_first = less(item, lines);
    const Buffer low = add_local(steps, "low", select(is_first, item, integer(0)));
    const Buffer high = add_local(steps, "high", select(is_first, item, lines));
    std::vector<Stmt> halving;
    const Expr middle =
        add_let(halving, "middle", binary(BinaryOp::ShiftRight, load(low) + load(high), integer(1)));
    halving.push_back(
        branch(less_equal(start_of(middle), sought), store(low, {}, middle), store(high, {}, middle)));
    steps.push_back(make_stmt(While{less(load(low) + 1, load(high)), sequence(halving)}));

    const Expr number = add_let(steps, "number", load(low));
    const Expr start = add_let(steps, "start", start_of(number));
    const Expr part =
        add_let(steps, "part", select(is_first, integer(0), (sought - start) / kPointsForAWarp + 1));
    const Expr parts = add_let(steps, "parts", ceil_div(start_of(number + 1) - start, kPointsForAWarp));
    std::vector<Stmt> sweeps = {swept_.let_line(list_.first + number)};
    for (const Sweep& sweep : swept_.sweeps) sweeps.push_back(list_part(sweep, number, start, part, parts));
    steps.push_back(branch(less(part, parts), sequence(sweeps)));
    const Expr items = lines + ceil_div(list_.keys->shape[0], kPointsForAWarp);
    return warps_.in_blocks(block, ceil_div(items, warps_.count()), sequence(steps));
  }

 private:
  Expr start_of(const Expr& number) const {
    return load(list_.starts, {number}) - load(list_.starts, {integer(0)});
  }

  // The parts share the outer loop's turns. If those are too few, they also share each inner line.
  Stmt list_part(const Sweep& sweep, const Expr& number, const Expr& start, const Expr& part,
                 const Expr& parts) const {
    std::vector<Stmt> steps;
    const Expr turns = add_let(steps, "turns", sweep.turns());
    const Expr across = add_let(steps, "across", maximum(minimum(parts, turns), integer(1)));
    const Expr along = add_let(steps, "along", maximum(parts / across, integer(1)));
    const Expr place = add_let(steps, "place", part / across);
    const auto narrow = [&](const Buffer& first, const Buffer& count) {
      std::vector<Stmt> cut;
      const Expr share = add_let(cut, "share", (load(count) + along - 1) / along);
      cut.push_back(store(first, {}, minimum(share * place, load(count))));
      cut.push_back(store(count, {}, minimum(share, load(count) - load(first))));
      return branch(less(integer(1), along), sequence(cut));
    };
    const Range own = {add_let(steps, "own_turn", part - place * across), turns, across};
    steps.push_back(
        branch(less(place, along), warps_.sweep(sweep, own, narrow, [&](const Warps::Batch& batch) {
          return list_batch(sweep, batch, number, start);
        })));
    return sequence(steps);
  }

  Stmt list_batch(const Sweep& sweep, const Warps::Batch& batch, const Expr& number,
                  const Expr& start) const {
    const std::vector<Expr> cell = {warps_.warp(), integer(0)};
    std::vector<Stmt> fetch;
    const Buffer fetched = add_local(fetch, "fetched", integer(0));
    fetch.push_back(
        make_stmt(FetchAdd{fetched, {}, list_.cursors, {number}, batch.points}, swept_.matrix->span));
    fetch.push_back(store(taken_, cell, load(fetched)));
    std::vector<Stmt> steps = {branch(equal(warps_.lane(), integer(0)), sequence(fetch))};
    const Expr slots = add_let(steps, "slots", start + load(taken_, cell));
    steps.push_back(batch.for_each_step([&](const Warps::Batch::Step& step) {
      std::vector<Stmt> parts;
      const Buffer key = add_local(parts, "key", integer(-1, list_.keys->type));
      parts.push_back(step.at_point(swept_.body_of(
          sweep, [&](const Store&) { return store(key, {}, cast(key->type, sweep.coordinate)); })));
      parts.push_back(
          branch(less(step.point, batch.points), own_store(list_.keys, {slots + step.point}, load(key))));
      return sequence(parts);
    }));
    return sequence(steps);
  }

  const SweptLine& swept_;
  const PointList& list_;
  Warps warps_;
  Buffer taken_;
};

}  // namespace

Stmt count_points(const SweptLine& swept, const Buffer& counts) {
  Expr total = integer(0);
  for (const Sweep& sweep : swept.sweeps) {
    Expr points = select(sweep.condition, length_of(sweep.walk), integer(0));
    if (sweep.outer)
      points = make_expr(Reduce{ReduceOp::Sum, sweep.outer->var, sweep.outer->domain, {}, points}, Type::I64);
    total = total + fresh_copy(points);
  }
  return loop(swept.line, range(integer(0), swept.lines()), LoopKind::Free,
              store(counts, {ref(swept.line)}, total, swept.matrix->span));
}

Stmt list_points(const SweptLine& swept, const PointList& list, int64_t lanes) {
  return fresh_copy(Lister(swept, list, lanes).list());
}

}  // namespace sparloom::passes::coiteration
