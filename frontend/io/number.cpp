#include "frontend/io/number.h"

#include <fmt/format.h>

#include <cmath>
#include <limits>
#include <utility>

#include "ir/type.h"

namespace sparloom::io {
namespace {

ir::Type half_type(Type type) { return type == Type::f16 ? ir::Type::F16 : ir::Type::BF16; }

template <class T>
bool store_integer(Number number, void* target, int64_t highest = std::numeric_limits<T>::max()) {
  const std::optional<int64_t> whole = number.as_integer();
  if (!whole || !std::in_range<T>(*whole) || *whole > highest) return false;
  const auto value = static_cast<T>(*whole);
  std::memcpy(target, &value, sizeof(T));
  return true;
}

template <class T>
bool store_float(double exact, void* target) {
  const auto value = static_cast<T>(exact);
  std::memcpy(target, &value, sizeof(T));
  return std::isinf(value) == std::isinf(exact);
}

bool store_half(ir::Type type, double exact, void* target) {
  const uint16_t bits = ir::half_bits(type, exact);
  std::memcpy(target, &bits, sizeof(bits));
  return std::isinf(ir::half_value(type, bits)) == std::isinf(exact);
}

}  // namespace

std::optional<int64_t> Number::whole_part() const {
  const bool fits = real_ >= -0x1p63 && real_ < 0x1p63 && real_ == std::trunc(real_);
  return fits ? std::optional(static_cast<int64_t>(real_)) : std::nullopt;
}

Number Number::negated() const {
  if (!is_integer_) return real(-real_);
  // The nearest double above every i64 stands for the one negation that overflows.
  return integer_ == std::numeric_limits<int64_t>::min() ? real(0x1p63) : integer(-integer_);
}

std::string Number::text(Type type) const {
  if (is_integer_) return std::to_string(integer_);
  return type == Type::f64 ? fmt::format("{}", real_) : fmt::format("{}", static_cast<float>(real_));
}

Number load(Type type, const void* source) {
  switch (type) {
    case Type::boolean:
      return Number::integer(load_as<uint8_t>(source) != 0 ? 1 : 0);
    case Type::i8:
      return Number::integer(load_as<int8_t>(source));
    case Type::u8:
      return Number::integer(load_as<uint8_t>(source));
    case Type::i16:
      return Number::integer(load_as<int16_t>(source));
    case Type::u16:
      return Number::integer(load_as<uint16_t>(source));
    case Type::u32:
      return Number::integer(load_as<uint32_t>(source));
    case Type::i32:
      return Number::integer(load_as<int32_t>(source));
    case Type::i64:
      return Number::integer(load_as<int64_t>(source));
    case Type::f16:
    case Type::bf16:
      return Number::real(ir::half_value(half_type(type), load_as<uint16_t>(source)));
    case Type::f32:
      return Number::real(load_as<float>(source));
    case Type::f64:
      break;
  }
  return Number::real(load_as<double>(source));
}

bool store(Type type, Number value, void* target) {
  switch (type) {
    case Type::boolean:
      return store_integer<uint8_t>(value, target, 1);
    case Type::i8:
      return store_integer<int8_t>(value, target);
    case Type::u8:
      return store_integer<uint8_t>(value, target);
    case Type::i16:
      return store_integer<int16_t>(value, target);
    case Type::u16:
      return store_integer<uint16_t>(value, target);
    case Type::u32:
      return store_integer<uint32_t>(value, target);
    case Type::i32:
      return store_integer<int32_t>(value, target);
    case Type::i64:
      return store_integer<int64_t>(value, target);
    case Type::f16:
    case Type::bf16:
      return store_half(half_type(type), value.as_real(), target);
    case Type::f32:
      return store_float<float>(value.as_real(), target);
    case Type::f64:
      break;
  }
  return store_float<double>(value.as_real(), target);
}

bool store_exactly(Type type, Number value, void* target) {
  return store(type, value, target) &&
         (!value.is_integer() || load(type, target).as_integer() == value.as_integer());
}

std::string misfit(Type type, Number value) {
  return fmt::format("the value {} does not fit {}", value.text(), name_of(type));
}

}  // namespace sparloom::io
