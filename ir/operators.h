// The operators of expressions, reductions and stores, with their traits.
#pragma once

#include <cstdint>

#include "ir/table.h"

namespace sparloom::ir {

// clang-format off
enum class UnaryOp : uint8_t {
  Negate, Not, Abs, Floor, Ceil, Round, Sqrt, Rsqrt, Exp, Expm1, Log, Log1p, Sin, Cos, Tanh, Erf,
  QuickExp  // of an F32 that is not positive, within 2^-21 of the result; the language does not have it
};
// clang-format on

enum class UnaryFamily : uint8_t {
  Exact,           // on any number, or on a Bool
  Rounding,        // of a float to a whole float; a tie goes to even
  Root,            // of a float, in about the time of a division
  Transcendental,  // of a float, in tens of instructions
};

struct UnaryTraits {
  UnaryOp key = {};
  std::string_view word;
  UnaryFamily family = {};
  bool keeps_zero = false;
};

inline constexpr auto kUnaryOps = make_table<UnaryTraits>({
    {UnaryOp::Negate, "-", UnaryFamily::Exact, true},
    {UnaryOp::Not, "not", UnaryFamily::Exact},
    {UnaryOp::Abs, "abs", UnaryFamily::Exact, true},
    {UnaryOp::Floor, "floor", UnaryFamily::Rounding, true},
    {UnaryOp::Ceil, "ceil", UnaryFamily::Rounding, true},
    {UnaryOp::Round, "round", UnaryFamily::Rounding, true},
    {UnaryOp::Sqrt, "sqrt", UnaryFamily::Root, true},
    {UnaryOp::Rsqrt, "rsqrt", UnaryFamily::Root},
    {UnaryOp::Exp, "exp", UnaryFamily::Transcendental},
    {UnaryOp::Expm1, "expm1", UnaryFamily::Transcendental, true},
    {UnaryOp::Log, "log", UnaryFamily::Transcendental},
    {UnaryOp::Log1p, "log1p", UnaryFamily::Transcendental, true},
    {UnaryOp::Sin, "sin", UnaryFamily::Transcendental, true},
    {UnaryOp::Cos, "cos", UnaryFamily::Transcendental},
    {UnaryOp::Tanh, "tanh", UnaryFamily::Transcendental, true},
    {UnaryOp::Erf, "erf", UnaryFamily::Transcendental, true},
    {UnaryOp::QuickExp, "quick_exp", UnaryFamily::Root},
});

// The operator that a kernel's text means by this name.
constexpr std::optional<UnaryOp> function_named(std::string_view name) {
  const std::optional<UnaryOp> op = kUnaryOps.named(name);
  return op == UnaryOp::QuickExp ? std::nullopt : op;
}

constexpr UnaryFamily family_of(UnaryOp op) { return kUnaryOps[op].family; }
constexpr bool needs_float(UnaryOp op) { return family_of(op) != UnaryFamily::Exact; }

// clang-format off
enum class BinaryOp : uint8_t {
  Add, Sub, Mul, Div, Mod, Min, Max, BitAnd, BitOr, BitXor, ShiftLeft, ShiftRight, Pow, Atan2,
  Less, LessEqual, Equal, NotEqual, And, Or
};
// clang-format on

enum class Family : uint8_t {
  Ring,      // on integers, the low bits of the result follow from those of the operands
  Division,  // on integers it rounds down, and the divisor is not zero
  Extremum,  // NaN wins
  Bits,
  Shift,     // the count is within the type's width
  Function,  // as C's on floats; Pow also takes integers, wraps, and reads its exponent as unsigned
  Comparison,
  Logical,  // evaluates its right operand only if it needs it
};

struct BinaryTraits {
  BinaryOp key = {};
  std::string_view word;
  Family family = {};
};

inline constexpr auto kBinaryOps = make_table<BinaryTraits>({
    {BinaryOp::Add, "+", Family::Ring},  // one row a line
    {BinaryOp::Sub, "-", Family::Ring},
    {BinaryOp::Mul, "*", Family::Ring},
    {BinaryOp::Div, "/", Family::Division},
    {BinaryOp::Mod, "%", Family::Division},
    {BinaryOp::Min, "min", Family::Extremum},
    {BinaryOp::Max, "max", Family::Extremum},
    {BinaryOp::BitAnd, "&", Family::Bits},
    {BinaryOp::BitOr, "|", Family::Bits},
    {BinaryOp::BitXor, "^", Family::Bits},
    {BinaryOp::ShiftLeft, "<<", Family::Shift},
    {BinaryOp::ShiftRight, ">>", Family::Shift},
    {BinaryOp::Pow, "pow", Family::Function},
    {BinaryOp::Atan2, "atan2", Family::Function},
    {BinaryOp::Less, "<", Family::Comparison},
    {BinaryOp::LessEqual, "<=", Family::Comparison},
    {BinaryOp::Equal, "==", Family::Comparison},
    {BinaryOp::NotEqual, "!=", Family::Comparison},
    {BinaryOp::And, "and", Family::Logical},
    {BinaryOp::Or, "or", Family::Logical},
});

constexpr Family family_of(BinaryOp op) { return kBinaryOps[op].family; }
constexpr bool is_ring(BinaryOp op) { return family_of(op) == Family::Ring; }
constexpr bool is_division(BinaryOp op) { return family_of(op) == Family::Division; }
constexpr bool is_shift(BinaryOp op) { return family_of(op) == Family::Shift; }
constexpr bool is_logical(BinaryOp op) { return family_of(op) == Family::Logical; }
constexpr bool is_arithmetic(BinaryOp op) { return is_ring(op) || is_division(op); }
constexpr bool is_predicate(BinaryOp op) { return family_of(op) == Family::Comparison || is_logical(op); }

enum class ReduceOp : uint8_t { Sum, Prod, Max, Min, Mean, Variance, LogSumExp, ArgMax, ArgMin };

struct ReduceTraits {
  ReduceOp key = {};
  std::string_view word;
  std::string_view result;   // names a variable that holds one
  bool gives_place = false;  // the value of its variable, not of a term
};

inline constexpr auto kReduceOps = make_table<ReduceTraits>({
    {ReduceOp::Sum, "sum", "total"},
    {ReduceOp::Prod, "prod", "product"},
    {ReduceOp::Max, "max", "peak"},
    {ReduceOp::Min, "min", "least"},
    {ReduceOp::Mean, "mean", "mean"},
    {ReduceOp::Variance, "var", "variance"},
    {ReduceOp::LogSumExp, "logsumexp", "log_total"},
    {ReduceOp::ArgMax, "argmax", "winner", true},
    {ReduceOp::ArgMin, "argmin", "winner", true},
});

constexpr bool gives_place(ReduceOp op) { return kReduceOps[op].gives_place; }

enum class StoreOp : uint8_t { Assign, Add, Mul, Max, Min };

struct StoreTraits {
  StoreOp key = {};
  std::string_view word;
  // But for Assign: what joins the old value and the new one, and the reduction that repeats it.
  BinaryOp combines = {};
  ReduceOp reduction = {};
};

inline constexpr auto kStoreOps = make_table<StoreTraits>({
    {StoreOp::Assign, "="},
    {StoreOp::Add, "+=", BinaryOp::Add, ReduceOp::Sum},
    {StoreOp::Mul, "*=", BinaryOp::Mul, ReduceOp::Prod},
    {StoreOp::Max, "max=", BinaryOp::Max, ReduceOp::Max},
    {StoreOp::Min, "min=", BinaryOp::Min, ReduceOp::Min},
});

}  // namespace sparloom::ir
