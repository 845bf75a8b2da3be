// The kernels of loop_shapes.cpp and new_patterns.cpp as a C++ programmer would write them, for one thread.
// Small sizes are constants, and no array overlaps another. Dense tensors are row-major with no gaps.
#pragma once

#include <cstdint>

#include "bench/common/matrices.h"

namespace bench::plain {

constexpr int kFeatures = 128;  // of a vertex, among all its heads
constexpr int kTransformerHeads = 4;
constexpr int kGatHeads = 8;
constexpr int kElementNodes = 8;

void neighbour_max(const Matrix& a, const float* x, float* y);
void graph_transformer(const Matrix& a, const float* q, const float* k, const float* x, float* y);
void gatv2(const Matrix& a, const float* left, const float* right, const float* w, float* y);
void pair_forces(const Matrix& a, const float* x, float* force);
void element_operator(int64_t elements, int64_t nodes, const int32_t* cells, const double* k, const double* w,
                      const double* u, double* y);

// The sum of A[i, j] * A[j, k] * A[i, k], by merging the rows i and j.
double triangles(const Matrix& a, const double* values);

}  // namespace bench::plain
