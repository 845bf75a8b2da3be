#pragma once

#include "frontend/lang/syntax.h"
#include "sparloom/program.h"

namespace sparloom {

// The program as it stands now. Throws ir::UserError if it was built in C++ and does not pass the checker.
// A generic one gets typical types.
ir::Program checked_program(const Program& program);

// What `checked_program` works from: the syntax tree, and the warnings from recording it in C++.
const lang::syntax::Kernel& written_kernel(const Program& program);
std::vector<ir::Note> recording_warnings(const Program& program);

}  // namespace sparloom
