#include "frontend/lang/folding.h"

#include <cmath>

#include "ir/build.h"

namespace sparloom::lang {
namespace {

using ir::BinaryOp;
using ir::Expr;
using ir::Type;
using ir::UnaryOp;

// The remainder with the divisor's sign.
double floor_remainder(double a, double b) {
  const double remainder = std::fmod(a, b);
  return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

}  // namespace

double fold_unary(UnaryOp op, double x) {
  switch (op) {
    case UnaryOp::Negate:
      return -x;
    case UnaryOp::Abs:
      return std::abs(x);
    case UnaryOp::Floor:
      return std::floor(x);
    case UnaryOp::Ceil:
      return std::ceil(x);
    case UnaryOp::Round:
      return std::nearbyint(x);
    case UnaryOp::Rsqrt:
      return 1 / std::sqrt(x);
    case UnaryOp::Expm1:
      return std::expm1(x);
    case UnaryOp::Log1p:
      return std::log1p(x);
    case UnaryOp::Sin:
      return std::sin(x);
    case UnaryOp::Cos:
      return std::cos(x);
    case UnaryOp::Exp:
    case UnaryOp::QuickExp:
      return std::exp(x);
    case UnaryOp::Log:
      return std::log(x);
    case UnaryOp::Sqrt:
      return std::sqrt(x);
    case UnaryOp::Tanh:
      return std::tanh(x);
    case UnaryOp::Erf:
      return std::erf(x);
    case UnaryOp::Not:
      break;
  }
  throw ir::InternalError("'not' of a float");
}

Expr fold_binary(BinaryOp op, double a, double b, Type type) {
  switch (op) {
    case BinaryOp::Add:
      return ir::number(a + b, type);
    case BinaryOp::Sub:
      return ir::number(a - b, type);
    case BinaryOp::Mul:
      return ir::number(a * b, type);
    case BinaryOp::Div:
      return ir::number(a / b, type);
    case BinaryOp::Mod:
      return ir::number(floor_remainder(a, b), type);
    case BinaryOp::Min:
      return ir::number(std::isnan(a) || a < b ? a : b, type);
    case BinaryOp::Max:
      return ir::number(std::isnan(a) || a > b ? a : b, type);
    case BinaryOp::Pow:
      return ir::number(std::pow(a, b), type);
    case BinaryOp::Atan2:
      return ir::number(std::atan2(a, b), type);
    case BinaryOp::Less:
      return ir::boolean(a < b);
    case BinaryOp::LessEqual:
      return ir::boolean(a <= b);
    case BinaryOp::Equal:
      return ir::boolean(a == b);
    case BinaryOp::NotEqual:
      return ir::boolean(a != b);
    default:
      throw ir::InternalError("an integer operator on floats");
  }
}

}  // namespace sparloom::lang
