// The benchmarks' matrices: files, and the generated ones of the suite.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace bench {

// CSR with sorted, distinct columns in each row. The values are random, from 0.5 to 1.5, in a file's too.
struct Matrix {
  std::string name;
  int64_t rows = 0;
  int64_t columns = 0;
  std::vector<int32_t> offsets, indices;
  std::vector<float> values;

  int64_t entries() const { return std::ssize(indices); }
};

// A symmetric graph with heavy-tailed degrees and no locality. Repeated edges merge, so it comes out with a
// little under `entries` entries.
Matrix power_law(int64_t vertices, int64_t entries);
// The 27-point stencil on a cube of `side` cubed points, numbered in order and cut only at the two ends.
Matrix stencil(int64_t side);
// Each entry is absent with probability `sparsity`.
Matrix pruned_layer(int64_t rows, int64_t columns, double sparsity);

Matrix transposed(const Matrix& matrix);

// The pruned layer multiplies a 3072 x 768 matrix by a dense one of 1024 columns.
constexpr int64_t kLayerRows = 3072;
constexpr int64_t kLayerColumns = 768;
constexpr int64_t kLayerWidth = 1024;
inline constexpr std::array<double, 12> kLayerSparsities = {0.0, 0.1, 0.2, 0.3, 0.4,  0.5,
                                                            0.6, 0.7, 0.8, 0.9, 0.95, 0.99};

// An m x k matrix times a k x n one.
struct GemmShape {
  int64_t m, k, n;
};
std::vector<GemmShape> small_gemms();

// For a command line's help.
extern const char* const kMatrixHelp;
// Reads and generates, in parallel, what each word names. Throws if one cannot be had.
std::vector<Matrix> load_matrices(const std::vector<std::string>& words);

}  // namespace bench
