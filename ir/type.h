#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>

namespace sparloom::ir {

// F16 and BF16 are for storage: only loads, stores, casts and copies have them.
enum class Type : uint8_t { Bool, I8, U8, I32, I64, F16, BF16, F32, F64 };

// The integers from `low` to `high`, both included.
struct Interval {
  int64_t low = std::numeric_limits<int64_t>::min();
  int64_t high = std::numeric_limits<int64_t>::max();

  bool contains(const Interval& other) const { return low <= other.low && other.high <= high; }
  bool operator==(const Interval&) const = default;
};

constexpr bool is_float(Type type) { return type >= Type::F16; }
constexpr bool is_integer(Type type) { return type != Type::Bool && !is_float(type); }
constexpr bool is_half(Type type) { return type == Type::F16 || type == Type::BF16; }
constexpr Type compute_type(Type type) { return is_half(type) ? Type::F32 : type; }

int size_in_bytes(Type type);
std::string_view name_of(Type type);
std::optional<Type> type_named(std::string_view name);

// The values of an integer type or of Bool.
Interval range_of(Type type);
// Two's-complement wrap into an integer type; for Bool, whether `value` is nonzero.
int64_t wrap_to(Type type, int64_t value);
// Truncates and saturates; NaN gives 0.
int64_t saturate_to(Type type, double value);
// The nearest value of a float type, ties to even.
double round_to(Type type, double value);
uint16_t half_bits(Type type, double value);
float half_value(Type type, uint16_t bits);

}  // namespace sparloom::ir
