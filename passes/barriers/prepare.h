// Rewrites that give each barrier a gap to stand in.
#pragma once

#include "passes/barriers/outline.h"

namespace sparloom::passes::barriers {

// Moves what conditions and loop bounds read from `watched` buffers into statements of its own.
ir::Stmt separate_control_loads(const ir::Stmt& body, const std::set<ir::Buffer>& watched);

// Expands the Unroll loops that hold a hazard or a barrier, so that each copy is judged by its own indices.
// Null if there are none.
ir::Stmt expand_unrolled_hazards(const Outline& outline);

// Turns each statement that overwrites what another thread reads in it into a load and a store.
// Null if there are none.
ir::Stmt separate_loads_from_stores(const Outline& outline);

}  // namespace sparloom::passes::barriers
