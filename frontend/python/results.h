// Memory of the library's that Python gets to keep.
#pragma once

#include "sparloom/array.h"
#include "tensors.h"

namespace sparloom::python {

// For a row-major array. It speaks DLPack, and shares the memory.
nanobind::ndarray<nanobind::array_api> lent(const Array& array);

// [format, rows, columns, offsets, indices, values]
nanobind::list parts_of(const SparseMatrix& matrix);

}  // namespace sparloom::python
