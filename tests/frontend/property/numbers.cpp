#include "tests/frontend/property/numbers.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "ir/type.h"

namespace sparloom::property_testing {
namespace {

using Real = long double;
__extension__ using Wide = __int128;

constexpr Real kHuge = 1e30L;  // past this, the order of evaluation may decide what overflows

ir::Type ir_type(Type type) { return static_cast<ir::Type>(type); }
int width(Type type) { return 8 * size_in_bytes(type); }

// ---- Integers

bool has_sign(Type type) { return type == i8 || type == i16 || type == i32 || type == i64; }
int64_t highest(Type type) {
  return type == boolean ? 1
                         : static_cast<int64_t>(UINT64_MAX >> (64 - width(type) + (has_sign(type) ? 1 : 0)));
}
int64_t lowest(Type type) { return has_sign(type) ? -highest(type) - 1 : 0; }
bool holds(Type type, Type other) { return lowest(type) <= lowest(other) && highest(other) <= highest(type); }

Number wrapped(Type type, Wide value) {
  if (type == boolean) return {value != 0};
  const Wide count = Wide{highest(type)} - lowest(type) + 1;
  return {static_cast<int64_t>(((value - lowest(type)) % count + count) % count + lowest(type))};
}

Wide floor_quotient(Wide a, Wide b) {
  if (b == 0) throw Fault();
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

Wide wrapping_power(Wide base, Wide exponent) {
  if (exponent < 0) throw Fault();
  if (exponent == 0) return 1;
  const auto root = static_cast<uint64_t>(wrapping_power(base, exponent / 2));
  return static_cast<int64_t>(root * root * static_cast<uint64_t>(exponent % 2 == 0 ? 1 : base));
}

Wide integer_result(std::string_view op, Type type, Wide a, Wide b) {
  if (op == "+") return a + b;
  if (op == "*") return a * b;
  if (op == "-") return a - b;
  if (op == "/") return floor_quotient(a, b);
  if (op == "%") return a - floor_quotient(a, b) * b;
  if (op == "ceil_div") return -floor_quotient(-a, b);
  if (op == "**") return wrapping_power(a, b);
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

// A constant exponent may become up to 16 products, or a square root, to which -inf gives NaN.
Number power(Type type, const Number& a, const Number& b) {
  const Real exact = std::pow(a.real, b.real);
  const bool is_exact = a.error == 0 && b.error == 0;
  if (a.real == -INFINITY || (!is_exact && !std::isfinite(a.real + b.real))) return kUnknown;
  if (may_be_zero(a) && (!is_exact || b.real < 0)) return kUnknown;
  if (a.real < 0 && b.error > 0) return kUnknown;
  if (std::isfinite(a.real + b.real) && std::isinf(exact)) return kUnknown;
  Real error = 0;
  for (const Real base : {a.real - a.error, a.real + a.error}) {
    for (const Real exponent : {b.real - b.error, b.real + b.error})
      error = std::max(error, std::abs(std::pow(base, exponent) - exact));
  }
  return rounded(type, exact, error + 10 * epsilon(type) * std::abs(exact));
}

// Left of the origin, the sign of a zero decides between pi and -pi.
Number angle(Type type, const Number& y, const Number& x) {
  if (may_be_zero(y) && (x.real < 0 || may_be_zero(x))) return kUnknown;
  const Real exact = std::atan2(y.real, x.real);
  return rounded(type, exact,
                 4 * (x.error + y.error) / std::hypot(x.real, y.real) + 4 * epsilon(type) * std::abs(exact));
}

Number real_result(std::string_view op, Type type, const Number& a, const Number& b) {
  if (op == "*") return multiply(type, a, b);
  if (op == "+") return rounded(type, a.real + b.real, a.error + b.error);
  if (op == "-") return rounded(type, a.real - b.real, a.error + b.error);
  if (op == "/") return divide(type, a, b);
  if (op == "%") return remainder(type, a, b);
  if (op == "**") return power(type, a, b);
  if (op == "atan2") return angle(type, a, b);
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

// But for the first three, these rise with their argument.
Real function_value(std::string_view function, Real x) {
  if (function == "sin") return std::sin(x);
  if (function == "cos") return std::cos(x);
  if (function == "rsqrt") return 1 / std::sqrt(x);
  if (function == "floor") return std::floor(x);
  if (function == "ceil") return std::ceil(x);
  if (function == "round") return std::nearbyint(x);
  if (function == "exp") return std::exp(x);
  if (function == "expm1") return std::expm1(x);
  if (function == "log") return std::log(x);
  if (function == "log1p") return std::log1p(x);
  if (function == "sqrt") return std::sqrt(x);
  return function == "tanh" ? std::tanh(x) : std::erf(x);
}

Number real_function(std::string_view function, Type type, const Number& x) {
  const auto shifted_by = [&](Real errors) { return function_value(function, x.real + errors * x.error); };
  const Real exact = shifted_by(0);
  if (function == "floor" || function == "ceil" || function == "round")
    return x.error == 0 || shifted_by(-2) == shifted_by(2) ? Number{.real = exact} : kUnknown;
  if (function == "rsqrt" && may_be_zero(x)) return kUnknown;
  const Real own_error = function == "sqrt" ? 0 : 3 * epsilon(type) * std::abs(exact);
  if (function == "sin" || function == "cos") return rounded(type, exact, x.error + own_error);
  const Real below = shifted_by(-1);
  const Real above = shifted_by(1);
  if (x.error > 0 && std::isfinite(below) != std::isfinite(above)) return kUnknown;
  return rounded(type, exact, std::abs(above - below) + own_error);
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

// Each term may rescale the sum so far.
Number log_sum_exp(Type type, const std::vector<Number>& terms) {
  const Number peak = reduce("max", type, terms);
  if (!std::isfinite(peak.real)) return peak;
  Real total = 0;
  for (const Number& term : terms) total += std::exp(term.real - peak.real);
  const Real roundings = 4 * static_cast<Real>(terms.size() + 2) + std::abs(peak.real);
  return rounded(type, peak.real + std::log(total), peak.error + roundings * epsilon(type));
}

// The bound is that of a stable method: it grows with the terms' size, and not with its square.
Number variance(Type type, const std::vector<Number>& terms) {
  if (terms.empty()) return {};
  const Number highest = reduce("max", type, terms);
  const Number lowest = reduce("min", type, terms);
  if (std::isnan(highest.real)) return highest;
  const auto count = static_cast<Real>(terms.size());
  const Real largest = std::max(size(highest), size(lowest));
  if (!(count * largest * largest < kHuge)) return kUnknown;
  Real total = 0;
  for (const Number& term : terms) total += term.real;
  Real squares = 0;
  for (const Number& term : terms) squares += (term.real - total / count) * (term.real - total / count);
  const Real shift = highest.error + 2 * (count + 4) * epsilon(type) * largest;
  return rounded(type, squares / count, 2 * shift * (highest.real - lowest.real + shift));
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
  for (const Type real : {f64, f32}) {
    if (left == real || right == real) return real;
  }
  for (const Type whole : {left, right, i32}) {
    if (holds(whole, left) && holds(whole, right)) return whole;
  }
  return i64;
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
  const Number value = {cell.integer, cell.real, cell.error, cell.known};
  return cell.unrounded ? convert(value, f64, type) : value;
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
  if (function == "isnan") return {std::isnan(operand.real)};
  return real_function(function, type, operand);
}

Number reduce(std::string_view op, Type type, const std::vector<Number>& terms,
              std::span<const int64_t> places) {
  if (!std::ranges::all_of(terms, &Number::known)) return kUnknown;
  if (op.starts_with("arg")) return place_of_best(op.substr(3), type, terms, places);
  if (op == "logsumexp") return log_sum_exp(type, terms);
  if (op == "var") return variance(type, terms);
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

Number multiply_cell(Type type, const Number& cell, std::vector<Number> factors) {
  Real spread = cell.spread;
  for (const Number& factor : factors) {
    if (factor.real != 0 && std::isfinite(factor.real))
      spread *= std::max(size(factor), 1 / std::abs(factor.real));
  }
  factors.push_back(cell);
  Number product = spread < kHuge ? reduce("prod", type, factors) : kUnknown;
  product.spread = spread;
  return product;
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
  uint64_t bits = 0;
  std::memcpy(&bits, memory, size_in_bytes(type));
  return wrapped(type == boolean ? u8 : type, bits);
}

bool agrees(const Number& got, const Number& wanted, Type type) {
  if (!wanted.known) return true;
  if (!is_float(type)) return got.integer == wanted.integer;
  if (std::isnan(wanted.real)) return std::isnan(got.real);
  return got.real == wanted.real || std::abs(got.real - wanted.real) <= 2 * wanted.error;
}

}  // namespace sparloom::property_testing
