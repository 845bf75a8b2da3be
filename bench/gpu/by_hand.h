// Kernels written by hand in CUDA. Each function launches one, and returns the launch's status.
#pragma once

#include <cuda_runtime_api.h>

namespace bench {

// The algorithm of examples/ge_spmm.loom, with no index checks.
cudaError_t launch_ge_spmm(const int* offsets, const int* indices, const float* features, float* out,
                           int rows, int width, cudaStream_t stream);

// Sets result[0] to -x and result[1] to 1 / x, which cuBLAS cannot do without a copy to the host.
cudaError_t launch_negate_and_invert(const double* x, double* result, cudaStream_t stream);

// An empty kernel, launched straight through the driver: the least that a launch costs the host.
cudaError_t launch_nothing(cudaStream_t stream);

}  // namespace bench
