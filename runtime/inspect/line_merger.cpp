#include "runtime/inspect/line_merger.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <numeric>
#include <utility>

#include "runtime/inspect/integers.h"

namespace sparloom::inspect {
namespace {

constexpr int kWordBits = 64;
constexpr int64_t kGroupBits = int64_t{kWordBits} * kWordBits;
constexpr size_t kFewKeys = 32;

// Each of up to `kCount` keys goes to the place that counts those below it. No branch depends on them, and
// the loops are vectorised. The result may be the keys themselves, and needs room for one more than `kCount`.
template <size_t kCount, class Key>
size_t merge_by_ranks(std::span<const Key> keys, Key* distinct) {
  std::array<Key, kCount> all;
  std::array<Key, kCount> ranks = {};
  std::array<Key, kCount> ranked;
  for (size_t at = 0; at < kCount; ++at) all[at] = keys[std::min(at, keys.size() - 1)];
  for (const Key other : all) {
#pragma GCC unroll 8
    for (size_t at = 0; at < kCount; at += 4) {
      for (size_t lane = at; lane < at + 4; ++lane) ranks[lane] += other < all[lane] ? 1 : 0;
    }
  }
  ranked.fill(-1);
  for (size_t at = 0; at < kCount; ++at) ranked[ranks[at]] = all[at];
  size_t count = 0;
  for (const Key key : ranked) {
    distinct[count] = key;
    count += key >= 0 ? 1 : 0;
  }
  return count;
}

template <class Key>
size_t merge_few(std::span<const Key> keys, Key* distinct) {
  if (keys.size() <= kFewKeys / 4) return merge_by_ranks<kFewKeys / 4>(keys, distinct);
  return keys.size() <= kFewKeys / 2 ? merge_by_ranks<kFewKeys / 2>(keys, distinct)
                                     : merge_by_ranks<kFewKeys>(keys, distinct);
}

// A bit for each of 64 marks.
uint64_t bits_of(const uint8_t* marks) {
  std::array<uint64_t, 8> eights;
  std::memcpy(eights.data(), marks, sizeof eights);
  if (std::reduce(eights.begin(), eights.end(), uint64_t{0}, std::bit_or()) == 0) return 0;
  // The product gathers the lowest bit of each byte in its highest.
  constexpr uint64_t kGather = 0x0102040810204080;
  static_assert(std::endian::native == std::endian::little);
  uint64_t bits = 0;
  for (size_t at = 0; at < eights.size(); ++at) bits |= (eights[at] * kGather) >> 56 << 8 * at;
  return bits;
}

}  // namespace

template <class Key>
size_t LineMerger<Key>::scan_marks(Key lowest, Key highest, Key* distinct) {
  Key* next = distinct;
  for (int64_t word = lowest / kWordBits; word <= highest / kWordBits; ++word) {
    uint8_t* const marks = &marks_[word * kWordBits];
    uint64_t bits = bits_of(marks);
    if (bits != 0) std::memset(marks, 0, kWordBits);
    for (; bits != 0; bits &= bits - 1) *next++ = static_cast<Key>(word * kWordBits + std::countr_zero(bits));
  }
  return next - distinct;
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
size_t LineMerger<Key>::merge_many(std::span<const Key> candidates, Key* distinct) {
  if (marks_.empty()) marks_.resize((extent_ / kWordBits + 1) * kWordBits);
  uint8_t* const marks = marks_.data();
  Key lowest = candidates[0];
  Key highest = candidates[0];
  // Where the candidates are close together, it costs less to look at every mark between them than to sort.
  constexpr int64_t kMarksForACandidate = 32;
  if (extent_ <= kMarksForACandidate * std::ssize(candidates) ||
      std::abs(candidates.back() - candidates[0]) <= kMarksForACandidate * std::ssize(candidates)) {
    for (const Key key : candidates) {
      marks[key] = 1;
      lowest = std::min(lowest, key);
      highest = std::max(highest, key);
    }
    if (highest - lowest <= kMarksForACandidate * std::ssize(candidates))
      return scan_marks(lowest, highest, distinct);
    for (const Key key : candidates) marks[key] = 0;
  }
  size_t count = 0;
  for (const Key key : candidates) {
    distinct[count] = key;
    count += marks[key] ^ 1U;
    marks[key] = 1;
  }
  const std::span<Key> keys(distinct, count);
  for (const Key key : keys) {
    marks[key] = 0;
    lowest = std::min(lowest, key);
    highest = std::max(highest, key);
  }
  // To pass over an empty group costs about a tenth of what sorting does for a key.
  constexpr int64_t kGroupsForAKey = 10;
  if (count <= kFewKeys) {
    merge_few<Key>(keys, distinct);
  } else if ((highest - lowest) / kGroupBits <= kGroupsForAKey * std::ssize(keys)) {
    sort_by_bits(keys, lowest, highest);
  } else {
    std::ranges::sort(keys);
  }
  return count;
}

template <class Key>
size_t LineMerger<Key>::append_distinct(std::span<const Key> candidates, Coordinates<Key>& found) {
  if (candidates.empty()) return 0;
  Key* const distinct = found.room_for(std::max(candidates.size(), kFewKeys) + 1);
  size_t count = 0;
  if (candidates.size() <= kFewKeys / 2) {
    count = merge_few(candidates, distinct);
  } else if (may_be_dense_) {
    count = merge_many(candidates, distinct);
  } else {
    Key* const end = std::ranges::copy(candidates, distinct).out;
    std::sort(distinct, end);
    count = std::unique(distinct, end) - distinct;
  }
  found.keep(count);
  return count;
}

template <class Key>
void Coordinates<Key>::add_part(size_t least) {
  constexpr int64_t kSmallestPart = 1 << 12;
  constexpr int64_t kLargestPart = 1 << 22;
  room_ = std::max<size_t>(std::clamp(4 * size_, kSmallestPart, kLargestPart), 2 * least);
  next_ = static_cast<Key*>(parts_.emplace_back(Part{host_memory(room_ * sizeof(Key)), size_}).memory.get());
}

template <class Key>
void Coordinates<Key>::move_to(Key* target) && {
  for (int64_t end = size_; !parts_.empty(); parts_.pop_back()) {
    const Part& part = parts_.back();
    std::copy_n(static_cast<const Key*>(part.memory.get()), std::exchange(end, part.first) - part.first,
                target + part.first);
  }
}

template class LineMerger<int32_t>;
template class LineMerger<int64_t>;
template class Coordinates<int32_t>;
template class Coordinates<int64_t>;

}  // namespace sparloom::inspect
