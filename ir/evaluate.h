#pragma once

#include <functional>
#include <map>
#include <span>

#include "ir/nodes.h"

namespace sparloom::ir {

// What the host knows: enough for grids, shapes, ragged extents and a constant scatter's targets.
struct Environment {
  std::map<Var, int64_t> values;
  std::function<int64_t(const Buffer&, std::span<const int64_t> indices)> load;
};

// Evaluates an expression made of integers and Bool alone. A failed Check throws its UserError.
int64_t evaluate(const Expr& expr, const Environment& environment);

// Whether `evaluate` can handle every node of `expr`.
bool is_integer_arithmetic(const Expr& expr);

// Whether an integer operator has a result with this right operand.
inline bool is_defined(BinaryOp op, int64_t right, Type type) {
  if (is_division(op)) return right != 0;
  return !is_shift(op) || (right >= 0 && right < 8L * size_in_bytes(type));
}

// One integer operator, wrapped to `type`.
int64_t apply(BinaryOp op, int64_t left, int64_t right, Type type);

// What a failed Check saw.
struct Fault {
  int64_t value = 0, begin = 0, end = 0, position = 0;
};
// `check` is a Check.
UserError fault_error(const Expr& check, const Fault& fault);

}  // namespace sparloom::ir
