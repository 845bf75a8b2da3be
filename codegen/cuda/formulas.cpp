#include "codegen/cuda/formulas.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/text/print.h"
#include "ir/traverse.h"

namespace sparloom::codegen::cuda {

std::string formula(const ir::Expr& extent) {
  std::map<ir::Var, ir::Expr> widened;
  for (const ir::Var& var : ir::free_vars(extent)) widened[var] = ir::ref(ir::make_var(var->name));
  return ir::print(ir::rewrite_exprs(extent, [&](const ir::Expr& expr) {
    if (const auto* cast = expr.as<ir::Cast>()) return cast->operand;
    if (const auto* check = expr.as<ir::Check>()) return check->value;
    if (const ir::Var var = ir::as_var(expr)) return widened.at(var);
    auto node = expr->node;
    if (auto* binary = std::get_if<ir::Binary>(&node)) binary->may_wrap = false;
    return ir::make_expr(std::move(node), ir::is_integer(expr->type) ? ir::Type::I64 : expr->type);
  }));
}

std::vector<std::string> formulas(const std::vector<ir::Expr>& extents) {
  std::vector<std::string> texts(extents.size());
  std::ranges::transform(extents, texts.begin(), formula);
  return texts;
}

std::string product_text(std::vector<std::string> factors) {
  while (factors.size() > 1 && factors.back() == "1") factors.pop_back();
  std::string text;
  for (const std::string& factor : factors) {
    const bool needs_parentheses = factors.size() > 1 && factor.find(' ') != std::string::npos;
    text += (text.empty() ? "" : " x ") + (needs_parentheses ? "(" + factor + ")" : factor);
  }
  return text;
}

}  // namespace sparloom::codegen::cuda
