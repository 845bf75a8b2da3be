// Smooths features over a ring with an exported SpMM. The program needs nvcc, and nothing of Sparloom's:
//
//   sparloom export spmm.loom --size N=64 -o kernels
//   nvcc -std=c++17 -arch=native -I kernels exported_spmm.cu kernels/spmm.cu && ./a.out
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "spmm.h"

constexpr int kVertices = 10000;
constexpr int kFeatures = 64;
constexpr int kEntries = 2 * kVertices;

void require(sl_status status) {
  if (status == SL_OK) return;
  std::fprintf(stderr, "error: %s\n", spmm_error());
  std::exit(1);
}

void require(cudaError_t error) {
  if (error == cudaSuccess) return;
  std::fprintf(stderr, "error: %s\n", cudaGetErrorString(error));
  std::exit(1);
}

template <class T>
T* upload(const std::vector<T>& values) {
  T* memory = nullptr;
  require(cudaMalloc(&memory, values.size() * sizeof(T)));
  require(cudaMemcpy(memory, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
  return memory;
}

int main() {
  // The code was made for widths that 64 divides, and says so. This needs no GPU.
  size_t bytes = 0;
  if (spmm_workspace_bytes(kVertices, kVertices, 50, kEntries, &bytes) != SL_BAD_SIZE) return 1;
  std::printf("refused: %s\n", spmm_error());
  require(spmm_workspace_bytes(kVertices, kVertices, kFeatures, kEntries, &bytes));

  if (int gpus = 0; cudaGetDeviceCount(&gpus) != cudaSuccess || gpus == 0) {
    std::puts("there is no GPU to run on");
    return 0;
  }

  // Each vertex takes the mean of its two neighbours.
  std::vector<int32_t> offsets = {0}, neighbours;
  std::vector<float> features;
  for (int vertex = 0; vertex < kVertices; ++vertex) {
    neighbours.insert(neighbours.end(), {(vertex + kVertices - 1) % kVertices, (vertex + 1) % kVertices});
    offsets.push_back(2 * (vertex + 1));
    for (int feature = 0; feature < kFeatures; ++feature) features.push_back(vertex % 7 + feature);
  }
  const int32_t* a_offsets = upload(offsets);
  const float* a_values = upload(std::vector<float>(kEntries, 0.5f));
  const float* b = upload(features);
  float* c = upload(std::vector<float>(features.size()));
  void* workspace = upload(std::vector<char>(bytes));
  const auto multiply = [&](const int32_t* a_indices) {
    require(spmm_launch(kVertices, kVertices, kFeatures, kEntries, a_offsets, a_indices, a_values, b, c,
                        workspace, bytes, /*stream=*/nullptr));
    return spmm_check(/*stream=*/nullptr);
  };

  require(multiply(upload(neighbours)));
  std::vector<float> smoothed(features.size());
  require(cudaMemcpy(smoothed.data(), c, smoothed.size() * sizeof(float), cudaMemcpyDeviceToHost));
  for (size_t at = 0; at < smoothed.size(); ++at) {
    const auto of_neighbour = [&](int side) {
      return features[neighbours[at / kFeatures * 2 + side] * kFeatures + at % kFeatures];
    };
    if (smoothed[at] != (of_neighbour(0) + of_neighbour(1)) / 2) return 1;
  }
  std::puts("the product is right");

  // A bad index is found as the kernel runs.
  neighbours[123] = kVertices;
  if (multiply(upload(neighbours)) != SL_BAD_DATA) return 1;
  std::printf("reported: %s\n", spmm_error());
}
