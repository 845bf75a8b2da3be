// The chain rule for what combines many terms: reductions, and stores that may meet in a cell.
#pragma once

#include "passes/gradient/derivatives.h"
#include "passes/gradient/keeper.h"

namespace sparloom::passes::gradient {

// What the rules need to store values of their own.
struct Workshop {
  Variables& variables;
  Keeper& keeper;
  std::vector<Version>& versions;
  bool stores_exactly = true;  // a tensor's type is the one that it will run with
};

// For a flow into a Reduce.
std::vector<Flow> flows_to_terms(const Flow& flow, Workshop& workshop);

// To the values of the version's formulas, and to its base. `adjoint` is the gradient of its tensor.
std::vector<Flow> flows_to_sources(const Version& version, const ir::Buffer& adjoint, Workshop& workshop);

// An assignment that may store to a cell several times, made to store only in the last of those iterations.
Formula with_last_writer_alone(Formula formula, Workshop& workshop);

// Whether two kernels that compute the term get the same bits. A sum may be reordered, or fused with a
// product.
bool is_reproducible(const ir::Expr& term);

// The product of all terms but one, from the whole product, that of the terms which are not zero, and the sum
// and the number of those which are.
ir::Expr product_of_others(const ir::Expr& term, const ir::Expr& whole, const ir::Expr& nonzero,
                           const ir::Expr& zero_sum, const ir::Expr& zeros);

}  // namespace sparloom::passes::gradient
