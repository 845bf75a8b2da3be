// The reducers of the language, and the statements that use any reducer.
#pragma once

#include "ir/nodes.h"

namespace sparloom::ir {

// One cell, for Sum, Prod, Max or Min.
Reducer plain_reducer(ReduceOp op, Type type);
// What that cell starts from.
inline Expr identity_of(ReduceOp op, Type type) { return plain_reducer(op, type)->identity[0]; }
// The best value and its place, for ArgMax or ArgMin.
Reducer place_reducer(ReduceOp op, Type type);
// A peak, and `sums` sums of terms that are weighted by exp((x - peak) * rate). The rate is positive, or null
// for 1.
Reducer softmax_reducer(Type type, size_t sums, const Expr& rate);

// A sum, the sum of its terms' squared distances from their mean, and their count.
Reducer spread_reducer(Type type, Type count_type);

Stmt reset(const Accumulator& accumulator);
// Folds in one element, given as the state that it would have alone.
Stmt update(const Accumulator& accumulator, const std::vector<Expr>& element);
// Folds in another partial state, one value for each cell. The values may be evaluated more than once.
Stmt merge_into(const Accumulator& accumulator, const std::vector<Expr>& other);

// Merges the states of each aligned group of `lanes` threads, `stride` apart, into all of them. `width`
// threads take part in the shuffles.
Stmt merge_by_shuffles(const Accumulator& accumulator, int lanes, int width, const Span& span,
                       int stride = 1);

// Whether each such store to a float rounds, so that a run of them is better done in a wider type.
constexpr bool accumulates(StoreOp op) { return op == StoreOp::Add || op == StoreOp::Mul; }
// What a store with this operator makes of the old value and the new one.
Expr combine(StoreOp op, const Expr& old_value, const Expr& value);
// The reduction that repeats a combining store, and the other way round.
ReduceOp reduction_for(StoreOp op);
std::optional<StoreOp> store_for(ReduceOp op);

}  // namespace sparloom::ir
