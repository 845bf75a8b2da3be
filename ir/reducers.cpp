#include "ir/reducers.h"

#include <fmt/format.h>

#include <cmath>

#include "ir/build.h"
#include "ir/traverse.h"

namespace sparloom::ir {
namespace {

constexpr std::string_view kScaledSums = "softmax";

Expr extreme(Type type, bool highest) {
  if (is_float(type)) return number(highest ? INFINITY : -INFINITY, type);
  return integer(highest ? range_of(type).high : range_of(type).low, type);
}

Expr is_nan(const Expr& value) {
  return is_float(value->type) ? binary(BinaryOp::NotEqual, value, value) : boolean(false);
}

ReducerNode named(std::string_view word, Type type) { return {fmt::format("{}_{}", word, name_of(type))}; }

void add_cell(ReducerNode& node, const std::string& name, const Expr& identity) {
  node.ours.push_back(make_buffer("our_" + name, identity->type, Space::Local));
  node.theirs.push_back(make_var("their_" + name, identity->type));
  node.identity.push_back(identity);
}

// The sums under the lower peak are scaled down to the higher one. With `symmetric`, rounding does not
// depend on which side is which, at the price of two selects for each sum.
Stmt merge_scaled_sums(const ReducerNode& node, const Expr& rate, bool symmetric) {
  const Expr peak = load(node.ours[0]);
  const Expr their_peak = ref(node.theirs[0]);
  const Expr one = number(1, peak->type);
  const Var rises = make_var("rises", Type::Bool);
  const Var ratio = make_var("ratio", peak->type);
  const Var gap = make_var("gap", peak->type);
  // Two peaks of -inf have no difference. A term under one has no weight, so it must not build up a sum.
  const Expr exponent = select(is_nan(ref(gap)), extreme(peak->type, false),
                               unary(UnaryOp::Negate, rate ? ref(gap) * rate : ref(gap)));
  std::vector<Stmt> steps = {let(rises, less(peak, their_peak)),
                             let(gap, unary(UnaryOp::Abs, peak - their_peak)),
                             let(ratio, unary(UnaryOp::Exp, exponent))};
  for (size_t cell = 1; cell < node.ours.size(); ++cell) {
    const Expr sum = load(node.ours[cell]);
    const Expr other = ref(node.theirs[cell]);
    const Expr merged =
        symmetric ? select(ref(rises), other, sum) + select(ref(rises), sum, other) * ref(ratio)
                  : sum * select(ref(rises), ref(ratio), one) + other * select(ref(rises), one, ref(ratio));
    steps.push_back(store(node.ours[cell], {}, merged));
  }
  steps.push_back(store(node.ours[0], {}, maximum(peak, their_peak)));
  return sequence(steps);
}

Stmt instantiate(const Stmt& steps, const Accumulator& accumulator, const std::vector<Expr>& other) {
  std::map<Buffer, Buffer> cells;
  std::map<Var, Expr> values;
  for (size_t cell = 0; cell < other.size(); ++cell) {
    cells[accumulator.reducer->ours.at(cell)] = accumulator.state.at(cell);
    values[accumulator.reducer->theirs[cell]] = other[cell];
  }
  return substitute(replace_buffers(fresh_copy(steps), cells), values);
}

// The lanes agree on their peak first. Each then scales its sums once, and not in every round of shuffles.
Stmt merge_under_common_peak(const Accumulator& accumulator,
                             const std::function<Stmt(const Accumulator&)>& merge) {
  const Buffer& own_peak = accumulator.state[0];
  const Buffer peak = make_buffer("common_" + own_peak->name, own_peak->type, Space::Local);
  std::vector<Expr> no_terms = accumulator.reducer->identity;
  no_terms[0] = load(peak);
  std::vector<Stmt> steps = {allocate(peak), store(peak, {}, load(own_peak)),
                             merge({plain_reducer(ReduceOp::Max, peak->type), {peak}}),
                             update(accumulator, no_terms)};
  for (size_t cell = 1; cell < accumulator.state.size(); ++cell)
    steps.push_back(merge({plain_reducer(ReduceOp::Sum, peak->type), {accumulator.state[cell]}}));
  return sequence(steps);
}

}  // namespace

Reducer plain_reducer(ReduceOp op, Type type) {
  ReducerNode node = named(kReduceOps[op].word, type);
  const bool is_extremum = op == ReduceOp::Max || op == ReduceOp::Min;
  add_cell(node, std::string(kReduceOps[op].word),
           is_extremum ? extreme(type, op == ReduceOp::Min) : number(op == ReduceOp::Prod ? 1 : 0, type));
  const Buffer& cell = node.ours[0];
  const Expr other = ref(node.theirs[0]);
  node.merge = make_stmt(Store{cell, {}, other, store_for(op).value()});
  return make_reducer(std::move(node));
}

// NaN beats any number, and the lower place wins a tie.
Reducer place_reducer(ReduceOp op, Type type) {
  ReducerNode node = named(kReduceOps[op].word, type);
  add_cell(node, "best", extreme(type, op == ReduceOp::ArgMin));
  add_cell(node, "place", extreme(Type::I64, true));
  const Expr best = load(node.ours[0]);
  const Expr place = load(node.ours[1]);
  const Expr rival = ref(node.theirs[0]);
  const Expr beats = op == ReduceOp::ArgMax ? less(best, rival) : less(rival, best);
  const Expr earlier = less(ref(node.theirs[1]), place);
  const Expr wins = either(either(beats, both(equal(rival, best), earlier)),
                           both(is_nan(rival), either(negation(is_nan(best)), earlier)));
  const Var better = make_var("better", Type::Bool);
  node.merge = sequence({let(better, wins), store(node.ours[0], {}, select(ref(better), rival, best)),
                         store(node.ours[1], {}, select(ref(better), ref(node.theirs[1]), place))});
  return make_reducer(std::move(node));
}

Reducer softmax_reducer(Type type, size_t sums, const Expr& rate) {
  ReducerNode node = named(kScaledSums, type);
  add_cell(node, "peak", extreme(type, false));
  for (size_t sum = 0; sum < sums; ++sum) add_cell(node, "sum", number(0, type));
  node.merge = merge_scaled_sums(node, rate, /*symmetric=*/true);
  node.update = merge_scaled_sums(node, rate, /*symmetric=*/false);
  return make_reducer(std::move(node));
}

// The update is that of Youngs and Cramer, and the merge that of Chan, Golub and LeVeque.
Reducer spread_reducer(Type type, Type count_type) {
  ReducerNode node = named("spread", type);
  add_cell(node, "sum", number(0, type));
  add_cell(node, "squares", number(0, type));
  add_cell(node, "count", integer(0, count_type));
  const Expr one = number(1, type);
  const Expr sum = load(node.ours[0]);
  const Expr count = cast(type, load(node.ours[2]));
  const Expr their_count = cast(type, ref(node.theirs[2]));
  const auto fold = [&](const Expr& difference, const Expr& weight, const Expr& squares) {
    const Var gap = make_var("gap", type);
    const Var share = make_var("weight", type);
    return sequence(
        {let(share, weight), let(gap, difference),
         store(node.ours[1], {}, squares + ref(gap) * ref(share) * ref(gap)),
         store(node.ours[0], {}, sum + ref(node.theirs[0])),
         store(node.ours[2], {}, combine(StoreOp::Add, load(node.ours[2]), ref(node.theirs[2])))});
  };
  node.merge =
      fold(ref(node.theirs[0]) / maximum(their_count, one) - sum / maximum(count, one),
           count * their_count / maximum(count + their_count, one), load(node.ours[1]) + ref(node.theirs[1]));
  // The two divisions use only the count, so neighbouring outputs share them.
  const Var inverse = make_var("inverse", type);
  node.update =
      sequence({let(inverse, one / maximum(count, one)),
                fold(ref(node.theirs[0]) - sum * ref(inverse), count / (count + one), load(node.ours[1]))});
  return make_reducer(std::move(node));
}

Stmt reset(const Accumulator& accumulator) {
  std::vector<Stmt> stores;
  stores.reserve(accumulator.state.size());
  for (size_t cell = 0; cell < accumulator.state.size(); ++cell)
    stores.push_back(store(accumulator.state[cell], {}, accumulator.reducer->identity[cell]));
  return sequence(stores);
}

Stmt update(const Accumulator& accumulator, const std::vector<Expr>& element) {
  const ReducerNode& reducer = *accumulator.reducer;
  return instantiate(reducer.update ? reducer.update : reducer.merge, accumulator, element);
}

Stmt merge_into(const Accumulator& accumulator, const std::vector<Expr>& other) {
  return instantiate(accumulator.reducer->merge, accumulator, other);
}

Expr combine(StoreOp op, const Expr& old_value, const Expr& value) {
  if (op == StoreOp::Assign) return value;
  if (op == StoreOp::Add && value->type == Type::Bool) return binary(BinaryOp::BitOr, old_value, value);
  const BinaryOp combines = kStoreOps[op].combines;
  return binary(combines, old_value, value, is_ring(combines) && !is_float(value->type));
}

ReduceOp reduction_for(StoreOp op) { return kStoreOps[op].reduction; }

std::optional<StoreOp> store_for(ReduceOp op) {
  for (const StoreTraits& store : kStoreOps) {
    if (store.key != StoreOp::Assign && store.reduction == op) return store.key;
  }
  return std::nullopt;
}

Stmt merge_by_shuffles(const Accumulator& accumulator, int lanes, int width, const Span& span, int stride) {
  if (lanes > 2 && accumulator.reducer->name.starts_with(kScaledSums)) {
    return merge_under_common_peak(accumulator, [&](const Accumulator& part) {
      return merge_by_shuffles(part, lanes, width, span, stride);
    });
  }
  std::vector<Stmt> steps;
  for (int distance = lanes / 2 * stride; distance >= stride; distance /= 2) {
    std::vector<Expr> others;
    for (const Buffer& cell : accumulator.state) {
      const Var other = make_var("other_" + cell->name, cell->type);
      steps.push_back(let(other, make_expr(Shuffle{load(cell), distance, width}, cell->type, span), span));
      others.push_back(ref(other));
    }
    steps.push_back(merge_into(accumulator, others));
  }
  return sequence(steps);
}

}  // namespace sparloom::ir
