// Bands: neighbouring lines that are walked together, so that a coordinate which they share comes once.
#pragma once

#include "ir/inspection.h"
#include "runtime/inspect/pattern.h"

namespace sparloom::inspect {

struct Bands {
  Integers offsets, coordinates, members, cells;
};
// Unlike the inspections of tables.h, it needs all four of the request's tables.
Bands merge_lines(const ir::MergeLines& request, const Integers& offsets, const Integers& coordinates);

// LineStatistics::reuse, from a sample of the lines along the axis.
decltype(ir::LineStatistics::reuse) sample_reuse(Pattern& pattern, int axis);

}  // namespace sparloom::inspect
