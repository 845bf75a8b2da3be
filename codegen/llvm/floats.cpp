#include "codegen/llvm/floats.h"

#include <llvm/IR/Module.h>

#include "codegen/llvm/real.h"

namespace sparloom::codegen::cpu {
namespace {

// Rounds to the neighbour with an odd last bit, so that rounding again to fewer bits is as good as once.
Real round_to_odd_single(const Real& x) {
  Builder& b = x.b;
  const Real nearest = x.as_single();
  const Real back = nearest.as_double();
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

Value* emit_round(Builder& b, Value* x) {
  if (b.target.rounds_to_whole) return b.CreateUnaryIntrinsic(llvm::Intrinsic::roundeven, x);
  const Real argument = {b, x};
  const Real size = argument.magnitude();
  // From here up a float has no fraction, so adding this rounds one off.
  const double all_whole = std::ldexp(1.0, size.fraction_bits());
  return size.unless(size < all_whole, (size + all_whole) - all_whole).with_sign_of(argument).value;
}

Value* emit_floor(Builder& b, Value* x) {
  if (b.target.rounds_to_whole) return b.CreateUnaryIntrinsic(llvm::Intrinsic::floor, x);
  const Real nearest = {b, emit_round(b, x)};
  return nearest.unless(nearest > Real{b, x}, nearest - 1).value;
}

Value* emit_ceil(Builder& b, Value* x) {
  if (b.target.rounds_to_whole) return b.CreateUnaryIntrinsic(llvm::Intrinsic::ceil, x);
  return b.CreateFNeg(emit_floor(b, b.CreateFNeg(x)));
}

Value* emit_library_call(Builder& b, const std::string& name, Value* x, bool is_rare) {
  llvm::Type* type = x->getType()->getScalarType();
  const llvm::FunctionCallee function = b.GetInsertBlock()->getModule()->getOrInsertFunction(
      type->isDoubleTy() ? name : name + "f", type, type);
  const auto call = [&](Value* argument) {
    llvm::CallInst* result = b.CreateCall(function, argument);
    if (is_rare) result->addFnAttr(llvm::Attribute::Cold);
    return result;
  };
  if (!x->getType()->isVectorTy()) return call(x);
  const llvm::Align alignment(sizeof(double));
  Value* staged = b.stack_slot(x->getType(), "arguments", alignment);
  b.CreateAlignedStore(x, staged, alignment);
  const auto replace = [&](Value* lane) {
    Value* cell = b.CreateGEP(type, staged, lane);
    b.CreateStore(call(b.CreateLoad(type, cell)), cell);
  };
  b.under({}, [&] { b.for_each_lane(replace); });
  return b.CreateAlignedLoad(x->getType(), staged, alignment);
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
