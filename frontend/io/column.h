#pragma once

#include <cstdlib>
#include <limits>

#include "frontend/io/number.h"
#include "sparloom/array.h"

namespace sparloom::io {

// The most that a file may claim along an axis, or in all. Sizes in bytes then cannot overflow.
constexpr int64_t kLargestSize = int64_t{1} << 59;

constexpr Type index_type(int64_t largest) {
  return largest <= std::numeric_limits<int32_t>::max() ? Type::i32 : Type::i64;
}

// A growing array of one element type. It grows with realloc, which moves pages rather than copying them,
// so a reader can take memory as the data comes and need not trust a header.
class Column {
 public:
  // Throws std::bad_alloc for more zeros than the machine has memory.
  explicit Column(Type type, int64_t zeros = 0);

  Type type() const { return type_; }
  int64_t size() const { return size_; }
  char* at(int64_t position) const { return memory_.get() + position * width_; }

  // The likely final size. It allocates nothing, but growth leaves no spare room beyond it.
  void expect(int64_t size) { expected_ = size; }
  // Adds `count` elements, and gives the address of the first.
  char* append(int64_t count = 1) {
    if (size_ + count > capacity_) grow(size_ + count);
    size_ += count;
    return at(size_ - count);
  }
  void truncate(int64_t size) { size_ = size; }
  // Makes it quicker to write the whole array in a scattered order.
  void prefer_huge_pages() const;

  // An i32 or i64, or the bits of an f32 or f64.
  int64_t word(int64_t position) const {
    return width_ == 4 ? load_as<int32_t>(at(position)) : load_as<int64_t>(at(position));
  }
  void set_word(int64_t position, int64_t word) const {
    const auto narrow = static_cast<int32_t>(word);
    width_ == 4 ? std::memcpy(at(position), &narrow, 4) : std::memcpy(at(position), &word, 8);
  }
  // Of an index array, which becomes i64 when it must.
  void append_index(int64_t index) {
    if (type_ == Type::i32 && index_type(index) == Type::i64) set_index_type(Type::i64);
    append();
    set_word(size_ - 1, index);
  }
  void set_index_type(Type type);

  // Aligned to a cache line.
  Array release(const Extents& shape, const Extents& strides = {}) &&;
  Array release() && { return std::move(*this).release({size_}); }

 private:
  struct Free {
    void operator()(char* memory) const { std::free(memory); }
  };

  void grow(int64_t needed);
  void reallocate(int64_t capacity);

  Type type_;
  int64_t width_;
  int64_t size_ = 0;
  int64_t capacity_ = 0;
  int64_t expected_ = 0;
  std::unique_ptr<char, Free> memory_;
};

// The number of elements, or nothing if the extents that are not zero multiply to more than kLargestSize.
std::optional<int64_t> element_count(const Extents& shape);
Extents column_major_strides(const Extents& shape);

}  // namespace sparloom::io
