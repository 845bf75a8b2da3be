// The values of a matrix whose pattern has been found.
#pragma once

#include "passes/coiteration/statements.h"
#include "passes/coiteration/workbench.h"

namespace sparloom::passes::coiteration {

// For the statements that decided the patterns of these matrices. It sets each of their values.
ir::Stmt values_of_new_patterns(const std::set<ir::Buffer>& matrices, const std::vector<ir::Stmt>& statements,
                                Joiner& joiner, Workbench& bench);

// For plain loops that update the tensor at places of its pattern, which need not be entries of their walks.
ir::Stmt at_sought_places(const ir::Stmt& root, const ir::Buffer& tensor, bool is_first, Workbench& bench);

}  // namespace sparloom::passes::coiteration
