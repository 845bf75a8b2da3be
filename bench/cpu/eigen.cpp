#include <Eigen/Dense>
#include <Eigen/Sparse>

#include "bench/cpu/peers.h"

namespace bench {
namespace {

using Dense = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

template <class T>
auto mapped(const Matrix& a, const T* values) {
  return Eigen::Map<const Eigen::SparseMatrix<T, Eigen::RowMajor, int32_t>>(
      a.rows, a.columns, a.entries(), a.offsets.data(), a.indices.data(), values);
}

Call spmm(const Matrix& a, const float* b, float* c, int64_t width) {
  return [=, &a] {
    Eigen::Map<Dense>(c, a.rows, width).noalias() =
        mapped(a, a.values.data()) * Eigen::Map<const Dense>(b, a.columns, width);
  };
}

Call spmv(const Matrix& a, const double* values, bool transposed, const double* x, double* y) {
  using Input = Eigen::Map<const Eigen::VectorXd>;
  using Output = Eigen::Map<Eigen::VectorXd>;
  if (transposed)
    return [=, &a] { Output(y, a.columns).noalias() = mapped(a, values).transpose() * Input(x, a.rows); };
  return [=, &a] { Output(y, a.rows).noalias() = mapped(a, values) * Input(x, a.columns); };
}

Call gemm(const GemmShape& shape, const float* a, const float* b, float* c) {
  return [=] {
    Eigen::Map<Dense>(c, shape.m, shape.n).noalias() =
        Eigen::Map<const Dense>(a, shape.m, shape.k) * Eigen::Map<const Dense>(b, shape.k, shape.n);
  };
}

using Sparse = Eigen::SparseMatrix<double, Eigen::RowMajor, int32_t>;

SparseCall product(const Operand& a, const Operand& b) {
  return [=] { return Sparse(mapped(a.pattern, a.values) * mapped(b.pattern, b.values)).nonZeros(); };
}

SparseCall sum(const Operand& a, const Operand& b) {
  return [=] { return Sparse(mapped(a.pattern, a.values) + mapped(b.pattern, b.values)).nonZeros(); };
}

}  // namespace

Library eigen(int threads) {
  Eigen::setNbThreads(threads);
  return {"Eigen", spmm, spmv, gemm, product, sum};
}

Call plain_gather(int threads, int64_t side, const float* source, const int64_t* index, float* out) {
  return [=] {
#pragma omp parallel for num_threads(threads)
    for (int64_t i = 0; i < side; ++i) {
      for (int64_t j = 0; j < side; ++j) out[i * side + j] = source[index[i * side + j] * side + j];
    }
  };
}

}  // namespace bench
