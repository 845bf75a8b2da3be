// How much code unrolling makes.
#pragma once

#include "ir/nodes.h"

namespace sparloom::passes {

// In one loop. More are too much even for the passes.
constexpr double kMostUnrolledNodes = 100'000;

// Whether it is a loop whose body is written out for each iteration.
bool is_expanded(const ir::Stmt& stmt);
// The number of nodes once such loops have been.
double expanded_size(const ir::Stmt& stmt);

}  // namespace sparloom::passes
