// cuSPARSE and cuBLAS, with descriptors, buffers and preprocessing ready before anything is timed.
#pragma once

#include "bench/common/matrices.h"
#include "bench/gpu/machine.h"

struct cusparseContext;
struct cublasContext;

namespace bench {

// One way for a peer to compute a case's result.
struct Contender {
  std::string name;
  std::function<void()> run;
  std::function<void()> collect =
      {};  // if it has a layout of its own, moves the result to where the case's is
};
using Contenders = std::vector<Contender>;

struct LsqrState {
  sl::DenseView u, v, alpha, beta;
};

// Each operation gives every algorithm that takes its operands. A matrix may be row-major or column-major.
class Vendor {
 public:
  explicit Vendor(const Machine& machine) : machine_(machine) {}

  Contenders spmm(const sl::SparseView& a, const sl::DenseView& b, const sl::DenseView& c);
  Contenders spmm_unprepared(const sl::SparseView& a, const sl::DenseView& b, const sl::DenseView& c);
  Contenders spmv(const sl::SparseView& a, bool transposed, const sl::DenseView& x, const sl::DenseView& y);
  // Writes the values of `s`.
  Contenders sddmm(const sl::SparseView& s, const sl::DenseView& x, const sl::DenseView& y);
  // `alpha` is what the state's will be before the first step.
  Contenders lsqr_step(const sl::SparseView& a, const LsqrState& state, double alpha);
  // `b` is column-major.
  Contenders gemm(const sl::DenseView& a, const sl::DenseView& b, const sl::DenseView& c);
  // The operands are packed end to end.
  Contenders grouped_gemm(const std::vector<GemmShape>& shapes, const sl::DenseView& a,
                          const sl::DenseView& b, const sl::DenseView& c);

 private:
  using Call = std::function<void()>;
  // Where an operation finds the factors of its product and of its result's old value.
  struct Factors {
    const void* product;
    const void* old;
    bool on_device;
  };

  cusparseContext* sparse();
  cublasContext* blas();
  // These give no call if cuSPARSE refuses the operands.
  Call prepare_spmm(int algorithm, bool preprocess, const sl::SparseView& a, const sl::DenseView& b,
                    const sl::DenseView& c);
  Call prepare_spmv(int algorithm, const sl::SparseView& a, bool transposed, const sl::DenseView& x,
                    const sl::DenseView& y, const Factors& factors);

  const Machine& machine_;
  std::shared_ptr<void> blas_workspace_;
  std::shared_ptr<cusparseContext> sparse_;
  std::shared_ptr<cublasContext> blas_;
};

}  // namespace bench
