// The words of the IR's text, shared by its printer and parser.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "ir/nodes.h"

namespace sparloom::ir::spelling {

// From the loosest to the tightest.
enum class Precedence : uint8_t {
  Or,
  And,
  Not,
  Compare,
  BitOr,
  BitXor,
  BitAnd,
  Shift,
  Sum,
  Product,
  Prefix,
  Atom
};

constexpr Precedence tighter(Precedence level) {
  return static_cast<Precedence>(static_cast<int>(level) + 1);
}

constexpr Precedence precedence_of(BinaryOp op) {
  switch (family_of(op)) {
    case Family::Ring:
      return op == BinaryOp::Mul ? Precedence::Product : Precedence::Sum;
    case Family::Division:
      return Precedence::Product;
    case Family::Extremum:
    case Family::Function:
      break;
    case Family::Bits:
      return op == BinaryOp::BitAnd  ? Precedence::BitAnd
             : op == BinaryOp::BitOr ? Precedence::BitOr
                                     : Precedence::BitXor;
    case Family::Shift:
      return Precedence::Shift;
    case Family::Comparison:
      return Precedence::Compare;
    case Family::Logical:
      return op == BinaryOp::And ? Precedence::And : Precedence::Or;
  }
  return Precedence::Atom;  // written as a call
}

// Whether a '%' after the operator says that it may wrap.
constexpr bool has_wrapping_form(BinaryOp op) { return is_arithmetic(op) || is_shift(op); }

inline constexpr auto kSharings = make_table<Word<Sharing>>({{Sharing::Unknown, ""},
                                                             {Sharing::Disjoint, "disjoint"},
                                                             {Sharing::Atomic, "atomic"},
                                                             {Sharing::Contested, "contested"}});
inline constexpr auto kDemands = make_table<Word<Demand>>(
    {{Demand::Guard, "check"}, {Demand::Data, "require"}, {Demand::Argument, "require_argument"}});
inline constexpr auto kSpaces =
    make_table<Word<Space>>({{Space::Global, "global"}, {Space::Shared, "shared"}, {Space::Local, "local"}});
inline constexpr auto kEngines =
    make_table<Word<Engine>>({{Engine::Copies, "copies"}, {Engine::Products, "products"}});
inline constexpr auto kTails =
    make_table<Word<Tail>>({{Tail::None, ""}, {Tail::InOrder, "tail"}, {Tail::Independent, "free_tail"}});

// No variable or buffer is printed under one of these.
constexpr auto kKeywords = std::to_array<std::string_view>(
    {"var",      "buffer",  "heading", "let",     "global",   "shared",  "local",  "copy",
     "prefetch", "for",     "in",      "while",   "if",       "else",    "sync",   "arrive",
     "and",      "or",      "not",     "true",    "false",    "inf",     "nan",    "inf_f16",
     "inf_bf16", "inf_f32", "inf_f64", "nan_f16", "nan_bf16", "nan_f32", "nan_f64"});

// Nor under these, except in the style of release 0.1, whose text is what tuning files hold a digest of.
constexpr auto kLaterKeywords = std::to_array<std::string_view>(
    {"level", "reducer", "located", "source", "streams", "threaded", "needs_barriers", "resident", "remark",
     "decision", "fetch", "multiply", "async", "await", "where"});

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool is_word(char c) {
  return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

inline std::string in_quotes(std::string_view text) {
  std::string result = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\' || c == '\n') result += '\\';
    result += c == '\n' ? 'n' : c;
  }
  return result + '"';
}

inline bool is_literal(const Expr& expr) {
  return expr.as<IntConst>() != nullptr || expr.as<FloatConst>() != nullptr;
}

// The type of a literal with no suffix, where a value of type `wanted` would fit.
constexpr Type literal_type(bool has_fraction, Type wanted) {
  if (has_fraction) return is_float(wanted) ? wanted : Type::F32;
  return wanted == Type::Bool ? Type::I64 : wanted;
}

}  // namespace sparloom::ir::spelling
