#pragma once

#include "passes/analysis/loop_tree.h"
#include "passes/schedule/draft.h"

namespace sparloom::passes {

// A reduction that may be cut into pieces, and what stands around it.
struct ReductionSite {
  ir::Stmt target;
  std::vector<Layer> layers;
  ir::Stmt before, finish;

  const ir::Range& bounds() const { return std::get<ir::Range>(target.as<ir::For>()->domain); }
};

// Refuses a reduction that may not.
ReductionSite site_of(const ir::Var& reduction, const Draft& draft);

}  // namespace sparloom::passes
