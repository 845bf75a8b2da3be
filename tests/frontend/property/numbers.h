// The language's arithmetic, written apart from the compiler. A float carries a bound on how far a right
// answer may lie from it, which is zero as long as every order of evaluation is exact.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "sparloom/types.h"

namespace sparloom::property_testing {

struct Number {
  int64_t integer = 0;
  long double real = 0;
  long double error = 0;
  bool known = true;       // false if rounding may decide a comparison, say, so that any value could be right
  bool unrounded = false;  // a cell's updates so far, still in the type that they accumulate in
  long double spread =
      1;  // of a cell: the most that some of its factors so far can scale a number, up or down
};

constexpr Number kUnknown = {.known = false};

// The kernel must report an error.
struct Fault {};

constexpr bool is_float(Type type) { return type == f16 || type == bf16 || type == f32 || type == f64; }
constexpr Type compute_type(Type type) { return type == f16 || type == bf16 ? f32 : type; }
Type common_type(Type left, Type right);

// `value` must be exact in `type`.
Number make_number(Type type, double value);
// Integers wrap, unless `saturate`.
Number convert(const Number& value, Type from, Type to, bool saturate = false);
// What a cell of this type is read as.
Number as_rounded(const Number& cell, Type type);
// `op` is as the language spells it, and `type` is that of the operands.
Number apply(std::string_view op, Type type, const Number& left, const Number& right);
Number apply(std::string_view function, Type type, const Number& operand);
// `places` are the variable's values, which only argmax and argmin need.
Number reduce(std::string_view op, Type type, const std::vector<Number>& terms,
              std::span<const int64_t> places = {});

// A cell after `*=` by each of `factors`, which may be taken in any order with its earlier ones.
Number multiply_cell(Type type, const Number& cell, std::vector<Number> factors);

void write_element(std::byte* memory, Type type, const Number& value);
Number read_element(const std::byte* memory, Type type);
bool agrees(const Number& got, const Number& wanted, Type type);

}  // namespace sparloom::property_testing
