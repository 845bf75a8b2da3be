#include "passes/coiteration/presence.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"

namespace sparloom::passes::coiteration {
namespace {

using namespace ir;

// An operand, and the value that it has where every sparse operand is absent, if that is known.
struct Operand {
  Expr presence;
  std::optional<double> value;

  bool is_sparse() const { return !is_true(presence); }
};

Operand operand_of(const Expr& expr, const Known& known) {
  Operand operand = {presence_of(expr, known)};
  if (operand.is_sparse()) operand.value = 0;
  if (const auto whole = as_integer(expr)) operand.value = static_cast<double>(*whole);
  if (const auto* real = expr.as<FloatConst>()) operand.value = real->value;
  return operand;
}

bool gives_zero(BinaryOp op, const std::optional<double>& left, const std::optional<double>& right) {
  if ((op == BinaryOp::BitAnd && (left == 0 || right == 0)) || (is_shift(op) && left == 0)) return true;
  if (!left || !right) return false;
  const double a = *left;
  const double b = *right;
  switch (op) {
    case BinaryOp::Min:
      return a >= 0 && b >= 0;
    case BinaryOp::Max:
      return a <= 0 && b <= 0;
    case BinaryOp::Mod:
      return a == 0 && (b < 0 || b > 0);
    case BinaryOp::Pow:
      return a == 0 && b > 0;
    case BinaryOp::Atan2:
      return a == 0 && b >= 0;
    case BinaryOp::Less:
      return !(a < b);
    case BinaryOp::LessEqual:
      return !(a <= b);
    case BinaryOp::Equal:
      return a != b;
    default:
      return a == 0 && b == 0;
  }
}

Expr any_of(const Expr& left, const Expr& right) {
  if (!left || !right) return left ? left : right;
  return same_expr(left, right) ? left : either(left, right);
}

// Of a function that gives 0 where all of these are absent.
Expr presence_of_function(const std::vector<Operand>& operands) {
  Expr presence;
  for (const Operand& operand : operands) {
    if (operand.is_sparse()) presence = any_of(presence, operand.presence);
  }
  return presence ? presence : boolean(true);
}

// Whether testing it could meet an index that is out of range.
bool has_computed_index(const Expr& presence) {
  bool found = false;
  visit_exprs(presence, [&](const Expr& expr) {
    if (const auto place = as_stored_test(expr))
      found = found ||
              !std::ranges::all_of(place->indices, [](const Expr& index) { return bool(as_var(index)); });
  });
  return found;
}

Expr presence_of_choice(const Select& node, const Known& known) {
  const Operand condition = operand_of(node.condition, known);
  Operand if_true = operand_of(node.if_true, known);
  Operand if_false = operand_of(node.if_false, known);
  if (if_false.value != 0 || (if_true.value != 0 && !condition.is_sparse())) return boolean(true);
  // The condition may be what keeps an arm's index in range.
  if (has_computed_index(if_true.presence)) if_true.presence = both(node.condition, if_true.presence);
  if (has_computed_index(if_false.presence))
    if_false.presence = both(negation(node.condition), if_false.presence);
  return presence_of_function({condition, if_true, if_false});
}

Expr presence_of_operator(const Binary& node, const Known& known) {
  const Operand left = operand_of(node.left, known);
  const Operand right = operand_of(node.right, known);
  if (is_logical(node.op) && has_computed_index(right.presence))
    return node.op == BinaryOp::And ? both(node.left, right.presence) : boolean(true);
  if (node.op == BinaryOp::Mul || node.op == BinaryOp::Div || node.op == BinaryOp::And)
    return same_expr(left.presence, right.presence) ? left.presence : both(left.presence, right.presence);
  return gives_zero(node.op, left.value, right.value) ? presence_of_function({left, right}) : boolean(true);
}

Expr presence_of_reduction(const Expr& expr, const Known& known) {
  const Reduce& node = *expr.as<Reduce>();
  if (expr->type == Type::Bool) return expr;
  const bool may_be_absent =
      known.decides_pattern || (node.op == ReduceOp::Sum && co_iterates(expr, known.stored));
  if (node.empty || !may_be_absent) return boolean(true);
  Known inside = known;
  inside.stored = with_entry(known.stored, node.var, node.domain);
  Expr term = presence_of(node.value, inside);
  if (is_true(term) && !node.filter && std::holds_alternative<Range>(node.domain)) return term;
  return holds_anywhere(node.var, node.domain, node.filter ? both(node.filter, term) : term);
}

}  // namespace

bool Known::holds(const Expr& condition) const {
  if (const auto place = as_stored_test(condition)) return is_among(*place, stored);
  return is_true(condition) ||
         std::ranges::any_of(conditions, [&](const Expr& other) { return same_expr(condition, other); });
}

Expr presence_of(const Expr& value, const Known& known) {
  return match(
      value,
      [&](const Load&) {
        const std::optional<Place> place = place_read_by(value);
        return place ? is_stored(*place) : boolean(true);
      },
      [&](const Unary& node) {
        return kUnaryOps[node.op].keeps_zero ? presence_of(node.operand, known) : boolean(true);
      },
      [&](const Cast& node) { return presence_of(node.operand, known); },
      [&](const Binary& node) { return presence_of_operator(node, known); },
      [&](const Select& node) { return presence_of_choice(node, known); },
      [&](const Reduce&) { return presence_of_reduction(value, known); },
      [](const auto&) { return boolean(true); });
}

}  // namespace sparloom::passes::coiteration
