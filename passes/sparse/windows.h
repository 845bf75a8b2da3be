#pragma once

#include "passes/analysis/searches.h"

namespace sparloom::passes {

// For a loop over the positions of a sorted line: those in the window, which are found by halving.
ir::Stmt within_window(const ir::For& loop, const Window& window, const ir::Span& span);

}  // namespace sparloom::passes
