// What every caller of cuSPARSE needs.
#pragma once

#include <cusparse.h>
#include <fmt/format.h>

#include "bench/gpu/machine.h"

namespace bench {

constexpr cusparseOperation_t kAsItIs = CUSPARSE_OPERATION_NON_TRANSPOSE;

inline void require(cusparseStatus_t status) {
  if (status != CUSPARSE_STATUS_SUCCESS) {
    throw std::runtime_error(fmt::format("cuSPARSE: {}", cusparseGetErrorString(status)));
  }
}

inline cudaDataType type_of(const sl::DenseView& view) {
  if (view.type == sl::f16) return CUDA_R_16F;
  return view.type == sl::f32 ? CUDA_R_32F : CUDA_R_64F;
}

inline std::shared_ptr<cusparseSpMatDescr> describe(const sl::SparseView& a) {
  cusparseSpMatDescr_t descriptor = nullptr;
  require(cusparseCreateCsr(&descriptor, a.rows, a.columns, a.indices.shape[0], pointer_of(a.offsets),
                            pointer_of(a.indices), pointer_of(a.values), CUSPARSE_INDEX_32I,
                            CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO, type_of(a.values)));
  return {descriptor, cusparseDestroySpMat};
}

}  // namespace bench
