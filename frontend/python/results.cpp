#include "results.h"

#include <algorithm>
#include <vector>

namespace nb = nanobind;

namespace sparloom::python {

nb::ndarray<nb::array_api> lent(const Array& array) {
  const nb::capsule owner(new Array(array), [](void* held) noexcept { delete static_cast<Array*>(held); });
  const std::vector<size_t> extents(array.shape().begin(), array.shape().end());
  const Device device = array.view().device;
  return {array.data(),
          extents.size(),
          extents.data(),
          owner,
          nullptr,
          dlpack_type(array.type()),
          device.is_host() ? nb::device::cpu::value : nb::device::cuda::value,
          std::max(device.ordinal, 0)};
}

nb::list parts_of(const SparseMatrix& matrix) {
  nb::list parts;
  for (const int64_t number : {static_cast<int64_t>(matrix.format), matrix.rows, matrix.columns})
    parts.append(number);
  for (const Array* array : {&matrix.offsets, &matrix.indices, &matrix.values}) parts.append(lent(*array));
  return parts;
}

}  // namespace sparloom::python
