// The gradient of a kernel as text, which is then read like any other kernel's.
#pragma once

#include "frontend/lang/syntax.h"

namespace sparloom::derive {

// As passes/gradient/gradient.h describes them.
struct GradientTexts {
  std::string whole, forward, backward;
};

// Type parameters that `fixed` leaves open stay generic. Throws ir::UserError.
GradientTexts write_gradient(const lang::syntax::Kernel& kernel,
                             const std::vector<std::string>& with_respect_to,
                             const lang::syntax::TypeArguments& fixed);

}  // namespace sparloom::derive
