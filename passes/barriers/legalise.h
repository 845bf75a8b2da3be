#pragma once

#include "passes/barriers/cover.h"

namespace sparloom::passes::barriers {

// The outline's body with `barriers` in their gaps, in place of those written, and with each opened branch
// and loop rewritten so that whole groups reach them. No barrier moves past a statement. Says what that
// costs.
ir::Stmt legalise(const Outline& outline, const Cover& cover, const std::map<int, ir::Stmt>& barriers,
                  std::vector<ir::Note>& remarks);

}  // namespace sparloom::passes::barriers
