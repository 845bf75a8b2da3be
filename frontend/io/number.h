// One value on its way between a file and an array.
#pragma once

#include <cstring>
#include <optional>
#include <string>

#include "sparloom/types.h"

namespace sparloom::io {

// Integers are kept apart because a double cannot hold every i64.
class Number {
 public:
  Number() = default;
  static Number integer(int64_t value) { return {static_cast<double>(value), value, true}; }
  static Number real(double value) { return {value, 0, false}; }

  bool is_integer() const { return is_integer_; }
  bool is_zero() const { return real_ == 0; }
  double as_real() const { return real_; }
  // Nothing unless it is a whole number that fits.
  std::optional<int64_t> as_integer() const { return is_integer_ ? integer_ : whole_part(); }
  Number negated() const;
  // The shortest text that reads back as the same value of `type`.
  std::string text(Type type = Type::f64) const;

 private:
  Number(double real, int64_t integer, bool is_integer)
      : real_(real), integer_(integer), is_integer_(is_integer) {}
  std::optional<int64_t> whole_part() const;

  double real_ = 0;
  int64_t integer_ = 0;
  bool is_integer_ = true;
};

constexpr bool is_float(Type type) { return type == f16 || type == bf16 || type == f32 || type == f64; }

template <class T>
T load_as(const void* source) {
  T value;
  std::memcpy(&value, source, sizeof(T));
  return value;
}

Number load(Type type, const void* source);
// Rounds to a float type. False if the value overflows it, or is not one of an integer type's.
bool store(Type type, Number value, void* target);
// Also false for an integer that a float type would round.
bool store_exactly(Type type, Number value, void* target);
// "the value 1.5 does not fit i32".
std::string misfit(Type type, Number value);

}  // namespace sparloom::io
