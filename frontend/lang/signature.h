#pragma once

#include "frontend/lang/expressions.h"

namespace sparloom::lang {

// Declares the parameters and the sizes that their shapes name, and lists both in `program`.
void check_signature(const std::vector<syntax::Parameter>& parameters, Context& context,
                     ir::Program& program);

void require_rank(const syntax::Name& tensor, size_t rank);

}  // namespace sparloom::lang
