// Makes the lines of a new pattern of their candidates: sorted, with no repeats.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace sparloom::inspect {

// For one thread. It chooses by each line's work: a few candidates are sorted as they are, and many are first
// marked in a dense array, if there may be one.
template <class Key>
class LineMerger {
 public:
  LineMerger(int64_t extent, bool may_be_dense) : extent_(extent), may_be_dense_(may_be_dense) {}

  // Moves the distinct ones to the front, and gives their number. Each must be below the extent.
  size_t sort_distinct(std::span<Key> candidates);

 private:
  size_t keep_unmarked(std::span<Key> candidates);
  void sort_by_bits(std::span<Key> keys, Key lowest, Key highest);

  int64_t extent_;
  bool may_be_dense_;
  // All zeros between lines. `words_` has a bit for each key, and `groups_` one for each of its words.
  std::vector<uint8_t> marks_;
  std::vector<uint64_t> words_, groups_;
};

// A list that grows with no copying.
template <class Key>
class Coordinates {
 public:
  void append(std::span<const Key> keys);
  int64_t size() const { return size_; }
  // Frees each part as soon as it is copied.
  void move_to(Key* target) &&;

 private:
  std::vector<std::vector<Key>> parts_;
  int64_t size_ = 0;
};

}  // namespace sparloom::inspect
