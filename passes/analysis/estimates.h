// What the host knows before any launch.
#pragma once

#include "ir/nodes.h"

namespace sparloom::passes {

// Whether the host can evaluate `expr` from sizes and counts alone.
bool is_static(const ir::Expr& expr);
bool is_static(const ir::Range& bounds);
// Whether it may differ between a plan's runs because a size does.
bool uses_dynamic_size(const ir::Expr& expr);
// For a static expression.
int64_t estimate(const ir::Expr& expr);
// The same as a factor or a divisor: at least 1.
double estimated_count(const ir::Expr& expr);

// Guesses for a loop that nothing bounds. A length that is read for each point tends to be short, and a
// count of steps that the caller passes may well be long.
constexpr double kTypicalLength = 16;
constexpr double kTypicalSteps = 4096;

// A loop's iterations, from its domain alone, and at least 1. After lowering, `TripCounts` knows more.
double estimated_trips(const ir::Domain& domain);

}  // namespace sparloom::passes
