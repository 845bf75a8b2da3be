#include "passes/barriers/intervals.h"

#include <algorithm>

#include "ir/evaluate.h"

namespace sparloom::passes::barriers {
namespace {

using namespace ir;

template <class Function>
std::optional<Interval> at_corners(const Interval& left, const Interval& right, Function function) {
  const auto [low, high] = std::minmax({function(left.low, right.low), function(left.low, right.high),
                                        function(left.high, right.low), function(left.high, right.high)});
  return interval_of(low, high);
}

Interval truth(bool always, bool never) { return {always ? 1 : 0, never ? 0 : 1}; }

// Or and Xor change only the bits that the smaller operand can have.
std::optional<Interval> bound_bits(const Interval& left, const Interval& right) {
  if (left.low < 0 || right.low < 0) return std::nullopt;
  const Interval& larger = left.high < right.high ? right : left;
  const auto smaller = static_cast<uint64_t>(std::min(left.high, right.high));
  const auto mask = static_cast<int64_t>((uint64_t{1} << std::bit_width(smaller)) - 1);
  return Interval{larger.low & ~mask, larger.high | mask};
}

std::optional<Interval> bound_mask(const Interval& left, const Interval& right) {
  if (left.low >= 0 && right.low >= 0) return Interval{0, std::min(left.high, right.high)};
  if (left.low >= 0 || right.low >= 0) return Interval{0, left.low >= 0 ? left.high : right.high};
  return std::nullopt;
}

// Nothing where the operator is undefined for some operands, or nothing simple is known.
std::optional<Interval> unwrapped(BinaryOp op, const Interval& left, const Interval& right, Type type) {
  const bool shift_defined = Interval{0, 8 * size_in_bytes(type) - 1}.contains(right);
  const bool single = left.low == left.high && left == right;
  const bool apart = left.high < right.low || right.high < left.low;
  switch (op) {
    case BinaryOp::Add:
      return at_corners(left, right, [](Wide a, Wide b) { return a + b; });
    case BinaryOp::Sub:
      return at_corners(left, right, [](Wide a, Wide b) { return a - b; });
    case BinaryOp::Mul:
      return at_corners(left, right, [](Wide a, Wide b) { return a * b; });
    case BinaryOp::Div:
      return right.low > 0 ? at_corners(left, right, floor_div) : std::nullopt;
    case BinaryOp::Mod:
      return right.low > 0 ? interval_of(0, right.high - 1) : std::nullopt;
    case BinaryOp::Min:
    case BinaryOp::And:
      return Interval{std::min(left.low, right.low), std::min(left.high, right.high)};
    case BinaryOp::Max:
    case BinaryOp::Or:
      return Interval{std::max(left.low, right.low), std::max(left.high, right.high)};
    case BinaryOp::BitAnd:
      return bound_mask(left, right);
    case BinaryOp::BitOr:
    case BinaryOp::BitXor:
      return bound_bits(left, right);
    case BinaryOp::ShiftLeft:
      if (!shift_defined) return std::nullopt;
      return at_corners(left, right, [](Wide a, int64_t b) { return a * (Wide{1} << b); });
    case BinaryOp::ShiftRight:
      if (!shift_defined) return std::nullopt;
      return at_corners(left, right, [](Wide a, int64_t b) { return a >> b; });
    case BinaryOp::Less:
      return truth(left.high < right.low, left.low >= right.high);
    case BinaryOp::LessEqual:
      return truth(left.high <= right.low, left.low > right.high);
    case BinaryOp::Equal:
      return truth(single, apart);
    case BinaryOp::NotEqual:
      return truth(apart, single);
  }
  throw InternalError("an unknown operator");
}

bool is_defined(BinaryOp op, int64_t right, Type type) {
  if (op == BinaryOp::Div || op == BinaryOp::Mod) return right != 0;
  if (op != BinaryOp::ShiftLeft && op != BinaryOp::ShiftRight) return true;
  return right >= 0 && right < 8L * size_in_bytes(type);
}

}  // namespace

std::optional<Interval> interval_of(Wide low, Wide high) {
  if (low < Interval().low || high > Interval().high) return std::nullopt;
  return Interval{static_cast<int64_t>(low), static_cast<int64_t>(high)};
}

Wide floor_div(Wide dividend, Wide divisor) { return dividend / divisor - (dividend % divisor < 0 ? 1 : 0); }

Interval bound(BinaryOp op, const Interval& left, const Interval& right, Type type) {
  if (left.low == left.high && right.low == right.high && is_defined(op, right.low, type)) {
    const int64_t result = apply(op, left.low, right.low, type);
    return {result, result};
  }
  const Interval all = range_of(is_predicate(op) ? Type::Bool : type);
  const auto result = unwrapped(op, left, right, type);
  return result && all.contains(*result) ? *result : all;
}

Interval hull(const Interval& left, const Interval& right) {
  return {std::min(left.low, right.low), std::max(left.high, right.high)};
}

}  // namespace sparloom::passes::barriers
