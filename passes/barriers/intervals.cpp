#include "passes/barriers/intervals.h"

#include <algorithm>

#include "ir/evaluate.h"

namespace sparloom::passes::barriers {
namespace {

using namespace ir;

Interval truth(bool always, bool never) { return {always ? 1 : 0, never ? 0 : 1}; }

// Or and Xor change only the bits that the smaller operand can have.
std::optional<Interval> bound_bits(const Interval& left, const Interval& right) {
  if (left.low < 0 || right.low < 0) return std::nullopt;
  const Interval& larger = left.high < right.high ? right : left;
  // Widening to the operands' spreads gives neighbouring threads the same aligned interval.
  const int64_t changing =
      std::max({std::min(left.high, right.high), left.high - left.low, right.high - right.low});
  const auto mask =
      static_cast<int64_t>((uint64_t{1} << std::bit_width(static_cast<uint64_t>(changing))) - 1);
  return Interval{larger.low & ~mask, larger.high | mask};
}

// Decides conditions too, and keeps the high bits of an Or or a Xor, which tell one warp's cells from
// another's.
std::optional<Interval> unwrapped(BinaryOp op, const Interval& left, const Interval& right, Type type) {
  const bool apart = left.high < right.low || right.high < left.low;
  switch (op) {
    case BinaryOp::Less:
      return truth(left.high < right.low, left.low >= right.high);
    case BinaryOp::LessEqual:
      return truth(left.high <= right.low, left.low > right.high);
    case BinaryOp::Equal:
      return truth(false, apart);
    case BinaryOp::NotEqual:
      return truth(apart, false);
    case BinaryOp::And:
      return bound_operator(BinaryOp::Min, left, right, type);
    case BinaryOp::Or:
      return bound_operator(BinaryOp::Max, left, right, type);
    case BinaryOp::BitOr:
    case BinaryOp::BitXor:
      return bound_bits(left, right);
    default:
      return bound_operator(op, left, right, type);
  }
}

}  // namespace

std::optional<Interval> interval_of(Wide low, Wide high) {
  if (low < Interval().low || high > Interval().high) return std::nullopt;
  return Interval{static_cast<int64_t>(low), static_cast<int64_t>(high)};
}

Interval bound(BinaryOp op, const Interval& left, const Interval& right, Type type) {
  if (left.low == left.high && right.low == right.high && is_defined(op, right.low, type)) {
    const int64_t result = apply(op, left.low, right.low, type);
    return {result, result};
  }
  const Interval all = range_of(is_predicate(op) ? Type::Bool : type);
  const auto result = unwrapped(op, left, right, type);
  return result && all.contains(*result) ? *result : all;
}

}  // namespace sparloom::passes::barriers
