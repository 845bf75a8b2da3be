#pragma once

#include <set>

#include "ir/nodes.h"

namespace sparloom::codegen::cpu {

// The locals, declared inside the Vector loop, that may differ between its lanes. One copy of any other local
// serves them all: it is given the same values at the same places, by all the lanes that declared it.
std::set<ir::Buffer> varying_locals(const ir::For& vector_loop);

}  // namespace sparloom::codegen::cpu
