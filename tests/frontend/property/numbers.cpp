#include "tests/frontend/property/numbers.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "ir/type.h"

namespace sparloom::property_testing {
namespace {

using Real = long double;
__extension__ using Wide = __int128;

constexpr Real kHuge = 1e30L;  // past this, the order of evaluation may decide what overflows

ir::Type ir_type(Type type) { return static_cast<ir::Type>(type); }
int width(Type type) { return 8 * size_in_bytes(type); }

// ---- Integers

int64_t highest(Type type) {
  return type == boolean ? 1 : type == u8 ? 255 : INT64_MAX >> (64 - width(type));
}
int64_t lowest(Type type) { return type == boolean || type == u8 ? 0 : -highest(type) - 1; }

Number wrapped(Type type, Wide value) {
  if (type == boolean) return {value != 0};
  const Wide count = Wide{highest(type)} - lowest(type) + 1;
  return {static_cast<int64_t>(((value - lowest(type)) % count + count) % count + lowest(type))};
}

Wide floor_quotient(Wide a, Wide b) {
  if (b == 0) throw Fault();
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

Wide integer_result(std::string_view op, Type type, Wide a, Wide b) {
  if (op == "+") return a + b;
  if (op == "*") return a * b;
  if (op == "-") return a - b;
  if (op == "/") return floor_quotient(a, b);
  if (op == "%") return a - floor_quotient(a, b) * b;
  if (op == "ceil_div") return -floor_quotient(-a, b);
  if (op == "min") return std::min(a, b);
  if (op == "max") return std::max(a, b);
  if (op == "&") return a & b;
  if (op == "|") return a | b;
  if (op == "^") return a ^ b;
  if (b < 0 || b >= width(type)) throw Fault();
  return op == "<<" ? a * (Wide{1} << b) : a >> b;
}

// ---- Floats

Real epsilon(Type type) {
  return std::ldexp(1.0L, type == f16 ? -10 : type == bf16 ? -7 : type == f32 ? -23 : -52);
}
Real nearest(Type type, Real value) { return ir::round_to(ir_type(type), static_cast<double>(value)); }
Real size(const Number& x) { return std::abs(x.real) + x.error; }
bool may_be_zero(const Number& x) { return std::abs(x.real) <= 2 * x.error; }

// One rounding of a result that is already off by `error`.
Number rounded(Type type, Real exact, Real error) {
  if (!std::isfinite(exact)) return {.real = exact};
  if (!(std::abs(exact) + error < (type == f16 ? 60'000 : kHuge))) return kUnknown;
  if (error == 0 && nearest(type, exact) == exact) return {.real = exact};
  return {.real = exact,
          .error = error + epsilon(type) * (std::abs(exact) + error) + (type == f16 ? 1e-7L : 1e-37L)};
}

Number multiply(Type type, const Number& a, const Number& b) {
  const auto unsure_zero = [](const Number& x) { return x.error > 0 && may_be_zero(x); };
  if ((std::isinf(a.real) && unsure_zero(b)) || (std::isinf(b.real) && unsure_zero(a))) return kUnknown;
  return rounded(type, a.real * b.real, a.error * size(b) + b.error * size(a));
}

// The sign of a zero is left open, so dividing by one is too.
Number divide(Type type, const Number& a, const Number& b) {
  if (may_be_zero(b)) return kUnknown;
  const Real exact = a.real / b.real;
  return rounded(type, exact, (a.error + std::abs(exact) * b.error) / (std::abs(b.real) - b.error));
}

Number remainder(Type type, const Number& a, const Number& b) {
  if (a.error > 0 || b.error > 0 || std::isinf(b.real)) return kUnknown;
  const Real rest = std::fmod(a.real, b.real);
  return rounded(type, rest != 0 && (rest < 0) != (b.real < 0) ? rest + b.real : rest, 0);
}

Number real_result(std::string_view op, Type type, const Number& a, const Number& b) {
  if (op == "*") return multiply(type, a, b);
  if (op == "+") return rounded(type, a.real + b.real, a.error + b.error);
  if (op == "-") return rounded(type, a.real - b.real, a.error + b.error);
  if (op == "/") return divide(type, a, b);
  if (op == "%") return remainder(type, a, b);
  if (std::isnan(a.real) || std::isnan(b.real)) return {.real = NAN};
  const Real best = op == "min" ? std::min(a.real, b.real) : std::max(a.real, b.real);
  return {.real = best, .error = std::isinf(best) ? 0 : std::max(a.error, b.error)};
}

template <class T>
Number compare(std::string_view op, T a, T b) {
  if (op == "==" || op == "!=") return {(a == b) == (op == "==")};
  if (op[0] == '>') std::swap(a, b);
  return {op.size() == 1 ? a < b : a <= b};
}

bool too_close(const Number& a, const Number& b) {
  return a.error + b.error > 0 && std::abs(a.real - b.real) <= 2 * (a.error + b.error);
}

// All of these rise with their argument.
Real function_value(std::string_view function, Real x) {
  if (function == "exp") return std::exp(x);
  if (function == "log") return std::log(x);
  if (function == "sqrt") return std::sqrt(x);
  return function == "tanh" ? std::tanh(x) : std::erf(x);
}

// ---- Reductions

Number real_sum(Type type, const std::vector<Number>& terms) {
  Real total = 0;
  Real sizes = 0;
  Real error = 0;
  Real grain = 1;  // a power of two that divides every term
  for (const Number& term : terms) {
    total += term.real;
    if (!std::isfinite(term.real)) continue;
    sizes += size(term);
    error += term.error;
    while (grain > 1e-6L && std::fmod(term.real, grain) != 0) grain /= 2;
  }
  if (sizes > (type == f16 ? 60'000 : kHuge)) return kUnknown;
  const bool exact = error == 0 && grain > 1e-6L && sizes * epsilon(type) < grain;
  return rounded(type, total,
                 exact ? 0 : error + epsilon(type) * sizes * static_cast<Real>(terms.size() + 4));
}

Number real_product(Type type, const std::vector<Number>& terms) {
  Number product = {.real = 1};
  Real largest = 1;
  Real smallest = 1;
  for (const Number& term : terms) {
    if (std::isfinite(term.real)) largest *= std::max<Real>(1, size(term));
    if (term.real != 0 && std::isfinite(term.real)) smallest *= std::min<Real>(1, std::abs(term.real));
    product = multiply(type, product, term);
    if (!product.known || largest > kHuge || smallest < 1 / kHuge) return kUnknown;
  }
  return product;
}

Number place_of_best(std::string_view extreme, Type type, const std::vector<Number>& terms,
                     std::span<const int64_t> places) {
  const Number best = reduce(extreme, type, terms);
  std::vector<int64_t> winners;
  bool inexact = false;
  for (size_t at = 0; at < terms.size(); ++at) {
    const Number& term = terms[at];
    const bool equal =
        is_float(type) ? term.real == best.real || std::isnan(term.real) : term.integer == best.integer;
    if (equal || too_close(term, best)) winners.push_back(places[at]);
    inexact = inexact || too_close(term, best);
  }
  if (winners.empty()) return {-1};
  const auto [first, last] = std::ranges::minmax(winners);
  return inexact && first != last ? kUnknown : Number{first};
}

template <class T>
T read_as(const std::byte* memory) {
  T value;
  std::memcpy(&value, memory, sizeof(T));
  return value;
}

template <class T>
void write_as(std::byte* memory, T value) {
  std::memcpy(memory, &value, sizeof(T));
}

}  // namespace

Type common_type(Type left, Type right) {
  if ((left == i8 && right == u8) || (left == u8 && right == i8)) return i32;
  return std::max(left, right);
}

Number make_number(Type type, double value) {
  return is_float(type) ? Number{.real = value} : Number{static_cast<int64_t>(value)};
}

Number convert(const Number& value, Type from, Type to, bool saturate) {
  if (!value.known || from == to) return value;
  if (!is_float(from) && !is_float(to)) {
    return saturate && to != boolean ? Number{std::clamp(value.integer, lowest(to), highest(to))}
                                     : wrapped(to, value.integer);
  }
  if (!is_float(from)) return rounded(to, static_cast<Real>(value.integer), 0);
  if (is_float(to))
    return value.error == 0 ? Number{.real = nearest(to, value.real)} : rounded(to, value.real, value.error);
  if (to == boolean) return apply("!=", from, value, {});
  if (std::isnan(value.real)) return {0};
  const auto truncated = [&](Real x) {
    return static_cast<int64_t>(std::clamp<Real>(x, lowest(to), highest(to)));
  };
  const int64_t result = truncated(value.real - 2 * value.error);
  return result == truncated(value.real + 2 * value.error) ? Number{result} : kUnknown;
}

Number as_rounded(const Number& cell, Type type) {
  Number value = cell;
  return std::exchange(value.unrounded, false) ? convert(value, f64, type) : value;
}

Number apply(std::string_view op, Type type, const Number& left, const Number& right) {
  const bool comparison = op == "<" || op == ">" || op.ends_with('=');
  if (!is_float(type) && !comparison && right.known) {
    const Wide result =
        integer_result(op, type, left.integer, right.integer);  // may fault, whatever `left` is
    return left.known ? wrapped(type, result) : kUnknown;
  }
  if (!left.known || !right.known) return kUnknown;
  if (!is_float(type)) return compare(op, left.integer, right.integer);
  if (comparison) return too_close(left, right) ? kUnknown : compare(op, left.real, right.real);
  return real_result(op, type, left, right);
}

Number apply(std::string_view function, Type type, const Number& operand) {
  if (!operand.known) return kUnknown;
  if (function == "-" || function == "abs") {
    if (function == "abs" && operand.integer >= 0 && !(operand.real < 0)) return operand;
    return is_float(type) ? Number{0, -operand.real, operand.error} : wrapped(type, -Wide{operand.integer});
  }
  const Real exact = function_value(function, operand.real);
  const Real below = function_value(function, operand.real - operand.error);
  const Real above = function_value(function, operand.real + operand.error);
  if (operand.error > 0 && std::isfinite(below) != std::isfinite(above)) return kUnknown;
  const Real own_error = function == "sqrt" ? 0 : 3 * epsilon(type) * std::abs(exact);
  return rounded(type, exact, above - below + own_error);
}

Number reduce(std::string_view op, Type type, const std::vector<Number>& terms,
              std::span<const int64_t> places) {
  if (!std::ranges::all_of(terms, &Number::known)) return kUnknown;
  if (op.starts_with("arg")) return place_of_best(op.substr(3), type, terms, places);
  if (op == "mean") {
    return apply("/", type, real_sum(type, terms),
                 {.real = static_cast<Real>(std::max<size_t>(terms.size(), 1))});
  }
  if (is_float(type) && op == "sum") return real_sum(type, terms);
  if (is_float(type) && op == "prod") return real_product(type, terms);
  Number result = {op == "prod" ? 1 : 0};
  if (op == "max") result = is_float(type) ? Number{.real = -INFINITY} : Number{lowest(type)};
  if (op == "min") result = is_float(type) ? Number{.real = INFINITY} : Number{highest(type)};
  const std::string_view step = op == "sum" ? "+" : op == "prod" ? "*" : op;
  for (const Number& term : terms) result = apply(step, type, result, term);
  return result;
}

void write_element(std::byte* memory, Type type, const Number& value) {
  const auto real = static_cast<double>(value.real);
  if (type == f64) {
    write_as(memory, real);
  } else if (type == f32) {
    write_as(memory, static_cast<float>(real));
  } else if (is_float(type)) {
    write_as(memory, ir::half_bits(ir_type(type), real));
  } else {
    std::memcpy(memory, &value.integer, size_in_bytes(type));
  }
}

Number read_element(const std::byte* memory, Type type) {
  if (type == f64) return {.real = read_as<double>(memory)};
  if (type == f32) return {.real = read_as<float>(memory)};
  if (is_float(type)) return {.real = ir::half_value(ir_type(type), read_as<uint16_t>(memory))};
  if (type == i64) return {read_as<int64_t>(memory)};
  return wrapped(type == boolean ? u8 : type,
                 type == i32 ? read_as<uint32_t>(memory) : read_as<uint8_t>(memory));
}

bool agrees(const Number& got, const Number& wanted, Type type) {
  if (!wanted.known) return true;
  if (!is_float(type)) return got.integer == wanted.integer;
  if (std::isnan(wanted.real)) return std::isnan(got.real);
  return got.real == wanted.real || std::abs(got.real - wanted.real) <= 2 * wanted.error;
}

}  // namespace sparloom::property_testing
