#include "codegen/llvm/floats.h"

#include <llvm/IR/Module.h>

#include <cmath>
#include <numbers>
#include <vector>

namespace sparloom::codegen::cpu {
namespace {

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
  // Comparisons are false for NaN.
  Value* operator<(double number) const { return b.CreateFCmpOLT(value, constant(number).value); }
  Value* operator>(double number) const { return b.CreateFCmpOGT(value, constant(number).value); }
  Value* equals(double number) const { return b.CreateFCmpOEQ(value, constant(number).value); }

  Real unless(Value* condition, const Real& other) const {
    return with(b.CreateSelect(condition, other.value, value));
  }
  Real at_most(double limit) const { return unless(*this > limit, constant(limit)); }
  Real at_least(double limit) const { return unless(*this < limit, constant(limit)); }
  Real magnitude() const { return with(b.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, value)); }
  Real with_sign_of(const Real& other) const { return with(b.CreateCopySign(value, other.value)); }

  bool is_double() const { return value->getType()->getScalarType()->isDoubleTy(); }
  Value* bits() const {
    return b.CreateBitCast(value, value->getType()->getWithNewType(b.getIntNTy(is_double() ? 64 : 32)));
  }
  Real from_bits(Value* pattern) const { return with(b.CreateBitCast(pattern, value->getType())); }
};

struct Format {
  int fraction_bits;
  int bias;
  // The first has so few bits that its product with any exponent is exact.
  double ln2_high, ln2_low;
  double exp_limit;  // beyond it and its negative, exp is infinity and zero
  int exp_degree;
  int log_terms;
};

constexpr Format kSingle = {23, 127, 0x1.62e4p-1, 1.4286068203094173e-6, 105, 7, 4};
constexpr Format kDouble = {52, 1023, 0x1.62e42feep-1, 1.9082149292705877e-10, 746, 13, 10};

const Format& format_of(const Real& x) { return x.is_double() ? kDouble : kSingle; }

Value* integer_like(Value* model, int64_t value) {
  return llvm::ConstantInt::getSigned(model->getType(), value);
}

// The highest power's coefficient comes first.
Real polynomial(const Real& x, const std::vector<double>& coefficients) {
  Value* sum = x.constant(coefficients[0]).value;
  for (size_t term = 1; term < coefficients.size(); ++term)
    sum = (x.with(sum) * x + coefficients[term]).value;
  return x.with(sum);
}

// Adding this to a small number rounds it to a whole one, and leaves that in the low bits of the sum.
Real integer_shifter(const Real& x) { return x.constant(std::ldexp(1.5, format_of(x).fraction_bits)); }

Real power_of_two(const Real& model, Value* exponent) {
  const Format& format = format_of(model);
  Value* biased = model.b.CreateAdd(exponent, integer_like(exponent, format.bias));
  return model.from_bits(model.b.CreateShl(biased, format.fraction_bits));
}

// exp(x) = 2^n * exp(r) with |r| <= ln(2) / 2, where Taylor's series serves.
Real exponential(const Real& argument) {
  Builder& b = argument.b;
  const Format& format = format_of(argument);
  const Real x = argument.at_most(format.exp_limit).at_least(-format.exp_limit);
  const Real shifter = integer_shifter(x);
  const Real shifted = x * std::numbers::log2e + shifter;
  const Real n = shifted - shifter;
  const Real high = x - n * format.ln2_high;
  const Real r = high - n * format.ln2_low;

  std::vector<double> series = {1};
  for (int power = 1; power <= format.exp_degree; ++power) series.insert(series.begin(), series[0] / power);
  const Real near_one = polynomial(r, series);

  // 2^n comes in two factors, so that overflow and denormal results need no special care.
  Value* exponent = b.CreateSub(shifted.bits(), shifter.bits());
  Value* half = b.CreateAShr(exponent, 1);
  const Real partly = near_one * power_of_two(x, half);
  return partly * power_of_two(x, b.CreateSub(exponent, half));
}

