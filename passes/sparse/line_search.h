// Finds the line that holds an entry, where no plan has a table of that.
#pragma once

#include <functional>

#include "ir/nodes.h"

namespace sparloom::passes {

// A local that holds the number of a line.
ir::Buffer make_line_cell(const ir::Level& level);

// Sets `found` to the last line that starts at or before `position`. If the offsets do not rise it is some
// line, and still never an earlier one for a later position.
ir::Stmt search_line(const ir::Level& level, const ir::Expr& position, const ir::Buffer& found);

// `count` searches, or none if the level has no line for them to find.
ir::Expr zero_without_lines(const ir::Level& level, const ir::Expr& count);

// One step of a binary search.
struct Turn {
  ir::Expr goes_up;  // to the middle line or past it
  ir::Stmt also;     // may be null
};
// The same search, with each turn decided from the middle line and its offset.
ir::Stmt bisect_lines(const ir::Level& level, const ir::Buffer& found,
                      const std::function<Turn(const ir::Expr& middle, const ir::Expr& offset)>& turn_at);

}  // namespace sparloom::passes
