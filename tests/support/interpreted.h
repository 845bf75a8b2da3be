// Kernels for the simulator's target that run under an interpreter of the test's choice.
#pragma once

#include "frontend/backend/sim_backend.h"
#include "sparloom/program.h"

namespace sparloom::testing {

Kernel compile_interpreted(const Program& program, const CompileOptions& options,
                           backend::Interpreter interpreter);

// Adds no barriers and runs in lockstep, which defines the program's answer. It must have no `sync` that
// only some threads reach.
Kernel compile_reference(const Program& program);

}  // namespace sparloom::testing
