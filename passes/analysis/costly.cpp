#include "passes/analysis/costly.h"

#include "ir/traverse.h"

namespace sparloom::passes {

using namespace ir;

bool is_transcendental(const Expr& expr) {
  const auto* node = expr.as<Unary>();
  return node != nullptr && is_float(expr->type) && node->op != UnaryOp::Negate && node->op != UnaryOp::Abs &&
         node->op != UnaryOp::Sqrt;
}

bool is_costly(const Expr& expr) {
  if (const auto* node = expr.as<Unary>()) return node->op == UnaryOp::Sqrt || is_transcendental(expr);
  return is_float(expr->type) && expr.as<Binary>() != nullptr && is_division(expr.as<Binary>()->op);
}

bool has_costly_operation(const Stmt& root) {
  bool found = false;
  visit_exprs(root, [&](const Expr& expr) { found = found || is_costly(expr); });
  return found;
}

}  // namespace sparloom::passes
