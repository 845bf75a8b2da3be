#pragma once

#include "frontend/lang/syntax.h"

namespace sparloom::lang {

// Resolves names, types and domains, inlines functions and adds the copies that old values need. Throws
// ir::UserError at the first fault. `types` has a value for each type parameter.
ir::Program check(const syntax::Kernel& kernel, const syntax::TypeArguments& types);

// The same, with typical types for those that `types` leaves out, which it adds: f32, or else i64 or f64
// where the kernel needs that.
ir::Program check_with_typical_types(const syntax::Kernel& kernel, syntax::TypeArguments& types);
ir::Program check(const syntax::Kernel& kernel);

}  // namespace sparloom::lang
