// What every workload needs: tensors, plans, and a race whose results are checked first.
#pragma once

#include <sparloom/sparloom.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>

#include "bench/common/data.h"
#include "bench/cpu/race.h"
#include "bench/cpu/workloads.h"

namespace bench {

namespace sl = sparloom;

constexpr double kTurnSeconds = 0.008;

// Aligned to a cache line, as PyTorch's tensors are.
template <class T>
class Tensor {
 public:
  Tensor(const sl::Extents& shape, uint64_t seed, double high = 1)
      : shape_(shape), size_(std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies<>())) {
    memory_.reset(static_cast<T*>(std::aligned_alloc(64, size_ * sizeof(T) / 64 * 64 + 64)));
    if (!memory_) throw std::bad_alloc();
    fill_random(elements(), seed, 0, high);
  }

  T* data() const { return memory_.get(); }
  std::span<T> elements() const { return {data(), size_}; }
  sl::DenseView view() const { return sl::view(data(), shape_); }

 private:
  sl::Extents shape_;
  size_t size_;
  std::unique_ptr<T, decltype(&std::free)> memory_{nullptr, &std::free};
};

template <class T>
sl::SparseView csr_view(const Matrix& a, const std::vector<T>& values) {
  return {sl::Format::csr,
          a.rows,
          a.columns,
          sl::view(a.offsets.data(), {a.rows + 1}),
          sl::view(a.indices.data(), {a.entries()}),
          sl::view(values.data(), {a.entries()})};
}

struct Planned {
  Call call;
  double milliseconds = 0;  // to inspect and compile
  double inspection_milliseconds = 0;
  double bytes = 0;
};

Planned planned(const Setting& setting, const sl::Program& program, std::vector<sl::Argument> arguments,
                const std::vector<std::string>& constants = {});

// Throws unless every call leaves in `result` what the first does.
template <class T>
void require_agreement(const std::vector<Call>& calls, const Tensor<T>& result) {
  std::vector<T> wanted;
  for (const Call& call : calls) {
    std::ranges::fill(result.elements(), NAN);
    call();
    if (wanted.empty()) wanted.assign(result.elements().begin(), result.elements().end());
    require_close(std::span<const T>(result.elements()), wanted, sizeof(T) == 4 ? 1e-4 : 1e-12);
  }
}

template <class T>
std::vector<double> checked_race(const Setting& setting, const std::vector<Call>& calls,
                                 const Tensor<T>& result) {
  require_agreement(calls, result);
  return race(calls, setting.rounds, kTurnSeconds);
}

std::string title(const Setting& setting, std::string_view workload);

}  // namespace bench
