#include "passes/analysis/costly.h"

#include "ir/traverse.h"

namespace sparloom::passes {

using namespace ir;

bool is_transcendental(const Expr& expr) {
  if (const auto* node = expr.as<Binary>()) return family_of(node->op) == Family::Function;
  return expr.as<Unary>() != nullptr && family_of(expr.as<Unary>()->op) == UnaryFamily::Transcendental;
}

bool is_costly(const Expr& expr) {
  if (is_transcendental(expr)) return true;
  if (const auto* node = expr.as<Unary>()) return family_of(node->op) == UnaryFamily::Root;
  return is_float(expr->type) && expr.as<Binary>() != nullptr && is_division(expr.as<Binary>()->op);
}

bool has_costly_operation(const Stmt& root) {
  bool found = false;
  visit_exprs(root, [&](const Expr& expr) { found = found || is_costly(expr); });
  return found;
}

}  // namespace sparloom::passes
