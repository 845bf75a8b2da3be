#pragma once

#include "passes/barriers/cover.h"

namespace sparloom::passes::barriers {

struct Placement {
  Cover cover;
  std::map<int, size_t> causes;  // for each gap with a barrier, a hazard that needs it as wide as it is
};

// Covers every hazard, with barriers of which none can be dropped or, unless `block_only`, narrowed.
// Barriers in the outline count for nothing, but their places are preferred.
Placement cover_hazards(const Outline& outline, const Hazards& hazards, bool block_only);

// The barrier that the user wrote after this gap, or null.
ir::Stmt written_barrier(const Outline& outline, const Arm& arm, int position);

}  // namespace sparloom::passes::barriers
