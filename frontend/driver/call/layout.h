// Where a view's elements are, and whether two views share any.
#pragma once

#include "ir/type.h"
#include "sparloom/views.h"

namespace sparloom::driver {

constexpr ir::Type ir_type(Type type) { return static_cast<ir::Type>(type); }
constexpr Type public_type(ir::Type type) { return static_cast<Type>(type); }
static_assert(ir_type(Type::boolean) == ir::Type::Bool && ir_type(Type::i64) == ir::Type::I64 &&
              ir_type(Type::bf16) == ir::Type::BF16 && ir_type(Type::u32) == ir::Type::U32);

using ir::kLargestCount;

// A caller's enumeration may hold any number.
bool is_element_type(Type type);

// What is wrong with the view's type, shape or strides, as the rest of a sentence about it; else nothing.
// Everything below needs a view that passes.
std::string layout_fault(const DenseView& view);

int64_t element_count(const Extents& shape);
// The view with its strides spelt out, and zero where they make no difference.
DenseView normalized(const DenseView& view);
DenseView row_major(Type type, const Extents& shape, Device device, const void* data = nullptr);

// These take normalized views.
bool is_row_major(const DenseView& view);
// The lowest and highest element offsets; {0, -1} if there are no elements.
ir::Interval offsets_of(const DenseView& view);
// Errs towards true for interleaved axes.
bool overlaps_itself(const DenseView& view);

// The bytes that a view covers, relative to its `data`.
struct Footprint {
  explicit Footprint(const DenseView& view);

  int64_t begin = 0;
  int64_t end = 0;
  int element_bytes = 0;
  Extents shape, strides;
};

bool shares_bytes(const Footprint& left, int64_t distance, const Footprint& right);

// Exact, but for contrived strides, where it errs towards true. Allocates nothing.
inline bool overlap(const void* left_data, const Footprint& left, const void* right_data,
                    const Footprint& right) {
  const auto distance =
      static_cast<int64_t>(reinterpret_cast<uintptr_t>(right_data) - reinterpret_cast<uintptr_t>(left_data));
  return distance < left.end - right.begin && distance > left.begin - right.end && left.end > left.begin &&
         right.end > right.begin && shares_bytes(left, distance, right);
}

std::string to_text(const Extents& extents);
// "the host" or "GPU 0".
std::string to_text(Device device);

}  // namespace sparloom::driver
