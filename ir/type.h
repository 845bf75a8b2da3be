#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>

#include "ir/table.h"

namespace sparloom::ir {

// F16 and BF16 are for storage: only loads, stores, casts and copies have them.
enum class Type : uint8_t { Bool, I8, U8, I32, I64, F16, BF16, F32, F64, I16, U16, U32 };

// The integers from `low` to `high`, both included.
struct Interval {
  int64_t low = std::numeric_limits<int64_t>::min();
  int64_t high = std::numeric_limits<int64_t>::max();

  bool contains(const Interval& other) const { return low <= other.low && other.high <= high; }
  bool operator==(const Interval&) const = default;
};

enum class TypeClass : uint8_t { Bool, Integer, Half, Float };

struct TypeTraits {
  Type key = {};
  std::string_view word;
  TypeClass kind = {};
  int bytes = 0;
  Interval values;  // if it is not a float
};

inline constexpr auto kTypes = make_table<TypeTraits>({
    {Type::Bool, "bool", TypeClass::Bool, 1, {0, 1}},
    {Type::I8, "i8", TypeClass::Integer, 1, {INT8_MIN, INT8_MAX}},
    {Type::U8, "u8", TypeClass::Integer, 1, {0, UINT8_MAX}},
    {Type::I16, "i16", TypeClass::Integer, 2, {INT16_MIN, INT16_MAX}},
    {Type::U16, "u16", TypeClass::Integer, 2, {0, UINT16_MAX}},
    {Type::I32, "i32", TypeClass::Integer, 4, {INT32_MIN, INT32_MAX}},
    {Type::U32, "u32", TypeClass::Integer, 4, {0, UINT32_MAX}},
    {Type::I64, "i64", TypeClass::Integer, 8},
    {Type::F16, "f16", TypeClass::Half, 2},
    {Type::BF16, "bf16", TypeClass::Half, 2},
    {Type::F32, "f32", TypeClass::Float, 4},
    {Type::F64, "f64", TypeClass::Float, 8},
});

constexpr bool is_half(Type type) { return kTypes[type].kind == TypeClass::Half; }
constexpr bool is_float(Type type) { return is_half(type) || kTypes[type].kind == TypeClass::Float; }
constexpr bool is_integer(Type type) { return kTypes[type].kind == TypeClass::Integer; }
constexpr bool is_unsigned(Type type) { return kTypes[type].values.low == 0; }  // Bool too
constexpr Type compute_type(Type type) { return is_half(type) ? Type::F32 : type; }
constexpr int size_in_bytes(Type type) { return kTypes[type].bytes; }
constexpr std::string_view name_of(Type type) { return kTypes[type].word; }
constexpr std::optional<Type> type_named(std::string_view name) { return kTypes.named(name); }

// The type that two operands meet in: a float if there is one, else the one that holds both, or I32 or I64.
Type wider(Type left, Type right);

// The values of an integer type or of Bool.
constexpr Interval range_of(Type type) { return kTypes[type].values; }
// Two's-complement wrap into an integer type; for Bool, whether `value` is nonzero.
int64_t wrap_to(Type type, int64_t value);
// Truncates and saturates; NaN gives 0.
int64_t saturate_to(Type type, double value);
// The nearest value of a float type, ties to even.
double round_to(Type type, double value);
uint16_t half_bits(Type type, double value);
float half_value(Type type, uint16_t bits);

// Counts and byte offsets up to this can be added and subtracted freely.
constexpr int64_t kLargestCount = int64_t{1} << 60;

}  // namespace sparloom::ir
