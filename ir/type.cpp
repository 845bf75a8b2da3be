#include "ir/type.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace sparloom::ir {
namespace {

struct HalfLayout {
  int fraction_bits;
  int bias;

  int exponent_mask() const { return 2 * bias + 1; }
};

HalfLayout layout_of(Type type) { return type == Type::F16 ? HalfLayout{10, 15} : HalfLayout{7, 127}; }

}  // namespace

Type wider(Type left, Type right) {
  if (is_float(left) != is_float(right)) return is_float(left) ? left : right;
  if (is_float(left)) return size_in_bytes(left) >= size_in_bytes(right) ? left : right;
  if (range_of(left).contains(range_of(right))) return left;
  if (range_of(right).contains(range_of(left))) return right;
  return left == Type::U32 || right == Type::U32 ? Type::I64 : Type::I32;
}

int64_t wrap_to(Type type, int64_t value) {
  if (type == Type::Bool) return value != 0 ? 1 : 0;
  const int spare_bits = 64 - 8 * size_in_bytes(type);
  const uint64_t at_top = static_cast<uint64_t>(value) << spare_bits;
  return is_unsigned(type) ? static_cast<int64_t>(at_top >> spare_bits)
                           : static_cast<int64_t>(at_top) >> spare_bits;
}

int64_t saturate_to(Type type, double value) {
  if (type == Type::Bool) return value != 0 ? 1 : 0;
  if (std::isnan(value)) return 0;
  const Interval range = range_of(type);
  if (value <= static_cast<double>(range.low)) return range.low;
  if (value >= static_cast<double>(range.high)) return range.high;
  return static_cast<int64_t>(value);
}

double round_to(Type type, double value) {
  if (is_half(type)) return half_value(type, half_bits(type, value));
  return type == Type::F32 ? static_cast<float>(value) : value;
}

uint16_t half_bits(Type type, double value) {
  const HalfLayout layout = layout_of(type);
  const int sign = std::signbit(value) ? 0x8000 : 0;
  const int infinity = layout.exponent_mask() << layout.fraction_bits;
  if (std::isnan(value)) return sign | infinity | 1 << (layout.fraction_bits - 1);
  if (value == 0) return sign;
  if (std::ilogb(value) > layout.bias) return sign | infinity;
  const int exponent = std::max(std::ilogb(value), 1 - layout.bias);
  // The significand's leading bit, and a carry out of rounding, add into the exponent field.
  const int significand =
      static_cast<int>(std::rint(std::ldexp(std::abs(value), layout.fraction_bits - exponent)));
  return sign | (((exponent + layout.bias - 1) << layout.fraction_bits) + significand);
}

float half_value(Type type, uint16_t bits) {
  if (type == Type::BF16) return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16);
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  float size =
      std::ldexp(static_cast<float>(fraction + (exponent > 0 ? 1024 : 0)), std::max(exponent, 1) - 25);
  if (exponent == 31) size = fraction != 0 ? NAN : INFINITY;
  return (bits & 0x8000) != 0 ? -size : size;
}

}  // namespace sparloom::ir
