#pragma once

#include "ir/program.h"
#include "sparloom/program.h"

namespace sparloom {

// The program as it stands now. Throws ir::UserError if it was built in C++ and does not pass the checker.
ir::Program checked_program(const Program& program);

}  // namespace sparloom
