// Reads the offsets and coordinates of a matrix's level, with checks unless they are known to be sound.
#pragma once

#include "ir/nodes.h"

namespace sparloom::passes {

ir::Expr line_begin(const ir::Level& level, const ir::Buffer& pattern, const ir::Expr& line);
ir::Expr line_end(const ir::Level& level, const ir::Buffer& pattern, const ir::Expr& line,
                  const ir::Expr& begin);
ir::Expr coordinate_at(const ir::Level& level, const ir::Buffer& pattern, const ir::Expr& position);

}  // namespace sparloom::passes
