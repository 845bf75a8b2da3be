#include "passes/analysis/products.h"

#include <cmath>

#include "ir/build.h"
#include "ir/effects.h"
#include "passes/analysis/ranges.h"

namespace sparloom::passes {
namespace {

using namespace ir;

void collect_factors(const Expr& expr, bool divides, std::vector<Factor>& factors) {
  if (const auto* node = expr.as<Unary>(); node != nullptr && node->op == UnaryOp::Negate) {
    factors.push_back({number(-1, expr->type)});
    return collect_factors(node->operand, divides, factors);
  }
  const auto* node = expr.as<Binary>();
  if (node == nullptr || (node->op != BinaryOp::Mul && node->op != BinaryOp::Div)) {
    factors.push_back({expr, divides});
    return;
  }
  collect_factors(node->left, divides, factors);
  collect_factors(node->right, divides != (node->op == BinaryOp::Div), factors);
}

// Bounds the logarithm of a product's magnitude, both ways.
struct Magnitude {
  int sign = 0;
  double bits = 0;
};

Magnitude magnitude_of_factor(const Expr& expr);

Magnitude magnitude_of(const Expr& expr) {
  Magnitude product = {1};
  for (const Factor& factor : factors_of(expr)) {
    const Magnitude own = magnitude_of_factor(factor.value);
    product = {product.sign * own.sign, product.bits + own.bits};
  }
  return product;
}

Magnitude magnitude_of_factor(const Expr& expr) {
  if (const auto* constant = expr.as<FloatConst>())
    return {constant->value > 0 ? 1 : -1, std::abs(std::log2(std::abs(constant->value)))};
  if (const auto* root = expr.as<Unary>(); root != nullptr && family_of(root->op) == UnaryFamily::Root) {
    const Magnitude inner = magnitude_of(root->operand);
    return {inner.sign > 0 ? 1 : 0, inner.bits};
  }
  const auto* conversion = expr.as<Cast>();
  if (conversion == nullptr || !purity_of(expr).is_arithmetic()) return {};
  if (is_float(conversion->operand->type))
    return is_half(expr->type) ? Magnitude() : magnitude_of(conversion->operand);
  const Interval values = Ranges().interval(conversion->operand);
  return {values.low > 0 ? 1 : 0, std::log2(static_cast<double>(values.high))};
}

}  // namespace

std::vector<Factor> factors_of(const Expr& expr) {
  std::vector<Factor> factors;
  collect_factors(expr, false, factors);
  return factors;
}

Expr half_in(const Expr& expr) {
  const auto* conversion = expr.as<Cast>();
  return conversion != nullptr && is_half(conversion->operand->type) ? conversion->operand : Expr();
}

Expr multiply(Expr first, const std::vector<Factor>& factors, Type type) {
  for (const Factor& factor : factors) {
    if (factor.divides) {
      first = (first ? first : number(1, type)) / factor.value;
    } else {
      first = first ? first * factor.value : factor.value;
    }
  }
  return first ? first : number(1, type);
}

Expr is_finite(const Expr& value) { return less(unary(UnaryOp::Abs, value), number(INFINITY, value->type)); }

int sign_of(const Expr& expr) {
  // Within this, no partial product leaves the normal numbers of f32.
  constexpr double kMostBits = 120;
  const Magnitude magnitude = magnitude_of(expr);
  return magnitude.bits < kMostBits ? magnitude.sign : 0;
}

}  // namespace sparloom::passes
