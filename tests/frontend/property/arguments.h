#pragma once

#include "sparloom/array.h"
#include "tests/frontend/property/kernels.h"

namespace sparloom::property_testing {

// One array in a random layout, fenced by bytes that no run may change.
class FencedArray {
 public:
  // With no values, it is left full of junk.
  FencedArray(Type type, const std::vector<int64_t>& shape, const std::vector<Number>& values, bool strided,
              Dice& dice, Device device);

  DenseView view() const { return view_; }
  // Row-major. `damaged` is set if a byte between or around the elements has changed.
  std::vector<Number> read(bool& damaged) const;

 private:
  Array memory_;
  DenseView view_;
  std::vector<size_t> offsets_;  // of each element, in bytes
};

// The arguments of a case. Equal seeds give equal layouts.
class CaseArguments {
 public:
  CaseArguments(const Case& of, uint64_t seed, Device device);

  std::vector<Argument> all_but(const std::vector<std::string>& left_out = {}) const;
  // Sizes, layouts and index types.
  std::string description() const;
  // The first wrong element, or nothing.
  std::string difference() const;

 private:
  SparseView matrix_view(const Tensor& matrix, Dice& dice, Device device);

  const Case& case_;
  std::map<const Tensor*, FencedArray> values_;
  std::deque<FencedArray> indices_;
  std::vector<Argument> arguments_;
};

}  // namespace sparloom::property_testing
