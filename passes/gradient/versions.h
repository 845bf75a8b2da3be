#pragma once

#include "passes/gradient/variables.h"

namespace sparloom::passes::gradient {

// A program in which nothing is overwritten once it has been read.
struct Versions {
  std::vector<Version> all;               // each reads only inputs and those before it
  std::map<ir::Buffer, ir::Buffer> last;  // of each output and inout
};

// Lets and scalar locals give way to their values, and `names` gains their names. Throws ir::UserError at
// what has no such form: a `while`, a `fetch_add`, a `shared` array, or a loop whose order matters.
Versions versions_of(const ir::Program& program, Variables& variables, Names& names);

// Throws ir::UserError if the expression, with all that it shares written out, is too large to work on.
void require_modest(const ir::Expr& expr, const ir::Span& span);
[[noreturn]] void refuse(const ir::Span& span, std::string_view reason);

}  // namespace sparloom::passes::gradient