// log(x) = n * ln(2) + log(1 + f) with 1 + f within a factor sqrt(2) of 1; log(1 + f) = 2 atanh(f / (2 + f)).
Real logarithm(const Real& x) {
  Builder& b = x.b;
  const Format& format = format_of(x);
  Value* denormal = x < std::ldexp(1.0, 1 - format.bias);
  const Real normal = x.unless(denormal, x * std::ldexp(1.0, format.fraction_bits));
  Value* bits = normal.bits();
  Value* exponent =
      b.CreateAShr(b.CreateSub(bits, x.constant(std::numbers::sqrt2 / 2).bits()), format.fraction_bits);
  const Real f = x.from_bits(b.CreateSub(bits, b.CreateShl(exponent, format.fraction_bits))) - 1;
  const Real shifter = integer_shifter(x);
  const Real scaled_n = x.from_bits(b.CreateAdd(exponent, shifter.bits())) - shifter;
  const Real n = scaled_n.unless(denormal, scaled_n - format.fraction_bits);

  std::vector<double> series;
  for (int term = format.log_terms; term >= 1; --term) series.push_back(2.0 / (2 * term + 1));
  const Real s = f / (f + 2);
  const Real s_squared = s * s;
  const Real half_square = f * f * 0.5;
  const Real tail = s * (polynomial(s_squared, series) * s_squared + half_square);
  const Real correction = half_square - (tail + n * format.ln2_low);
  const Real fraction = f - correction;
  const Real result = n * format.ln2_high + fraction;

  const Real finite = x.unless(x < INFINITY, result);
  const Real signed_result = finite.unless(x < 0, x.constant(NAN));
  return signed_result.unless(x.equals(0), x.constant(-INFINITY));
}

Value* call_library(Builder& b, const char* name, Value* x) {
  llvm::FunctionCallee function =
      b.GetInsertBlock()->getModule()->getOrInsertFunction(name, b.getDoubleTy(), b.getDoubleTy());
  const auto* lanes = llvm::dyn_cast<llvm::FixedVectorType>(x->getType());
  if (lanes == nullptr) return b.CreateCall(function, x);
  Value* result = x;
  for (unsigned lane = 0; lane < lanes->getNumElements(); ++lane) {
    result = b.CreateInsertElement(result, b.CreateCall(function, b.CreateExtractElement(x, lane)), lane);
  }
  return result;
}

llvm::Type* shaped_like(Value* model, llvm::Type* element) {
  return model->getType()->getWithNewType(element);
}

// Rounds to the neighbour with an odd last bit, so that rounding again to fewer bits is as good as once.
Real round_to_odd_single(const Real& x) {
  Builder& b = x.b;
  const Real nearest = x.with(b.CreateFPTrunc(x.value, shaped_like(x.value, b.getFloatTy())));
  const Real back = x.with(b.CreateFPExt(nearest.value, x.value->getType()));
  Value* bits = nearest.bits();
  Value* size = x.magnitude().value;
  Value* rounded_away = b.CreateFCmpOGT(back.magnitude().value, size);
  Value* truncated = b.CreateSub(bits, b.CreateZExt(rounded_away, bits->getType()));
  Value* inexact = b.CreateZExt(b.CreateFCmpONE(back.value, x.value), bits->getType());
  return nearest.from_bits(b.CreateOr(truncated, inexact));
}

// Drops the low `count` bits, to nearest and ties to even.
Value* round_off(Builder& b, Value* bits, int count) {
  Value* odd = b.CreateAnd(b.CreateLShr(bits, count), 1);
  return b.CreateLShr(b.CreateAdd(b.CreateAdd(bits, integer_like(bits, (1 << (count - 1)) - 1)), odd), count);
}

constexpr int kF16DroppedBits = 13;
constexpr int kF16BiasChange = (127 - 15) << 23;
constexpr int kF16Infinity = 0x7c00;
constexpr int kF16Nan = 0x7e00;
constexpr int kBF16Nan = 0x7fc0;
constexpr int kHalfSign = 0x8000;

Value* round_to_f16_by_hand(const Real& x) {
  Builder& b = x.b;
  const Real size = x.magnitude();
  Value* bits = size.bits();
  Value* normal = round_off(b, b.CreateSub(bits, integer_like(bits, kF16BiasChange)), kF16DroppedBits);
  // The last place of 0.5 is the smallest f16, so the sum does the rounding.
  Value* denormal = b.CreateSub((size + 0.5).bits(), x.constant(0.5).bits());
  Value* result = b.CreateSelect(size < 0x1p-14, denormal, normal);
  result = b.CreateSelect(size < 0x1p16, result, integer_like(bits, kF16Infinity));
  result = b.CreateSelect(b.CreateFCmpUNO(x.value, x.value), integer_like(bits, kF16Nan), result);
  return b.CreateOr(result, b.CreateAnd(b.CreateLShr(x.bits(), 16), kHalfSign));
}

