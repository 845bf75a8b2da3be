// A list's entries, grouped by their coordinates on some axes. The groups are the rows of a pattern whose
// columns are the entries' numbers. Coordinates are hashed to a row, so that the table is no larger than the
// list, whatever its extents. A row may therefore also hold entries of other groups.
#pragma once

#include "ir/nodes.h"

namespace sparloom::passes::coiteration {

// For a list with fewer than twice `entries`, which is a power of two.
ir::Buffer make_fibres(std::string name, int64_t entries, const ir::Span& span);

// The row that has all the entries with these coordinates, in their stored order.
ir::Walk fibre_at(const ir::Buffer& fibres, const std::vector<ir::Expr>& coordinates);

}  // namespace sparloom::passes::coiteration
