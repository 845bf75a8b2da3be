// Random inputs that are the same on every run, and the check of a result.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

namespace bench {

// Calls `work` on all cores with ranges that together cover 0 to below `count`, each `grain` long at most.
// Throws the first exception that it threw.
void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t begin, int64_t end)>& work);

// The number at `position` in the sequence that `seed` names; any thread can make any part of it.
inline uint64_t random_bits(uint64_t seed, uint64_t position) {
  uint64_t bits = (seed * 0xD1B54A32D192ED03 + position + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}
// From 0 to below 1.
inline double random_fraction(uint64_t seed, uint64_t position) {
  return static_cast<double>(random_bits(seed, position) >> 11) * 0x1p-53;
}

// Uniform from `low` to below `high`; for an integer type `low` must not be negative.
template <class T>
void fill_random(std::span<T> values, uint64_t seed, double low = 0, double high = 1) {
  parallel_for(std::ssize(values), 1 << 16, [&](int64_t begin, int64_t end) {
    for (int64_t k = begin; k < end; ++k)
      values[k] = static_cast<T>(low + (high - low) * random_fraction(seed, k));
  });
}
template <class T>
std::vector<T> random_values(int64_t count, uint64_t seed, double low = 0, double high = 1) {
  std::vector<T> values(count);
  fill_random(std::span(values), seed, low, high);
  return values;
}

// Throws unless each element is within `tolerance` of the wanted one, relative to that one's size plus the
// mean size of all. A NaN is never close.
void require_close(std::span<const float> got, std::span<const float> wanted, double tolerance);
void require_close(std::span<const double> got, std::span<const double> wanted, double tolerance);

double median(std::vector<double> samples);
// The wall-clock seconds that `work` takes.
double seconds_of(const std::function<void()>& work);

}  // namespace bench
