// Makes the lines of a new pattern of their candidates: sorted, with no repeats.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace sparloom::inspect {

// A list that grows with no copying.
template <class Key>
class Coordinates {
 public:
  // Where that many more may be written. `keep` then takes the first of them.
  Key* room_for(size_t count) {
    if (count > room_) add_part(count);
    return next_;
  }
  void keep(size_t count) {
    next_ += count;
    room_ -= count;
    size_ += static_cast<int64_t>(count);
  }

  int64_t size() const { return size_; }
  // Frees each part as soon as it is copied.
  void move_to(Key* target) &&;

 private:
  struct Part {
    std::shared_ptr<void> memory;
    int64_t first = 0;
  };

  void add_part(size_t least);

  std::vector<Part> parts_;
  Key* next_ = nullptr;
  size_t room_ = 0;
  int64_t size_ = 0;
};

// For one thread. It chooses by each line's work: a few candidates are ranked against each other, and more
// are marked in a dense array if there may be one, or else sorted.
template <class Key>
class LineMerger {
 public:
  LineMerger(int64_t extent, bool may_be_dense) : extent_(extent), may_be_dense_(may_be_dense) {}

  // Gives the number of distinct ones. Each must be below the extent.
  size_t append_distinct(std::span<const Key> candidates, Coordinates<Key>& found);

 private:
  size_t merge_many(std::span<const Key> candidates, Key* distinct);
  size_t scan_marks(Key lowest, Key highest, Key* distinct);
  void sort_by_bits(std::span<Key> keys, Key lowest, Key highest);

  int64_t extent_;
  bool may_be_dense_;
  // All zeros between lines. `words_` has a bit for each key, and `groups_` one for each of its words.
  std::vector<uint8_t> marks_;
  std::vector<uint64_t> words_, groups_;
};

}  // namespace sparloom::inspect
