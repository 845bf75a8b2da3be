// The libraries that Sparloom is compared with. Each function does all its preparation, and gives the call to
// be timed. Dense matrices are row-major with no gaps.
#pragma once

#include <functional>

#include "bench/common/matrices.h"

namespace bench {

using Call = std::function<void()>;

// A matrix with values in f64.
struct Operand {
  const Matrix& pattern;
  const double* values = nullptr;
};
// Allocates a sparse result with sorted rows, and gives its number of entries.
using SparseCall = std::function<int64_t()>;

struct Library {
  std::string name;
  Call (*spmm)(const Matrix& a, const float* b, float* c, int64_t width);
  Call (*spmv)(const Matrix& a, const double* values, bool transposed, const double* x, double* y);
  Call (*gemm)(const GemmShape& shape, const float* a, const float* b, float* c);
  SparseCall (*product)(const Operand& a, const Operand& b);
  SparseCall (*sum)(const Operand& a, const Operand& b);
};

Library eigen(int threads);
// Defined only if the build found MKL.
Library mkl(int threads);

// out[i, j] = source[index[i, j], j] as a user would write it, with OpenMP.
Call plain_gather(int threads, int64_t side, const float* source, const int64_t* index, float* out);

}  // namespace bench
