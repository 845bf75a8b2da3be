// What the functions of floats.h are written with. A product and the sum that alone uses it may be fused.
#pragma once

#include <cmath>
#include <vector>

#include "codegen/llvm/builder.h"

namespace sparloom::codegen::cpu {

inline llvm::Type* shaped_like(Value* model, llvm::Type* element) {
  return model->getType()->getWithNewType(element);
}

inline Value* integer_like(Value* model, int64_t value) {
  return llvm::ConstantInt::getSigned(model->getType(), value);
}

// A float in the generated code, so that formulas can be written as formulas.
struct Real {
  Builder& b;
  Value* value;

  Real with(Value* other) const { return {b, other}; }
  Real constant(double number) const { return with(llvm::ConstantFP::get(value->getType(), number)); }
  Real operator+(const Real& other) const { return with(b.CreateFAdd(value, other.value)); }
  Real operator-(const Real& other) const { return with(b.CreateFSub(value, other.value)); }
  Real operator*(const Real& other) const { return with(b.CreateFMul(value, other.value)); }
  Real operator/(const Real& other) const { return with(b.CreateFDiv(value, other.value)); }
  Real operator+(double number) const { return *this + constant(number); }
  Real operator-(double number) const { return *this - constant(number); }
  Real operator*(double number) const { return *this * constant(number); }
  Real operator-() const { return with(b.CreateFNeg(value)); }
  // Comparisons are false for NaN.
  Value* operator<(const Real& other) const { return b.CreateFCmpOLT(value, other.value); }
  Value* operator>(const Real& other) const { return b.CreateFCmpOGT(value, other.value); }
  Value* equals(const Real& other) const { return b.CreateFCmpOEQ(value, other.value); }
  Value* operator<(double number) const { return *this < constant(number); }
  Value* operator>(double number) const { return *this > constant(number); }
  Value* equals(double number) const { return equals(constant(number)); }
  Value* has_sign_bit() const { return b.CreateIsNeg(bits()); }

  Real unless(Value* condition, const Real& other) const {
    return with(b.CreateSelect(condition, other.value, value));
  }
  Real at_most(double limit) const { return unless(*this > limit, constant(limit)); }
  Real at_least(double limit) const { return unless(*this < limit, constant(limit)); }
  Real magnitude() const { return with(b.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, value)); }
  Real with_sign_of(const Real& other) const { return with(b.CreateCopySign(value, other.value)); }

  bool is_double() const { return value->getType()->getScalarType()->isDoubleTy(); }
  int fraction_bits() const { return is_double() ? 52 : 23; }
  Real as_double() const { return with(b.CreateFPCast(value, shaped_like(value, b.getDoubleTy()))); }
  Real as_single() const { return with(b.CreateFPCast(value, shaped_like(value, b.getFloatTy()))); }
  Value* bits() const {
    return b.CreateBitCast(value, shaped_like(value, b.getIntNTy(is_double() ? 64 : 32)));
  }
  Real from_bits(Value* pattern) const { return with(b.CreateBitCast(pattern, value->getType())); }
};

// A number to about twice the precision.
struct TwoPart {
  Real high, low;
};

// `larger` is zero, or has at least the exponent of `smaller`.
inline TwoPart exact_sum(const Real& larger, const Real& smaller) {
  const Real sum = larger + smaller;
  return {sum, (larger - sum) + smaller};
}

// The highest power's coefficient comes first.
inline Real polynomial(const Real& x, const std::vector<double>& coefficients) {
  Value* sum = x.constant(coefficients[0]).value;
  for (size_t term = 1; term < coefficients.size(); ++term)
    sum = (x.with(sum) * x + coefficients[term]).value;
  return x.with(sum);
}

// Adding this to a small number rounds it to a whole one, and leaves that in the low bits of the sum.
inline Real integer_shifter(const Real& x) { return x.constant(std::ldexp(1.5, x.fraction_bits())); }

}  // namespace sparloom::codegen::cpu
