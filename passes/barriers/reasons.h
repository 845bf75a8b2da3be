// Says why each barrier is there, for `explain` and for the comment beside it.
#pragma once

#include "passes/barriers/placement.h"

namespace sparloom::passes::barriers {

struct Reasons {
  std::map<int, ir::Stmt> barriers;            // by gap
  std::vector<ir::BarrierDecision> decisions;  // in program order
};

Reasons give_reasons(const ir::Launch& launch, const Outline& outline, const Hazards& hazards,
                     const Placement& placement);

}  // namespace sparloom::passes::barriers
