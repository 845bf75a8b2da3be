#pragma once

#include "ir/facts.h"
#include "ir/nodes.h"

namespace sparloom::passes {

// Tiles cannot reach a product inside an arm of a `select`. On a GPU, this names it before its statement,
// with the arm's condition as a filter, so that it still reads nothing where the arm is not taken.
ir::Stmt filter_masked_products(const ir::Stmt& nest, const ir::Options& options);

}  // namespace sparloom::passes
