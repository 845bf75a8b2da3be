// Test data as plain numbers, and the fenced memory that it is placed in.
#pragma once

#include <functional>
#include <vector>

#include "sparloom/array.h"

namespace sparloom::test {

using Numbers = std::vector<double>;

struct Dense {
  Type type = f32;
  Extents shape;
  Numbers values;   // in row-major order; if empty, NaN, or a junk integer
  Extents strides;  // how it lies in memory; empty means row-major
  int shift = 0;    // in elements, from an aligned address

  double operator()(int64_t row, int64_t column) const { return values[row * shape[1] + column]; }
  double operator[](int64_t at) const { return values[at]; }
};

struct Matrix {
  int64_t rows = 0;
  int64_t columns = 0;
  Numbers offsets, indices, values;  // as in SparseView
  Type type = f32;
  Format format = Format::csr;
  Type offset_type = i32;
  Type index_type = i32;

  // Calls `visit(row, column, position)` for each entry of a CSR matrix.
  void for_each(const std::function<void(int64_t, int64_t, int64_t)>& visit) const;
  // The same entries. In COO they come in no useful order.
  Matrix as(Format other) const;
  Matrix of(Type values_type) const;
};

Dense vector_of(Type type, const Numbers& values);
// Multiples of 1/16 from -1 to 1, the same for the same seed.
Dense random_floats(Type type, const Extents& shape, int seed = 1);
Dense random_indices(Type type, const Extents& shape, int64_t limit, int seed = 1);
Dense with_value(Dense tensor, size_t at, double value);
// CSR, with unsorted and repeated columns.
Matrix random_matrix(const std::vector<int>& row_lengths, int64_t columns, int seed = 1);

// A tensor on a device. Canaries surround it and fill its gaps.
class Placed {
 public:
  Placed(const Dense& tensor, Device device);

  const DenseView& view() const { return view_; }
  // In row-major order. Fails the test if a canary is gone.
  Numbers read() const;

 private:
  std::vector<int64_t> places_;  // of the elements, in bytes
  Array memory_;
  DenseView view_;
};

}  // namespace sparloom::test
