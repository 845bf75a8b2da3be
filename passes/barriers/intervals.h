#pragma once

#include "passes/analysis/intervals.h"
#include "passes/barriers/values.h"

namespace sparloom::passes::barriers {

// Nothing if an end does not fit 64 bits.
std::optional<ir::Interval> interval_of(Wide low, Wide high);

// Holds every result of an integer operator on operands of `type` in these intervals.
ir::Interval bound(ir::BinaryOp op, const ir::Interval& left, const ir::Interval& right, ir::Type type);

}  // namespace sparloom::passes::barriers
