#pragma once

#include "frontend/lang/syntax.h"

namespace sparloom::lang {

// Resolves names, types and domains, inlines `let` functions and adds the copies that old values need.
// Throws ir::UserError at the first fault.
ir::Program check(const syntax::Kernel& kernel);

}  // namespace sparloom::lang
