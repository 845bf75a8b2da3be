// A list's entries, grouped by their coordinates on some axes. The groups are the rows of a pattern whose
// columns are the entries' numbers. Coordinates are hashed to a row, so that the table's size follows the
// list's length and not its extents. A row may therefore also hold entries of other groups.
#pragma once

#include "passes/coiteration/sources.h"

namespace sparloom::passes::coiteration {

// `entries` is the list's length rounded down to a power of two, and at least 1.
ir::Buffer make_fibres(std::string name, int64_t entries, const ir::Span& span);

// The statement that decides the pattern: it gives each entry of the list a place in its row.
ir::Stmt fill_fibres(const ir::Buffer& fibres, const ir::Buffer& list, const std::vector<size_t>& axes,
                     Sources& sources);

// The row that has all the entries with these coordinates, in their stored order.
ir::Walk fibre_at(const ir::Buffer& fibres, const std::vector<ir::Expr>& coordinates);

}  // namespace sparloom::passes::coiteration
