#pragma once

#include <map>
#include <string>

#include "ir/nodes.h"

namespace sparloom::codegen::cuda {

// A sentence for each statement that starts a phase of the body: a loop, or a store that others can see, with
// the declarations that lead up to it.
std::map<const ir::StmtNode*, std::string> describe_phases(const ir::Stmt& body);

}  // namespace sparloom::codegen::cuda
