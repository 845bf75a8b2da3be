// The text language. Each function throws ir::UserError at the first fault in its text.
#pragma once

#include <string>

#include "frontend/lang/limits.h"
#include "ir/program.h"

namespace sparloom::lang {

// Parses and checks one kernel. `file_name` appears in messages only.
ir::Program parse_program(std::string text, std::string file_name);

// Parses rewrites, either bare or inside one `schedule cuda { }` or `schedule cpu { }`.
ir::Schedule parse_schedule(std::string text, std::string file_name = "<schedule>");

}  // namespace sparloom::lang
