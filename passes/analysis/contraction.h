// Finds the products in a nest: which operands a reduction combines, and along which axes it reuses each.
#pragma once

#include "passes/analysis/shape.h"

namespace sparloom::passes {

// A reduction whose operands each ignore one of two free axes, as a matrix product's do. So a tile of those
// axes needs only a strip of each. Any other free axis is a batch.
struct Contraction {
  const Axis* row = nullptr;
  const Axis* column = nullptr;
  std::vector<ir::Buffer> operands;  // all that change along the reduction
};

// Whether no operand of the reduction changes along both axes.
bool separates(const Shape& shape, const Axis& row, const Axis& column);

// Those in which both axes have an operand of their own, with the innermost axes first.
std::vector<Contraction> contractions_of(const Shape& shape);

}  // namespace sparloom::passes
