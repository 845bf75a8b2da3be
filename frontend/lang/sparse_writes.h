#pragma once

#include "ir/nodes.h"

namespace sparloom::lang {

// Refuses a store to a matrix of the caller's, or one like it, that is not to the current entry of a walk.
void check_sparse_writes(const ir::Stmt& body);

}  // namespace sparloom::lang
