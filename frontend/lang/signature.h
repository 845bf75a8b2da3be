#pragma once

#include "frontend/lang/expressions.h"

namespace sparloom::lang {

// Declares the parameters and the sizes that their shapes name, and lists both in `program`.
void check_signature(const std::vector<syntax::Parameter>& parameters, Context& context,
                     ir::Program& program);

// The buffer of a `temp`. A new name in its shape is a size, as it would be in the signature.
ir::Buffer check_temporary(const syntax::Parameter& tensor, Context& context, ir::Program& program);

void require_rank(const syntax::Name& tensor, size_t rank);

}  // namespace sparloom::lang
