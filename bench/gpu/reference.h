// Products on the host, summed in f64.
#pragma once

#include <algorithm>

#include "bench/common/data.h"
#include "bench/gpu/inputs.h"

namespace bench {

constexpr int64_t kRowGrain = 64;

// Sets each row of `out` to the sum over its entries of `weight(entry)` times the row of `b` that they name.
template <class T, class Out, class Weight>
void multiply(const Matrix& a, Weight weight, const T* b, int64_t width, Out* out) {
  constexpr int64_t kAhead = 8;
  constexpr int64_t kLine = 64 / sizeof(T);
  parallel_for(a.rows, kRowGrain, [&](int64_t begin, int64_t end) {
    std::vector<double> sums(width);
    for (int64_t row = begin; row < end; ++row) {
      std::ranges::fill(sums, 0);
      for (int64_t entry = a.offsets[row]; entry < a.offsets[row + 1]; ++entry) {
        const T* later = b + a.indices[std::min(entry + kAhead, a.entries() - 1)] * width;
        for (int64_t k = 0; k < width; k += kLine) __builtin_prefetch(later + k);
        const double factor = weight(entry);
        const T* source = b + a.indices[entry] * width;
        for (int64_t k = 0; k < width; ++k) sums[k] += factor * static_cast<double>(source[k]);
      }
      for (int64_t k = 0; k < width; ++k) out[row * width + k] = static_cast<Out>(sums[k]);
    }
  });
}

// The matrix's own values, as a tensor of T holds them.
template <class T>
auto values_as(const Matrix& a) {
  return [&a](int64_t entry) { return static_cast<double>(static_cast<T>(a.values[entry])); };
}

}  // namespace bench
