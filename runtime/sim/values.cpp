#include "runtime/sim/values.h"

#include <fmt/format.h>

#include <bit>
#include <cmath>
#include <cstring>

namespace sparloom::sim {
namespace {

using ir::BinaryOp;
using ir::Type;

// For Add, Sub, Mul, Div and Sqrt, rounding a double's result to a float gives the float's own result.
double rounded(Type type, double value) {
  if (type == Type::F32) return static_cast<float>(value);
  return type == Type::F64 ? value : ir::round_to(type, value);
}

int64_t wrapped(Type type, int64_t value) {
  if (type == Type::I64) return value;
  return type == Type::I32 ? static_cast<int32_t>(value) : ir::wrap_to(type, value);
}

Value truth(bool holds) { return {.integer = holds ? 1 : 0}; }

[[noreturn]] void broken_promise(std::string_view what, Type type, int64_t left, int64_t right,
                                 const ir::Span& span) {
  throw ir::InternalError(fmt::format("{} in {} arithmetic that was taken to be safe, on {} and {} (line {})",
                                      what, ir::name_of(type), left, right, span.line));
}

int64_t divide(BinaryOp op, Type type, bool may_wrap, int64_t left, int64_t right, const ir::Span& span) {
  if (right == 0) throw ir::UserError(ir::ErrorKind::Data, span, "division by zero");
  if (!may_wrap && (left < 0 || right < 0)) broken_promise("a negative operand", type, left, right, span);
  if (right == -1) return op == BinaryOp::Mod ? 0 : static_cast<int64_t>(-static_cast<uint64_t>(left));
  const int64_t remainder = left % right;
  const bool rounded_up = remainder != 0 && (remainder < 0) != (right < 0);
  if (op == BinaryOp::Mod) return rounded_up ? remainder + right : remainder;
  return left / right - (rounded_up ? 1 : 0);
}

int shift_count(Type type, int64_t count, const ir::Span& span) {
  if (count < 0 || count >= int64_t{8} * ir::size_in_bytes(type)) {
    throw ir::UserError(ir::ErrorKind::Data, span,
                        fmt::format("a shift by {} is outside the width of {}", count, ir::name_of(type)));
  }
  return static_cast<int>(count);
}

int64_t power(uint64_t base, uint64_t exponent) {
  uint64_t result = 1;
  for (int bit = std::bit_width(exponent); bit-- > 0;)
    result *= result * ((exponent >> bit & 1) != 0 ? base : 1);
  return static_cast<int64_t>(result);
}

Value apply_to_integers(BinaryOp op, Type type, bool may_wrap, int64_t left, int64_t right,
                        const ir::Span& span) {
  int64_t result = 0;
  bool overflow = false;
  // clang-format off
  switch (op) {
    case BinaryOp::Add: overflow = __builtin_add_overflow(left, right, &result); break;
    case BinaryOp::Sub: overflow = __builtin_sub_overflow(left, right, &result); break;
    case BinaryOp::Mul: overflow = __builtin_mul_overflow(left, right, &result); break;
    case BinaryOp::Div:
    case BinaryOp::Mod: result = divide(op, type, may_wrap, left, right, span); break;
    case BinaryOp::ShiftLeft:
      result = left << shift_count(type, right, span);
      overflow = result >> right != left;
      break;
    case BinaryOp::ShiftRight: return {.integer = left >> shift_count(type, right, span)};
    case BinaryOp::Pow: return {.integer = wrapped(type, power(left, right))};
    case BinaryOp::Atan2: throw ir::InternalError("atan2 of integers");
    case BinaryOp::Min: return {.integer = left < right ? left : right};
    case BinaryOp::Max: return {.integer = left < right ? right : left};
    case BinaryOp::And:
    case BinaryOp::BitAnd: return {.integer = left & right};
    case BinaryOp::Or:
    case BinaryOp::BitOr: return {.integer = left | right};
    case BinaryOp::BitXor: return {.integer = left ^ right};
    case BinaryOp::Less: return truth(left < right);
    case BinaryOp::LessEqual: return truth(left <= right);
    case BinaryOp::Equal: return truth(left == right);
    case BinaryOp::NotEqual: return truth(left != right);
  }
  // clang-format on
  const int64_t fitted = wrapped(type, result);
  if (!may_wrap && (overflow || fitted != result)) broken_promise("overflow", type, left, right, span);
  return {.integer = fitted};
}

double floor_remainder(double left, double right) {
  const double remainder = std::fmod(left, right);
  return remainder != 0 && (remainder < 0) != (right < 0) ? remainder + right : remainder;
}

Value apply_to_floats(BinaryOp op, Type type, double left, double right) {
  // clang-format off
  switch (op) {
    case BinaryOp::Add: return {.real = rounded(type, left + right)};
    case BinaryOp::Sub: return {.real = rounded(type, left - right)};
    case BinaryOp::Mul: return {.real = rounded(type, left * right)};
    case BinaryOp::Div: return {.real = rounded(type, left / right)};
    case BinaryOp::Mod: return {.real = rounded(type, floor_remainder(left, right))};
    case BinaryOp::Pow: return {.real = rounded(type, std::pow(left, right))};
    case BinaryOp::Atan2: return {.real = rounded(type, std::atan2(left, right))};
    case BinaryOp::Min: return {.real = left < right || std::isnan(left) ? left : right};
    case BinaryOp::Max: return {.real = left > right || std::isnan(left) ? left : right};
    case BinaryOp::Less: return truth(left < right);
    case BinaryOp::LessEqual: return truth(left <= right);
    case BinaryOp::Equal: return truth(left == right);
    case BinaryOp::NotEqual: return truth(left != right);
    case BinaryOp::BitAnd:
    case BinaryOp::BitOr:
    case BinaryOp::BitXor:
    case BinaryOp::ShiftLeft:
    case BinaryOp::ShiftRight:
    case BinaryOp::And:
    case BinaryOp::Or: break;
  }
  // clang-format on
  throw ir::InternalError("a bitwise or logical operator on floats");
}

template <class T>
T element(const void* base, int64_t offset) {
  T value;
  std::memcpy(&value, static_cast<const char*>(base) + offset * int64_t{sizeof(T)}, sizeof(T));
  return value;
}

template <class T>
void set_element(void* base, int64_t offset, T value) {
  std::memcpy(static_cast<char*>(base) + offset * int64_t{sizeof(T)}, &value, sizeof(T));
}

}  // namespace

Value apply(BinaryOp op, Type type, bool may_wrap, Value left, Value right, const ir::Span& span) {
  return ir::is_float(type) ? apply_to_floats(op, type, left.real, right.real)
                            : apply_to_integers(op, type, may_wrap, left.integer, right.integer, span);
}

Value apply(ir::UnaryOp op, Type type, Value operand) {
  const auto negated = [&] {
    if (ir::is_float(type)) return Value{.real = -operand.real};
    return Value{.integer = wrapped(type, static_cast<int64_t>(-static_cast<uint64_t>(operand.integer)))};
  };
  // clang-format off
  switch (op) {
    case ir::UnaryOp::Negate: return negated();
    case ir::UnaryOp::Not: return truth(operand.integer == 0);
    case ir::UnaryOp::Abs:
      return (ir::is_float(type) ? std::signbit(operand.real) : operand.integer < 0) ? negated() : operand;
    case ir::UnaryOp::Floor: return {.real = std::floor(operand.real)};
    case ir::UnaryOp::Ceil: return {.real = std::ceil(operand.real)};
    case ir::UnaryOp::Round: return {.real = std::rint(operand.real)};
    case ir::UnaryOp::Sqrt: return {.real = rounded(type, std::sqrt(operand.real))};
    case ir::UnaryOp::Rsqrt: return {.real = rounded(type, 1 / std::sqrt(operand.real))};
    case ir::UnaryOp::QuickExp:
    case ir::UnaryOp::Exp: return {.real = rounded(type, std::exp(operand.real))};
    case ir::UnaryOp::Expm1: return {.real = rounded(type, std::expm1(operand.real))};
    case ir::UnaryOp::Log: return {.real = rounded(type, std::log(operand.real))};
    case ir::UnaryOp::Log1p: return {.real = rounded(type, std::log1p(operand.real))};
    case ir::UnaryOp::Sin: return {.real = rounded(type, std::sin(operand.real))};
    case ir::UnaryOp::Cos: return {.real = rounded(type, std::cos(operand.real))};
    case ir::UnaryOp::Tanh: return {.real = rounded(type, std::tanh(operand.real))};
    case ir::UnaryOp::Erf: return {.real = rounded(type, std::erf(operand.real))};
  }
  // clang-format on
  throw ir::InternalError("an unknown unary operator");
}

Value convert(Type from, Type to, Value operand) {
  if (ir::is_float(from)) {
    if (ir::is_float(to)) return {.real = rounded(to, operand.real)};
    return {.integer = ir::saturate_to(to, operand.real)};
  }
  if (!ir::is_float(to)) return {.integer = wrapped(to, operand.integer)};
  if (to == Type::F32) return {.real = static_cast<float>(operand.integer)};
  return {.real = rounded(to, static_cast<double>(operand.integer))};
}

Value combine(ir::StoreOp op, Type type, Value old, Value operand) {
  if (op == ir::StoreOp::Assign) return operand;
  static const ir::Span kNowhere;
  const Type wide = ir::compute_type(type);
  const Value result = apply(ir::kStoreOps[op].combines, wide, true, old, operand, kNowhere);
  return wide == type ? result : convert(wide, type, result);
}

// clang-format off
Value read_element(Type type, const void* base, int64_t offset) {
  switch (type) {
    case Type::Bool: return truth(element<uint8_t>(base, offset) != 0);
    case Type::I8: return {.integer = element<int8_t>(base, offset)};
    case Type::U8: return {.integer = element<uint8_t>(base, offset)};
    case Type::I16: return {.integer = element<int16_t>(base, offset)};
    case Type::U16: return {.integer = element<uint16_t>(base, offset)};
    case Type::U32: return {.integer = element<uint32_t>(base, offset)};
    case Type::I32: return {.integer = element<int32_t>(base, offset)};
    case Type::I64: return {.integer = element<int64_t>(base, offset)};
    case Type::F16:
    case Type::BF16: return {.real = ir::half_value(type, element<uint16_t>(base, offset))};
    case Type::F32: return {.real = element<float>(base, offset)};
    case Type::F64: return {.real = element<double>(base, offset)};
  }
  throw ir::InternalError("an unknown type");
}

void write_element(Type type, void* base, int64_t offset, Value value) {
  switch (type) {
    case Type::Bool:
    case Type::I8:
    case Type::U8: set_element(base, offset, static_cast<uint8_t>(value.integer)); break;
    case Type::I16:
    case Type::U16: set_element(base, offset, static_cast<uint16_t>(value.integer)); break;
    case Type::I32:
    case Type::U32: set_element(base, offset, static_cast<uint32_t>(value.integer)); break;
    case Type::I64: set_element(base, offset, value.integer); break;
    case Type::F16:
    case Type::BF16: set_element(base, offset, ir::half_bits(type, value.real)); break;
    case Type::F32: set_element(base, offset, static_cast<float>(value.real)); break;
    case Type::F64: set_element(base, offset, value.real); break;
  }
}
// clang-format on

}  // namespace sparloom::sim
