#pragma once

#include "frontend/lang/tokens.h"

namespace sparloom::lang {

// Each reads from the next token on.
syntax::Expr read_expression(Tokens& tokens);
syntax::Domain read_domain(Tokens& tokens);

// Each reads all of the tokens.
syntax::Kernel read_kernel(Tokens tokens);
ir::Schedule read_schedule(Tokens tokens);

}  // namespace sparloom::lang
