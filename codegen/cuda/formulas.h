// Sizes and shapes as comments give them.
#pragma once

#include <string>
#include <vector>

#include "ir/nodes.h"

namespace sparloom::codegen::cuda {

// In the language's own spelling, where every size is an i64.
std::string formula(const ir::Expr& extent);
std::vector<std::string> formulas(const std::vector<ir::Expr>& extents);

// "a x (b + 1)", without the factors of 1 at the end.
std::string product_text(std::vector<std::string> factors);

}  // namespace sparloom::codegen::cuda
