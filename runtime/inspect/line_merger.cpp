#include "runtime/inspect/line_merger.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

namespace sparloom::inspect {
namespace {

constexpr int kWordBits = 64;
constexpr int64_t kGroupBits = int64_t{kWordBits} * kWordBits;
// So many distinct keys are sorted by counting, for each, those below it. That has no branch to mispredict.
constexpr size_t kFewKeys = 32;

template <class Key>
void sort_by_ranks(std::span<Key> keys) {
  constexpr size_t kAtOnce = 8;
  std::array<Key, kFewKeys> all;
  std::array<Key, kFewKeys> ranks = {};
  all.fill(0);
  std::ranges::copy(keys, all.begin());
  for (size_t first = 0; first < keys.size(); first += kAtOnce) {
    std::array<Key, kAtOnce> below = {};
    for (const Key other : keys) {
      for (size_t at = 0; at < kAtOnce; ++at) below[at] += other < all[first + at] ? 1 : 0;
    }
    std::ranges::copy(below, ranks.begin() + first);
  }
  for (size_t at = 0; at < keys.size(); ++at) keys[ranks[at]] = all[at];
}

}  // namespace

template <class Key>
size_t LineMerger<Key>::keep_unmarked(std::span<Key> candidates) {
  if (marks_.empty()) marks_.resize(extent_);
  uint8_t* const marks = marks_.data();
  size_t kept = 0;
  for (const Key key : candidates) {
    candidates[kept] = key;
    kept += marks[key] ^ 1U;
    marks[key] = 1;
  }
  return kept;
}

template <class Key>
void LineMerger<Key>::sort_by_bits(std::span<Key> keys, Key lowest, Key highest) {
  if (words_.empty()) {
    words_.resize(extent_ / kWordBits + 1);
    groups_.resize(extent_ / kGroupBits + 1);
  }
  uint64_t* const words = words_.data();
  uint64_t* const groups = groups_.data();
  for (const Key key : keys) {
    const auto bit = static_cast<uint64_t>(key);
    words[bit / kWordBits] |= uint64_t{1} << bit % kWordBits;
    groups[bit / kGroupBits] |= uint64_t{1} << bit / kWordBits % kWordBits;
  }
  Key* next = keys.data();
  for (int64_t group = lowest / kGroupBits; group <= highest / kGroupBits; ++group) {
    for (uint64_t used = std::exchange(groups[group], 0); used != 0; used &= used - 1) {
      const int64_t word = group * kWordBits + std::countr_zero(used);
      for (uint64_t bits = std::exchange(words[word], 0); bits != 0; bits &= bits - 1)
        *next++ = static_cast<Key>(word * kWordBits + std::countr_zero(bits));
    }
  }
}

template <class Key>
size_t LineMerger<Key>::sort_distinct(std::span<Key> candidates) {
  if (std::ranges::adjacent_find(candidates, std::greater_equal()) == candidates.end())
    return candidates.size();
  if (!may_be_dense_) {
    std::ranges::sort(candidates);
    return candidates.size() - std::ranges::unique(candidates).size();
  }
  const std::span<Key> keys = candidates.first(keep_unmarked(candidates));
  uint8_t* const marks = marks_.data();
  Key lowest = keys[0];
  Key highest = keys[0];
  for (const Key key : keys) {
    marks[key] = 0;
    lowest = std::min(lowest, key);
    highest = std::max(highest, key);
  }
  // To pass over an empty group costs about a tenth of what sorting does for a key.
  constexpr int64_t kGroupsForAKey = 10;
  if (keys.size() <= kFewKeys) {
    sort_by_ranks(keys);
  } else if ((highest - lowest) / kGroupBits <= kGroupsForAKey * std::ssize(keys)) {
    sort_by_bits(keys, lowest, highest);
  } else {
    std::ranges::sort(keys);
  }
  return keys.size();
}

template <class Key>
void Coordinates<Key>::append(std::span<const Key> keys) {
  constexpr int64_t kSmallestPart = 1 << 12;
  constexpr int64_t kLargestPart = 1 << 22;
  if (parts_.empty() || parts_.back().capacity() - parts_.back().size() < keys.size())
    parts_.emplace_back().reserve(
        std::max<size_t>(std::clamp(size_, kSmallestPart, kLargestPart), keys.size()));
  parts_.back().insert(parts_.back().end(), keys.begin(), keys.end());
  size_ += std::ssize(keys);
}

template <class Key>
void Coordinates<Key>::move_to(Key* target) && {
  for (std::vector<Key>& part : parts_) target = std::ranges::copy(std::exchange(part, {}), target).out;
}

template class LineMerger<int32_t>;
template class LineMerger<int64_t>;
template class Coordinates<int32_t>;
template class Coordinates<int64_t>;

}  // namespace sparloom::inspect
