#pragma once

#include "frontend/backend/backend.h"
#include "runtime/sim/sim.h"

namespace sparloom::backend {

// Prepares a launch, and gives what runs it.
using Interpreter = std::function<std::function<void(const sim::Invocation&)>(const ir::Launch&)>;

// The simulator's back end with another interpreter in its place, such as the lockstep reference.
std::shared_ptr<Backend> make_sim_backend(const CompileOptions& options, Interpreter interpreter);

}  // namespace sparloom::backend
