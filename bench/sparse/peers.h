// cuSPARSE's products, sums and block SpMV in f64. Its buffers and results come from a pool that keeps all
// its memory.
#pragma once

#include <sparloom/array.h>

#include "bench/gpu/machine.h"

struct cusparseContext;
struct cusparseMatDescr;
struct cusparseSpMatDescr;

namespace bench {

class Peers {
 public:
  using Call = std::function<sl::SparseMatrix()>;

  explicit Peers(const Machine& machine);

  // The default algorithm, or ALG3 where that runs out of resources.
  Call product(const sl::SparseView& a, const sl::SparseView& b) const;
  // Finds the pattern now, and its calls compute only the values. No call if cuSPARSE refuses.
  Call reused_product(const sl::SparseView& a, const sl::SparseView& b) const;
  Call sum(const sl::SparseView& a, const sl::SparseView& b) const;
  std::function<void()> block_spmv(const sl::SparseView& a, const sl::DenseView& x,
                                   const sl::DenseView& y) const;

 private:
  sl::Array allocate(sl::Type type, int64_t length) const;
  template <class Step>
  sl::Array with_buffer(const Step& step) const;
  void give_room(cusparseSpMatDescr* described, sl::SparseMatrix& matrix) const;
  sl::SparseMatrix multiply(cusparseSpMatDescr* a, cusparseSpMatDescr* b, sl::SparseMatrix c,
                            bool is_frugal) const;

  const Machine& machine_;
  std::shared_ptr<cusparseContext> handle_;
  std::shared_ptr<cusparseMatDescr> general_;
};

}  // namespace bench
