// Visiting the elements of a caller's views, which are checked on the way.
#pragma once

#include <functional>

#include "frontend/io/number.h"
#include "sparloom/array.h"

namespace sparloom::io {

// In row-major order, on any device and with any strides.
void for_each_element(const DenseView& array, const std::function<void(Number)>& visit);

// Of an array on the host.
Number element_at(const DenseView& array, std::initializer_list<int64_t> place);

// The same matrix on the host, with no room after its last entry. It may borrow the view's memory.
SparseMatrix checked_matrix(const SparseView& view);
CooTensor checked_tensor(const CooView& view);

// In stored order, for a result of those two or of a reader. A pattern gives ones, and a block all its
// elements.
void for_each_entry(const SparseMatrix& matrix,
                    const std::function<void(int64_t row, int64_t column, Number value)>& visit);
void for_each_entry(const CooTensor& tensor,
                    const std::function<void(std::span<const int64_t> place, Number value)>& visit);

}  // namespace sparloom::io
