#pragma once

#include "frontend/lang/syntax.h"
#include "passes/gradient/gradient.h"

namespace sparloom::derive {

// The kernel in the text language. `original` gives the types of the parameters that have models, and those
// of its type parameters that `fixed` leaves open stay generic.
std::string write_kernel(const passes::gradient::Derived& kernel, const lang::syntax::Kernel& original,
                         const lang::syntax::TypeArguments& fixed);

}  // namespace sparloom::derive
