#include "passes/barriers/differences.h"

#include <algorithm>

#include "passes/barriers/intervals.h"

namespace sparloom::passes::barriers {
namespace {

using ir::Interval;

constexpr size_t kMostIntervals = 128;
constexpr Wide kModulus = Wide{1} << 64;

Wide magnitude(Wide value) { return value < 0 ? -value : value; }
Wide gcd(Wide a, Wide b) { return b == 0 ? a : gcd(b, a % b); }

void sort_unique(std::vector<Wide>& values) {
  std::sort(values.begin(), values.end());
  values.erase(std::unique(values.begin(), values.end()), values.end());
}

// Each of the ordered `starts` begins `length + 1` values.
std::vector<Interval> runs_within(const std::vector<Wide>& starts, Wide length, const Interval& window) {
  std::vector<Interval> runs;
  for (const Wide start : starts) {
    const Wide low = std::max<Wide>(start, window.low);
    const Wide high = std::min<Wide>(start + length, window.high);
    if (low > high) continue;
    if (runs.empty() || low > Wide{runs.back().high} + 1) runs.push_back({static_cast<int64_t>(low), 0});
    runs.back().high = static_cast<int64_t>(high);
  }
  return runs;
}

}  // namespace

void Differences::add(Wide coefficient, const Interval& range) {
  coefficient = static_cast<int64_t>(coefficient);
  if (coefficient == 0) return;
  const Wide least = coefficient * (coefficient > 0 ? range.low : range.high);
  const Wide count = Wide{range.high} - range.low;
  add_one_of({least});
  if (count == 0) return;
  terms_.push_back({magnitude(coefficient), count});
  reach_ += std::min(kModulus, magnitude(coefficient) * std::min(count, kModulus / 2));
  wraps_ = wraps_ || reach_ >= kModulus / 4;
}

void Differences::add_one_of(const std::vector<Wide>& offsets) {
  std::vector<Wide> sums;
  Wide furthest = 0;
  for (const Wide offset : offsets) {
    const Wide wrapped = static_cast<int64_t>(offset);
    furthest = std::max(furthest, magnitude(wrapped));
    for (const Wide own : offsets_) sums.push_back(own + wrapped);
  }
  sort_unique(sums);
  offsets_ = std::move(sums);
  reach_ += furthest;
  wraps_ = wraps_ || reach_ >= kModulus / 4;
}

// Orders the terms by step. One whose steps a smaller term can fill joins that term.
std::vector<Differences::Progression> Differences::merged(std::vector<Progression> terms) {
  std::ranges::sort(terms, [](const Progression& a, const Progression& b) { return a.step < b.step; });
  std::vector<Progression> result;
  for (const Progression& term : terms) {
    const auto host = std::ranges::find_if(result, [&](const Progression& smaller) {
      return term.step % smaller.step == 0 && term.step / smaller.step <= smaller.count + 1;
    });
    if (host == result.end()) {
      result.push_back(term);
    } else {
      host->count += term.step / host->step * term.count;
    }
  }
  return result;
}

// Takes the largest steps first, and keeps the sums from which the remaining terms can reach the window.
std::optional<std::vector<Interval>> Differences::enumerate(const std::vector<Progression>& terms,
                                                            const Interval& window) const {
  Wide remaining = 0;
  for (const Progression& term : terms) remaining += term.step * term.count;
  std::vector<Wide> sums = offsets_;
  for (auto term = terms.rbegin(); term != terms.rend() && term->step > 1; ++term) {
    remaining -= term->step * term->count;
    std::vector<Wide> next;
    for (const Wide sum : sums) {
      const Wide first = std::max<Wide>(0, -floor_div(sum + remaining - window.low, term->step));
      const Wide last = std::min(term->count, floor_div(window.high - sum, term->step));
      if (last - first + next.size() >= kMostIntervals && last >= first) return std::nullopt;
      for (Wide times = first; times <= last; ++times) next.push_back(sum + times * term->step);
    }
    sort_unique(next);
    sums = std::move(next);
  }
  return runs_within(sums, remaining, window);
}

// A sum that wraps keeps only its remainder by the power of two that divides every step.
std::vector<Interval> Differences::residues_within(const Interval& window) const {
  Wide step = kModulus;
  for (const Progression& term : terms_) step = gcd(step, term.step);
  if (((Wide{window.high} - window.low) / step + 1) * offsets_.size() > kMostIntervals) return {window};
  std::vector<Wide> values;
  for (const Wide offset : offsets_) {
    const Wide first = offset - floor_div(offset - window.low, step) * step;
    for (Wide value = first; value <= window.high; value += step) values.push_back(value);
  }
  sort_unique(values);
  return runs_within(values, 0, window);
}

std::vector<Interval> Differences::within(const Interval& window) const {
  if (wraps_) return residues_within(window);
  std::vector<Progression> terms = terms_;
  while (true) {
    terms = merged(std::move(terms));
    if (auto exact = enumerate(terms, window)) return *exact;
    // Coarsens the two largest terms into one, or the last into steps of one.
    const Progression largest = terms.back();
    terms.pop_back();
    if (terms.empty()) terms.push_back({1, 0});
    Progression& next = terms.back();
    const Wide step = gcd(largest.step, next.step);
    next = {step, (largest.step * largest.count + next.step * next.count) / step};
  }
}

}  // namespace sparloom::passes::barriers
