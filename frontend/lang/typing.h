// The typing rules: what each operator accepts and gives, with every conversion made explicit.
#pragma once

#include <optional>

#include "ir/nodes.h"

namespace sparloom::lang {

// A division of integers that may have rounded.
struct Quotient {
  ir::Span span;
  bool of_literal = false;  // as in 1 / n
};

// A checked expression, never of a half type. A literal is an I64 or F64 constant that has yet to take the
// type of a neighbour. Arithmetic on literals alone gives a literal.
struct Value {
  ir::Expr expr;
  bool literal = false;
  std::optional<Quotient> quotient = {};  // the one that this integer is, or has as a factor

  ir::Type type() const { return expr->type; }
  const ir::Span& span() const { return expr->span; }
};

Value integer_literal(int64_t value, const ir::Span& span);
Value real_literal(double value, const ir::Span& span);
// `expr` at `span`, widened if it is a half.
Value typed(const ir::Expr& expr, const ir::Span& span);
// The same for a value, which stays a literal or a quotient if it is one.
Value at_use(Value value, const ir::Span& span);
bool is_constant(const ir::Expr& expr);

// Each refuses a value of the wrong kind. `what` names its place, as in "a condition".
ir::Expr as_condition(const Value& value, std::string_view what);
ir::Expr as_index(const Value& value, std::string_view what);

// What a store writes to, or combines with, an element of `target`. A sum or a product takes the wider of the
// two types.
ir::Expr as_stored(const Value& value, const ir::Buffer& target, ir::StoreOp op);
// The negative of what `as_stored` gave, for `-=`.
ir::Expr subtracted(const ir::Expr& stored);
// A cast that the user wrote.
Value explicit_cast(ir::Type type, const Value& value, const ir::Span& span);

// The rules that may need a float type and have no operand to take one from.
class Typing {
 public:
  // For an expression that is stored nowhere.
  Typing() = default;
  explicit Typing(ir::Type destination)
      : float_type_(ir::is_float(destination) ? ir::compute_type(destination) : ir::Type::F64) {}

  // The value, when it has no neighbour.
  ir::Expr settle(const Value& value) const;

  Value unary(ir::UnaryOp op, const Value& operand, const ir::Span& span) const;
  Value binary(ir::BinaryOp op, const Value& left, const Value& right, const ir::Span& span) const;
  Value power(const Value& base, const Value& exponent, const ir::Span& span) const;
  Value select(const Value& condition, const Value& if_true, const Value& if_false,
               const ir::Span& span) const;
  // `largest` bounds `left` from above.
  Value ceil_div(const Value& left, const Value& right, int64_t largest, const ir::Span& span) const;
  // Fills in the value and `empty` of `node`. `empty` may hold null.
  Value reduce(ir::Reduce node, const Value& value, const Value& empty, const ir::Span& span) const;

 private:
  ir::Type common_type(const Value& left, const Value& right) const;
  Value reduced_operand(ir::ReduceOp op, const Value& value) const;

  ir::Type float_type_ = ir::Type::F64;
};

}  // namespace sparloom::lang
