// The infix operators, from the loosest to the tightest. The levels are Python's.
#pragma once

#include "ir/operators.h"

namespace sparloom::lang::precedence {

enum Level : uint8_t {
  kOr,
  kAnd,
  kNot,
  kCompare,
  kBitOr,
  kBitXor,
  kBitAnd,
  kShift,
  kAdd,
  kMultiply,
  kNegate,
  kAtom
};

struct Operator {
  std::string_view text;
  Level level;
  ir::BinaryOp op;
  bool swapped = false;
};

inline constexpr Operator kOperators[] = {
    {"or", kOr, ir::BinaryOp::Or},
    {"and", kAnd, ir::BinaryOp::And},
    {"<", kCompare, ir::BinaryOp::Less},
    {"<=", kCompare, ir::BinaryOp::LessEqual},
    {">", kCompare, ir::BinaryOp::Less, true},
    {">=", kCompare, ir::BinaryOp::LessEqual, true},
    {"==", kCompare, ir::BinaryOp::Equal},
    {"!=", kCompare, ir::BinaryOp::NotEqual},
    {"|", kBitOr, ir::BinaryOp::BitOr},
    {"^", kBitXor, ir::BinaryOp::BitXor},
    {"&", kBitAnd, ir::BinaryOp::BitAnd},
    {"<<", kShift, ir::BinaryOp::ShiftLeft},
    {">>", kShift, ir::BinaryOp::ShiftRight},
    {"+", kAdd, ir::BinaryOp::Add},
    {"-", kAdd, ir::BinaryOp::Sub},
    {"*", kMultiply, ir::BinaryOp::Mul},
    {"/", kMultiply, ir::BinaryOp::Div},
    {"%", kMultiply, ir::BinaryOp::Mod},
};

}  // namespace sparloom::lang::precedence