Value* widen_f16_by_hand(Builder& b, Value* bits) {
  llvm::Type* floats = shaped_like(bits, b.getFloatTy());
  Value* size = b.CreateAnd(bits, kHalfSign - 1);
  Value* change = integer_like(bits, kF16BiasChange);
  Value* normal = b.CreateAdd(b.CreateShl(size, kF16DroppedBits), change);
  Value* denormal = (Real{b, b.CreateSIToFP(size, floats)} * 0x1p-24).bits();
  Value* result = b.CreateSelect(b.CreateICmpSLT(size, integer_like(bits, 1 << 10)), denormal, normal);
  Value* finite = b.CreateICmpSLT(size, integer_like(bits, kF16Infinity));
  result = b.CreateSelect(finite, result, b.CreateAdd(normal, change));
  return b.CreateBitCast(b.CreateOr(result, b.CreateShl(b.CreateAnd(bits, kHalfSign), 16)), floats);
}

}  // namespace

Value* emit_exp(Builder& b, Value* x) { return exponential({b, x}).value; }

Value* emit_log(Builder& b, Value* x) { return logarithm({b, x}).value; }

Value* emit_tanh(Builder& b, Value* x) {
  const Real argument = {b, x};
  if (argument.is_double()) return call_library(b, "tanh", x);
  const Real size = argument.magnitude();
  const Real square = size * size;
  // A minimax fit of (tanh(x) / x - 1) / x^2, in x^2, up to x = 0.625.
  const Real fit =
      polynomial(square, {-0.00571704451, 0.0206505868, -0.0537434979, 0.133314913, -0.333332839});
  const Real near_zero = fit * square * size + size;
  const Real far = size.constant(1) - size.constant(2) / (exponential(size * 2) + 1);
  return far.unless(size < 0.625, near_zero).with_sign_of(argument).value;
}

Value* emit_erf(Builder& b, Value* x) {
  const Real argument = {b, x};
  if (argument.is_double()) return call_library(b, "erf", x);
  // From 4 up, the result rounds to 1.
  const Real size = argument.magnitude().at_most(4);
  // Minimax fits of erf(x) / x - 1 in x^2 up to x = 1, and from there of log(1 - erf(x)) in x - 1.
  const Real near_fit = polynomial(size * size, {7.88912284e-05, -0.000802084227, 0.00518953545,
                                                 -0.0268544446, 0.112836002, -0.376126271, 0.128379166});
  const Real far_fit = polynomial(size - 1, {-2.16867631e-05, 0.000289527957, -0.00201196648, 0.0100464523,
                                             -0.0415634808, -0.843107082, -2.63896751, -1.84960551});
  const Real near_zero = near_fit * size + size;
  const Real far = size.constant(1) - exponential(far_fit);
  return far.unless(size < 1, near_zero).with_sign_of(argument).value;
}

Value* emit_widen_half(Builder& b, ir::Type half, Value* bits) {
  llvm::Type* floats = shaped_like(bits, b.getFloatTy());
  if (half == ir::Type::F16 && b.target.converts_halves) {
    return b.CreateFPExt(b.CreateBitCast(bits, shaped_like(bits, b.getHalfTy())), floats);
  }
  Value* wide = b.CreateZExt(bits, shaped_like(bits, b.getInt32Ty()));
  return half == ir::Type::F16 ? widen_f16_by_hand(b, wide) : b.CreateBitCast(b.CreateShl(wide, 16), floats);
}

Value* emit_round_to_half(Builder& b, ir::Type half, Value* x) {
  const Real given = {b, x};
  const Real single = given.is_double() ? round_to_odd_single(given) : given;
  llvm::Type* result = shaped_like(x, b.getInt16Ty());
  if (half == ir::Type::BF16) {
    Value* bits = single.bits();
    Value* is_nan = b.CreateFCmpUNO(single.value, single.value);
    return b.CreateTrunc(b.CreateSelect(is_nan, integer_like(bits, kBF16Nan), round_off(b, bits, 16)),
                         result);
  }
  if (!b.target.converts_halves) return b.CreateTrunc(round_to_f16_by_hand(single), result);
  return b.CreateBitCast(b.CreateFPTrunc(single.value, shaped_like(x, b.getHalfTy())), result);
}

}  // namespace sparloom::codegen::cpu
