#include "bench/cpu/plain_loops.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

namespace bench::plain {
namespace {

// For each head, a softmax of `score(i, j, head)` over a row's entries weighs the rows of `x`.
template <int kHeads, class Score>
void attend(const Matrix& a, const Score& score, const float* __restrict x, float* __restrict y) {
  constexpr int kWidth = kFeatures / kHeads;
  std::vector<float> scores;
  for (int64_t i = 0; i < a.rows; ++i) {
    const int32_t* neighbours = a.indices.data() + a.offsets[i];
    const int64_t count = a.offsets[i + 1] - a.offsets[i];
    scores.resize(count * kHeads);
    std::array<float, kHeads> peak{}, total{};
    peak.fill(-INFINITY);
    for (int64_t n = 0; n < count; ++n) {
      for (int h = 0; h < kHeads; ++h) {
        scores[n * kHeads + h] = score(i, neighbours[n], h);
        peak[h] = std::max(peak[h], scores[n * kHeads + h]);
      }
    }
    std::array<float, kFeatures> sum{};
    for (int64_t n = 0; n < count; ++n) {
      const float* row = x + int64_t{neighbours[n]} * kFeatures;
      for (int h = 0; h < kHeads; ++h) {
        const float weight = std::exp(scores[n * kHeads + h] - peak[h]);
        total[h] += weight;
        for (int d = h * kWidth; d < (h + 1) * kWidth; ++d) sum[d] += weight * row[d];
      }
    }
    for (int d = 0; d < kFeatures; ++d) y[i * kFeatures + d] = count > 0 ? sum[d] / total[d / kWidth] : 0;
  }
}

}  // namespace

void neighbour_max(const Matrix& a, const float* __restrict x, float* __restrict y) {
  for (int64_t i = 0; i < a.rows; ++i) {
    float* out = y + i * kFeatures;
    std::fill_n(out, kFeatures, a.offsets[i] < a.offsets[i + 1] ? -INFINITY : 0);
    for (int64_t p = a.offsets[i]; p < a.offsets[i + 1]; ++p) {
      const float* row = x + int64_t{a.indices[p]} * kFeatures;
      for (int f = 0; f < kFeatures; ++f) out[f] = std::max(out[f], row[f]);
    }
  }
}

void graph_transformer(const Matrix& a, const float* q, const float* k, const float* x, float* y) {
  constexpr int kWidth = kFeatures / kTransformerHeads;
  const auto score = [=](int64_t i, int64_t j, int h) {
    float sum = 0;
    for (int c = h * kWidth; c < (h + 1) * kWidth; ++c) sum += q[i * kFeatures + c] * k[j * kFeatures + c];
    return sum;
  };
  attend<kTransformerHeads>(a, score, x, y);
}

void gatv2(const Matrix& a, const float* left, const float* right, const float* w, float* y) {
  constexpr int kWidth = kFeatures / kGatHeads;
  const auto score = [=](int64_t i, int64_t j, int h) {
    float sum = 0;
    for (int c = h * kWidth; c < (h + 1) * kWidth; ++c) {
      const float z = left[i * kFeatures + c] + right[j * kFeatures + c];
      sum += std::max(z, 0.2F * z) * w[c];
    }
    return sum;
  };
  attend<kGatHeads>(a, score, right, y);
}

void pair_forces(const Matrix& a, const float* __restrict x, float* __restrict force) {
  for (int64_t i = 0; i < a.rows; ++i) {
    float fx = 0, fy = 0, fz = 0;
    for (int64_t p = a.offsets[i]; p < a.offsets[i + 1]; ++p) {
      const int64_t j = a.indices[p];
      const float dx = x[3 * i] - x[3 * j];
      const float dy = x[3 * i + 1] - x[3 * j + 1];
      const float dz = x[3 * i + 2] - x[3 * j + 2];
      const float s = 1 / (dx * dx + dy * dy + dz * dz + 1);
      const float cube = s * s * s;
      const float scale = s * cube * (2 * cube - 1);
      fx += dx * scale;
      fy += dy * scale;
      fz += dz * scale;
    }
    force[3 * i] = fx;
    force[3 * i + 1] = fy;
    force[3 * i + 2] = fz;
  }
}

void element_operator(int64_t elements, int64_t nodes, const int32_t* __restrict cells,
                      const double* __restrict k, const double* __restrict w, const double* __restrict u,
                      double* __restrict y) {
  std::fill_n(y, nodes, 0);
  for (int64_t e = 0; e < elements; ++e) {
    const int32_t* cell = cells + e * kElementNodes;
    std::array<double, kElementNodes> local{};
    for (int b = 0; b < kElementNodes; ++b) local[b] = u[cell[b]];
    for (int a = 0; a < kElementNodes; ++a) {
      double sum = 0;
      for (int b = 0; b < kElementNodes; ++b) sum += k[a * kElementNodes + b] * local[b];
      y[cell[a]] += w[e] * sum;
    }
  }
}

double triangles(const Matrix& a, const double* values) {
  double total = 0;
  for (int64_t i = 0; i < a.rows; ++i) {
    for (int32_t p = a.offsets[i]; p < a.offsets[i + 1]; ++p) {
      const int32_t j = a.indices[p];
      for (int32_t q = a.offsets[i], r = a.offsets[j]; q < a.offsets[i + 1] && r < a.offsets[j + 1];) {
        if (a.indices[q] < a.indices[r]) {
          ++q;
        } else if (a.indices[r] < a.indices[q]) {
          ++r;
        } else {
          total += values[p] * values[q++] * values[r++];
        }
      }
    }
  }
  return total;
}

}  // namespace bench::plain
