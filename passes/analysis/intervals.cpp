#include "passes/analysis/intervals.h"

#include <algorithm>
#include <bit>

namespace sparloom::passes {
namespace {

using namespace ir;

struct WideInterval {
  Wide low, high;
};

template <class Function>
WideInterval corners(Interval left, Interval right, Function function) {
  const auto [low, high] =
      std::minmax<Wide>({function(left.low, right.low), function(left.low, right.high),
                         function(left.high, right.low), function(left.high, right.high)});
  return {low, high};
}

WideInterval bound_bits(BinaryOp op, Interval left, Interval right, WideInterval all) {
  if (op == BinaryOp::BitAnd && (left.low >= 0 || right.low >= 0)) {
    return {0, std::min(left.low >= 0 ? left.high : all.high, right.low >= 0 ? right.high : all.high)};
  }
  if (left.low < 0 || right.low < 0) return all;
  return {0, (Wide{1} << std::bit_width(static_cast<uint64_t>(std::max(left.high, right.high)))) - 1};
}

WideInterval bound_wide(BinaryOp op, Interval left, Interval right, WideInterval all) {
  const bool valid_shift = right.low >= 0 && right.high < 63;
  switch (op) {
    case BinaryOp::Add:
      return corners(left, right, [](Wide a, Wide b) { return a + b; });
    case BinaryOp::Sub:
      return corners(left, right, [](Wide a, Wide b) { return a - b; });
    case BinaryOp::Mul:
      return corners(left, right, [](Wide a, Wide b) { return a * b; });
    case BinaryOp::Div:
      return right.low >= 0 && right.high > 0
                 ? corners(left, {std::max<int64_t>(right.low, 1), right.high}, floor_div)
                 : all;
    case BinaryOp::Mod:
      if (right.low < 0 || right.high == 0) return all;
      return {0, left.low >= 0 ? std::min(left.high, right.high - 1) : right.high - 1};
    case BinaryOp::Min:
      return {std::min(left.low, right.low), std::min(left.high, right.high)};
    case BinaryOp::Max:
      return {std::max(left.low, right.low), std::max(left.high, right.high)};
    case BinaryOp::BitAnd:
    case BinaryOp::BitOr:
    case BinaryOp::BitXor:
      return bound_bits(op, left, right, all);
    case BinaryOp::ShiftLeft:
      return valid_shift ? corners(left, right, [](Wide a, Wide b) { return a * (Wide{1} << b); }) : all;
    case BinaryOp::ShiftRight:
      return valid_shift ? corners(left, right, [](Wide a, Wide b) { return a >> b; }) : all;
    case BinaryOp::Pow:
    case BinaryOp::Atan2:
      break;
    case BinaryOp::Less:
    case BinaryOp::LessEqual:
    case BinaryOp::Equal:
    case BinaryOp::NotEqual:
    case BinaryOp::And:
    case BinaryOp::Or:
      return {0, 1};
  }
  return all;
}

}  // namespace

Interval hull(Interval left, Interval right) {
  return {std::min(left.low, right.low), std::max(left.high, right.high)};
}

Interval intersect(Interval left, Interval right) {
  const Interval common = {std::max(left.low, right.low), std::min(left.high, right.high)};
  return common.low <= common.high ? common : left;
}

std::optional<Interval> bound_operator(BinaryOp op, Interval left, Interval right, Type type) {
  const Interval all = range_of(type);
  const WideInterval result = bound_wide(op, left, right, {all.low, all.high});
  if (result.low < all.low || result.high > all.high) return std::nullopt;
  return Interval{static_cast<int64_t>(result.low), static_cast<int64_t>(result.high)};
}

}  // namespace sparloom::passes
