#include <mkl_cblas.h>
#include <mkl_service.h>
#include <mkl_spblas.h>

#include <memory>
#include <stdexcept>

#include "bench/cpu/peers.h"

namespace bench {
namespace {

constexpr matrix_descr kGeneral = {.type = SPARSE_MATRIX_TYPE_GENERAL};
constexpr int kExpectedCalls = 100'000;  // so that MKL finds any preparation worth while

using Handle = std::shared_ptr<sparse_matrix>;

void require(sparse_status_t status) {
  if (status != SPARSE_STATUS_SUCCESS) throw std::runtime_error("MKL gave status " + std::to_string(status));
}

template <class T, class Create>
Handle handle_for(const Matrix& a, const T* values, Create create) {
  auto* offsets = const_cast<int32_t*>(a.offsets.data());
  sparse_matrix_t handle = nullptr;
  require(create(&handle, SPARSE_INDEX_BASE_ZERO, static_cast<int>(a.rows), static_cast<int>(a.columns),
                 offsets, offsets + 1, const_cast<int32_t*>(a.indices.data()), const_cast<T*>(values)));
  return {handle, mkl_sparse_destroy};
}

Call spmm(const Matrix& a, const float* b, float* c, int64_t width) {
  constexpr auto kOperation = SPARSE_OPERATION_NON_TRANSPOSE;
  const auto n = static_cast<int>(width);
  const Handle handle = handle_for(a, a.values.data(), mkl_sparse_s_create_csr);
  require(
      mkl_sparse_set_mm_hint(handle.get(), kOperation, kGeneral, SPARSE_LAYOUT_ROW_MAJOR, n, kExpectedCalls));
  require(mkl_sparse_optimize(handle.get()));
  return [=] {
    require(
        mkl_sparse_s_mm(kOperation, 1, handle.get(), kGeneral, SPARSE_LAYOUT_ROW_MAJOR, b, n, n, 0, c, n));
  };
}

Call spmv(const Matrix& a, const double* values, bool transposed, const double* x, double* y) {
  const auto operation = transposed ? SPARSE_OPERATION_TRANSPOSE : SPARSE_OPERATION_NON_TRANSPOSE;
  const Handle handle = handle_for(a, values, mkl_sparse_d_create_csr);
  require(mkl_sparse_set_mv_hint(handle.get(), operation, kGeneral, kExpectedCalls));
  require(mkl_sparse_optimize(handle.get()));
  return [=] { require(mkl_sparse_d_mv(operation, 1, handle.get(), kGeneral, x, 0, y)); };
}

Call gemm(const GemmShape& shape, const float* a, const float* b, float* c) {
  return [=, m = static_cast<int>(shape.m), k = static_cast<int>(shape.k), n = static_cast<int>(shape.n)] {
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, m, n, k, 1, a, k, b, n, 0, c, n);
  };
}

template <class Operation>
SparseCall with_sorted_result(const Operand& a, const Operand& b, Operation operation) {
  const Handle left = handle_for(a.pattern, a.values, mkl_sparse_d_create_csr);
  const Handle right = handle_for(b.pattern, b.values, mkl_sparse_d_create_csr);
  return [=] {
    sparse_matrix_t made = nullptr;
    require(operation(left.get(), right.get(), &made));
    const Handle result(made, mkl_sparse_destroy);
    require(mkl_sparse_order(made));
    sparse_index_base_t base = {};
    int rows = 0;
    int columns = 0;
    std::array<int*, 3> arrays = {};
    double* values = nullptr;
    require(mkl_sparse_d_export_csr(made, &base, &rows, &columns, arrays.data(), &arrays[1], &arrays[2],
                                    &values));
    return int64_t{arrays[1][rows - 1]};
  };
}

SparseCall product(const Operand& a, const Operand& b) {
  return with_sorted_result(a, b, [](sparse_matrix_t left, sparse_matrix_t right, sparse_matrix_t* result) {
    return mkl_sparse_spmm(SPARSE_OPERATION_NON_TRANSPOSE, left, right, result);
  });
}

SparseCall sum(const Operand& a, const Operand& b) {
  return with_sorted_result(a, b, [](sparse_matrix_t left, sparse_matrix_t right, sparse_matrix_t* result) {
    return mkl_sparse_d_add(SPARSE_OPERATION_NON_TRANSPOSE, left, 1, right, result);
  });
}

}  // namespace

Library mkl(int threads) {
  mkl_set_num_threads(threads);
  return {"MKL", spmm, spmv, gemm, product, sum};
}

}  // namespace bench
