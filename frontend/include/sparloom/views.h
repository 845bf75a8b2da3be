// Borrowed views of the caller's memory. They own nothing, and making one allocates nothing.
#pragma once

#include <array>
#include <concepts>
#include <initializer_list>
#include <ranges>
#include <span>
#include <string_view>
#include <variant>

#include "sparloom/types.h"

namespace sparloom {

constexpr int kMaxRank = 8;

// A shape, or strides.
class Extents {
 public:
  Extents() = default;
  Extents(std::initializer_list<int64_t> values) : Extents(std::span(values.begin(), values.size())) {}
  explicit Extents(std::span<const int64_t> values) {
    for (int64_t value : values) push_back(value);
  }

  void push_back(int64_t value) {
    if (size_ == kMaxRank) throw Error(Error::Kind::argument, "error: a tensor has at most 8 axes");
    values_[size_++] = value;
  }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  int64_t operator[](size_t axis) const { return values_[axis]; }
  const int64_t* begin() const { return values_.data(); }
  const int64_t* end() const { return values_.data() + size_; }
  bool operator==(const Extents&) const = default;

 private:
  std::array<int64_t, kMaxRank> values_ = {};
  size_t size_ = 0;
};

template <class T>
constexpr Type type_of() {
  if constexpr (std::same_as<T, bool>)
    return Type::boolean;
  else if constexpr (std::same_as<T, float>)
    return Type::f32;
  else if constexpr (std::same_as<T, double>)
    return Type::f64;
  else if constexpr (std::same_as<T, uint8_t>)
    return Type::u8;
  else if constexpr (std::signed_integral<T> && sizeof(T) == 1)
    return Type::i8;
  else if constexpr (std::same_as<T, uint16_t>)
    return Type::u16;
  else if constexpr (std::signed_integral<T> && sizeof(T) == 2)
    return Type::i16;
  else if constexpr (std::same_as<T, uint32_t>)
    return Type::u32;
  else if constexpr (std::signed_integral<T> && sizeof(T) == 4)
    return Type::i32;
  else if constexpr (std::signed_integral<T> && sizeof(T) == 8)
    return Type::i64;
  else
    static_assert(sizeof(T) == 0, "Sparloom has no such element type");
}

// A dense tensor; the values of a `like` tensor, shaped [entries, trailing axes...]; or the flat
// array of a ragged one.
struct DenseView {
  const void* data = nullptr;  // the element at index 0 on every axis
  Type type = Type::f32;
  Extents shape;
  Extents strides;  // in elements; empty means row-major
  Device device;
  bool read_only = false;
};

template <class T>
DenseView view(T* data, const Extents& shape, const Extents& strides = {}, Device device = {}) {
  return {data, type_of<std::remove_const_t<T>>(), shape, strides, device, std::is_const_v<T>};
}

// A std::vector, a std::span or the like. A temporary that owns its memory is not one: a view would outlive
// it.
template <class Range>
concept ViewableRange = std::ranges::contiguous_range<Range> && std::ranges::sized_range<Range> &&
                        std::ranges::borrowed_range<Range>;

// Throws unless a row-major shape has `length` elements, or a strided one lies within that many.
SPARLOOM_API void require_length(const DenseView& view, size_t length);

// A range as a tensor of rank 1.
template <ViewableRange Range>
DenseView view(Range&& range) {
  return view(std::ranges::data(range), {std::ranges::ssize(range)});
}

// A range with a shape, which is checked against its length. A built-in array counts as a pointer.
template <ViewableRange Range>
  requires(!std::is_array_v<std::remove_reference_t<Range>>)
DenseView view(Range&& range, const Extents& shape, const Extents& strides = {}, Device device = {}) {
  const DenseView result = view(std::ranges::data(range), shape, strides, device);
  require_length(result, std::ranges::size(range));
  return result;
}

// A sparse matrix. Its arrays have rank 1 and no gaps; index arrays are i32 or i64. In BSR, `rows` and
// `columns` count elements, the index arrays count blocks, and the values are [blocks, rows, columns of one].
struct SparseView {
  Format format = Format::csr;
  int64_t rows = 0;
  int64_t columns = 0;
  DenseView offsets;  // in COO, the row of each entry
  DenseView indices;  // the column of each entry; in CSC, its row
  DenseView values;   // a pattern parameter ignores it
};

// A `coo` tensor with other than two axes.
struct CooView {
  Extents shape;
  DenseView coordinates;  // [axes, entries], i32 or i64, with any strides
  DenseView values;
};

struct SparseMatrix;

// One named argument of a call.
struct Argument {
  Argument(std::string_view name, const DenseView& tensor) : name(name), value(tensor) {}
  Argument(std::string_view name, const SparseView& matrix) : name(name), value(matrix) {}
  Argument(std::string_view name, const CooView& tensor) : name(name), value(tensor) {}
  // For a sparse output. The call gives `result` its arrays, on the target's device.
  Argument(std::string_view name, SparseMatrix* result) : name(name), value(result) {}
  template <std::integral T>
  Argument(std::string_view name, T scalar) : name(name), value(static_cast<int64_t>(scalar)) {}
  template <std::floating_point T>
  Argument(std::string_view name, T scalar) : name(name), value(static_cast<double>(scalar)) {}

  std::string_view name;  // of a parameter, or of a size that no tensor fixes
  std::variant<DenseView, SparseView, int64_t, double, CooView, SparseMatrix*> value;
};

// The arguments of a call: a braced list, or any contiguous range of them.
class Arguments : public std::span<const Argument> {
 public:
  using std::span<const Argument>::span;
  Arguments(std::initializer_list<Argument> list) : span(list.begin(), list.size()) {}
};

}  // namespace sparloom
