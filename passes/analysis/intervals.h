#pragma once

#include <optional>

#include "ir/nodes.h"

namespace sparloom::passes {

__extension__ using Wide = __int128;

// Rounds down. The divisor is positive.
constexpr Wide floor_div(Wide dividend, Wide divisor) {
  return dividend / divisor - (dividend % divisor < 0 ? 1 : 0);
}

ir::Interval hull(ir::Interval left, ir::Interval right);
// The common part, or `left` if there is none, since code where that happens never runs.
ir::Interval intersect(ir::Interval left, ir::Interval right);

// Bounds an integer operator's result on unbounded integers; nothing if that may not fit `type`.
std::optional<ir::Interval> bound_operator(ir::BinaryOp op, ir::Interval left, ir::Interval right,
                                           ir::Type type);

}  // namespace sparloom::passes
