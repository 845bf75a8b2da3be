#include <cuda.h>

#include "by_hand.h"

namespace bench {
namespace {

constexpr int kLanes = 32;
constexpr int kRowsInBlock = 8;
constexpr int kColumnsInLane = 2;

__global__ void __launch_bounds__(kLanes* kRowsInBlock)
    ge_spmm_by_hand(const int* __restrict__ offsets, const int* __restrict__ indices,
                    const float* __restrict__ features, float* __restrict__ out, int rows, int width) {
  __shared__ int staged[kRowsInBlock][kLanes];
  const int lane = threadIdx.x;
  const int row = blockIdx.x * kRowsInBlock + threadIdx.y;
  if (row >= rows) return;
  const int first_column = blockIdx.y * kColumnsInLane * kLanes + lane;
  const int end = offsets[row + 1];
  float sums[kColumnsInLane] = {};
  for (int chunk = offsets[row]; chunk < end; chunk += kLanes) {
    const int count = min(end - chunk, kLanes);
    if (lane < count) staged[threadIdx.y][lane] = indices[chunk + lane];
    __syncwarp();
    for (int entry = 0; entry < count; ++entry) {
      const float* neighbour = features + static_cast<size_t>(staged[threadIdx.y][entry]) * width;
#pragma unroll
      for (int k = 0; k < kColumnsInLane; ++k) {
        if (const int column = first_column + k * kLanes; column < width) sums[k] += neighbour[column];
      }
    }
    __syncwarp();
  }
#pragma unroll
  for (int k = 0; k < kColumnsInLane; ++k) {
    if (const int column = first_column + k * kLanes; column < width) {
      out[static_cast<size_t>(row) * width + column] = sums[k];
    }
  }
}

__global__ void negate_and_invert(const double* x, double* result) {
  result[0] = -*x;
  result[1] = 1 / *x;
}

__global__ void nothing() {}

}  // namespace

cudaError_t launch_ge_spmm(const int* offsets, const int* indices, const float* features, float* out,
                           int rows, int width, cudaStream_t stream) {
  constexpr int kColumnsInBlock = kColumnsInLane * kLanes;
  const dim3 grid((rows + kRowsInBlock - 1) / kRowsInBlock, (width + kColumnsInBlock - 1) / kColumnsInBlock);
  ge_spmm_by_hand<<<grid, dim3(kLanes, kRowsInBlock), 0, stream>>>(offsets, indices, features, out, rows,
                                                                   width);
  return cudaGetLastError();
}

cudaError_t launch_negate_and_invert(const double* x, double* result, cudaStream_t stream) {
  negate_and_invert<<<1, 1, 0, stream>>>(x, result);
  return cudaGetLastError();
}

cudaError_t launch_nothing(cudaStream_t stream) {
  static cudaFunction_t function = nullptr;
  static void* entry = nullptr;
  if (entry == nullptr &&
      cudaGetFuncBySymbol(&function, reinterpret_cast<const void*>(&nothing)) == cudaSuccess) {
    cudaGetDriverEntryPointByVersion("cuLaunchKernel", &entry, 12000, cudaEnableDefault, nullptr);
  }
  if (entry == nullptr) return cudaErrorSymbolNotFound;
  const auto launch = reinterpret_cast<decltype(&cuLaunchKernel)>(entry);
  return launch(function, 1, 1, 1, 32, 1, 1, 0, stream, nullptr, nullptr) == CUDA_SUCCESS ? cudaSuccess
                                                                                          : cudaErrorUnknown;
}

}  // namespace bench
