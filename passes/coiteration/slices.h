// The part of a body that some of its results need.
#pragma once

#include <set>

#include "ir/nodes.h"

namespace sparloom::passes::coiteration {

// Keeps the stores to these buffers, and all that they depend on.
ir::Stmt slice_for(const ir::Stmt& root, std::set<ir::Buffer> needed);

// Every tensor that is read, written or walked.
std::set<ir::Buffer> tensors_in(const ir::Stmt& root);

// Gives each loop and reduction a variable of its own.
ir::Stmt with_separate_variables(const ir::Stmt& root);

}  // namespace sparloom::passes::coiteration
