#pragma once

#include "passes/strategy/writer.h"

namespace sparloom::passes {

// For a nest whose loops run in order only because its one store may hit a cell twice. Nothing for any other,
// or if an ordinary mapping does as well. With `shares_cells`, each thread may own a part of the tensor.
Choices write_ordered_scatter(const Draft& draft, const Shape& shape, bool shares_cells);

}  // namespace sparloom::passes
