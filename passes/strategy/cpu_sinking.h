#pragma once

#include "passes/strategy/cpu_mapping.h"

namespace sparloom::passes {

// Sinks the mapping's outputs and heads, whose loops must by now be one tile each, and vectorises what that
// leaves.
void sink_and_vectorise(ScheduleWriter& writer, const Shape& shape, const CpuMapping& mapping,
                        const ir::CpuMachine& machine);

}  // namespace sparloom::passes
