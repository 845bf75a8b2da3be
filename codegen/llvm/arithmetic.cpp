#include "codegen/llvm/arithmetic.h"

#include "codegen/llvm/floats.h"
#include "codegen/llvm/real.h"

namespace sparloom::codegen::cpu {
namespace {

using ir::BinaryOp;
using ir::Type;
using llvm::ConstantFP;
using llvm::ConstantInt;
namespace intrinsic = llvm::Intrinsic;

constexpr int64_t kLargestExactStride = 1 << 20;

bool is_signed(Type type) { return !ir::is_unsigned(type); }

// ---- Floats

// The hardware's instruction, which gives its second operand if either is NaN.
Value* bare_extreme(Builder& b, bool greatest, Value* first, Value* second) {
  return b.CreateSelect(greatest ? b.CreateFCmpOGT(first, second) : b.CreateFCmpOLT(first, second), first,
                        second);
}

Value* float_extreme(Builder& b, bool greatest, Value* first, Value* second) {
  if (llvm::isa<llvm::Constant>(second)) std::swap(first, second);
  Value* extreme = bare_extreme(b, greatest, first, second);
  return b.CreateSelect(b.CreateFCmpUNO(first, first), first, extreme);
}

// Has the divisor's sign.
Value* float_modulo(Builder& b, Value* left, Value* right) {
  Value* zero = ConstantFP::get(left->getType(), 0);
  Value* rest = b.CreateFRem(left, right);
  Value* opposed = b.CreateXor(b.CreateFCmpOLT(rest, zero), b.CreateFCmpOLT(right, zero));
  return b.CreateSelect(b.CreateAnd(b.CreateFCmpONE(rest, zero), opposed), b.CreateFAdd(rest, right), rest);
}

Value* float_binary(Builder& b, BinaryOp op, Value* left, Value* right) {
  switch (op) {
    case BinaryOp::Add:
      return b.CreateFAdd(left, right);
    case BinaryOp::Sub:
      return b.CreateFSub(left, right);
    case BinaryOp::Mul:
      return b.CreateFMul(left, right);
    case BinaryOp::Div:
      return b.CreateFDiv(left, right);
    case BinaryOp::Mod:
      return float_modulo(b, left, right);
    case BinaryOp::Min:
    case BinaryOp::Max:
      return float_extreme(b, op == BinaryOp::Max, left, right);
    case BinaryOp::Pow:
      return emit_pow(b, left, right);
    case BinaryOp::Atan2:
      return emit_atan2(b, left, right);
    case BinaryOp::Less:
      return b.CreateFCmpOLT(left, right);
    case BinaryOp::LessEqual:
      return b.CreateFCmpOLE(left, right);
    case BinaryOp::Equal:
      return b.CreateFCmpOEQ(left, right);
    case BinaryOp::NotEqual:
      return b.CreateFCmpUNE(left, right);
    case BinaryOp::BitAnd:
    case BinaryOp::BitOr:
    case BinaryOp::BitXor:
    case BinaryOp::ShiftLeft:
    case BinaryOp::ShiftRight:
    case BinaryOp::And:
    case BinaryOp::Or:
      break;
  }
  throw ir::InternalError("an integer operator on floats");
}

// ---- Integers

const ConstantInt* known_integer(Value* value) {
  if (auto* constant = llvm::dyn_cast<llvm::Constant>(value); constant && value->getType()->isVectorTy()) {
    return llvm::dyn_cast_or_null<ConstantInt>(constant->getSplatValue());
  }
  return llvm::dyn_cast<ConstantInt>(value);
}

Value* divide(Builder& b, bool quotient, Type type, Value* left, Value* right, bool may_wrap) {
  Value* zero = integer_like(left, 0);
  Value* one = integer_like(left, 1);
  if (!is_signed(type)) {
    Value* divisor = b.CreateBinaryIntrinsic(intrinsic::umax, b.CreateFreeze(right), one);
    return quotient ? b.CreateUDiv(left, divisor) : b.CreateURem(left, divisor);
  }
  const ConstantInt* known = known_integer(right);
  if (known != nullptr && !known->isNegative() && known->getValue().isPowerOf2()) {
    return quotient ? b.CreateAShr(left, known->getValue().logBase2())
                    : b.CreateAnd(left, b.CreateSub(right, one));
  }
  // The instruction traps on 0, and on -1 beside the lowest value.
  if (known == nullptr) right = b.CreateFreeze(right);
  Value* traps = b.CreateICmpULE(b.CreateAdd(right, one), one);
  Value* divisor = b.CreateSelect(traps, one, right);
  Value* rest = b.CreateSRem(left, divisor);
  Value* rounded_up = b.CreateAnd(b.CreateIsNotNull(rest), b.CreateIsNeg(b.CreateXor(rest, divisor)));
  if (!quotient) return may_wrap ? b.CreateAdd(rest, b.CreateSelect(rounded_up, divisor, zero)) : rest;
  Value* result = b.CreateSDiv(left, divisor);
  if (may_wrap) result = b.CreateSub(result, b.CreateZExt(rounded_up, left->getType()));
  return b.CreateSelect(traps, b.CreateNeg(left), result);
}

Value* shift_count(Builder& b, Value* count) {
  return b.CreateAnd(count, count->getType()->getScalarSizeInBits() - 1);
}

// Squares and multiplies until no lane's exponent has a bit left.
Value* integer_power(Builder& b, Value* base, Value* exponent) {
  // An inactive lane's value may be undefined.
  exponent = b.CreateFreeze(exponent);
  Value* one = integer_like(base, 1);
  llvm::BasicBlock* before = b.GetInsertBlock();
  llvm::BasicBlock* after = b.new_block("power.done");
  llvm::BasicBlock* step = b.new_block("power");
  b.CreateBr(step);
  b.SetInsertPoint(step);
  const auto starting_at = [&](Value* first) {
    llvm::PHINode* carried = b.CreatePHI(first->getType(), 2);
    carried->addIncoming(first, before);
    return carried;
  };
  llvm::PHINode* product = starting_at(one);
  llvm::PHINode* square = starting_at(base);
  llvm::PHINode* bits = starting_at(exponent);
  Value* result =
      b.CreateMul(product, b.CreateSelect(b.CreateIsNotNull(b.CreateAnd(bits, one)), square, one));
  Value* rest = b.CreateLShr(bits, one);
  product->addIncoming(result, step);
  square->addIncoming(b.CreateMul(square, square), step);
  bits->addIncoming(rest, step);
  Value* goes_on = b.CreateIsNotNull(rest);
  b.CreateCondBr(goes_on->getType()->isVectorTy() ? b.any({goes_on}) : goes_on, step, after);
  b.SetInsertPoint(after);
  return result;
}

Value* integer_binary(Builder& b, BinaryOp op, Type type, Value* left, Value* right, bool may_wrap) {
  const bool has_sign = is_signed(type);
  // Inactive lanes may overflow whatever the operator promises.
  const bool no_wrap = !may_wrap && has_sign && !left->getType()->isVectorTy();
  switch (op) {
    case BinaryOp::Add:
      return b.CreateAdd(left, right, "", false, no_wrap);
    case BinaryOp::Sub:
      return b.CreateSub(left, right, "", false, no_wrap);
    case BinaryOp::Mul:
      return b.CreateMul(left, right, "", false, no_wrap);
    case BinaryOp::Div:
    case BinaryOp::Mod:
      return divide(b, op == BinaryOp::Div, type, left, right, may_wrap);
    case BinaryOp::Min:
      return b.CreateBinaryIntrinsic(has_sign ? intrinsic::smin : intrinsic::umin, left, right);
    case BinaryOp::Max:
      return b.CreateBinaryIntrinsic(has_sign ? intrinsic::smax : intrinsic::umax, left, right);
    case BinaryOp::BitAnd:
      return b.CreateAnd(left, right);
    case BinaryOp::BitOr:
      return b.CreateOr(left, right);
    case BinaryOp::BitXor:
      return b.CreateXor(left, right);
    case BinaryOp::ShiftLeft:
      return b.CreateShl(left, shift_count(b, right));
    case BinaryOp::ShiftRight:
      return has_sign ? b.CreateAShr(left, shift_count(b, right)) : b.CreateLShr(left, shift_count(b, right));
    case BinaryOp::Pow:
      return integer_power(b, left, right);
    case BinaryOp::Less:
      return has_sign ? b.CreateICmpSLT(left, right) : b.CreateICmpULT(left, right);
    case BinaryOp::LessEqual:
      return has_sign ? b.CreateICmpSLE(left, right) : b.CreateICmpULE(left, right);
    case BinaryOp::Equal:
      return b.CreateICmpEQ(left, right);
    case BinaryOp::NotEqual:
      return b.CreateICmpNE(left, right);
    case BinaryOp::And:
      return b.CreateLogicalAnd(left, right);
    case BinaryOp::Or:
      return b.CreateLogicalOr(left, right);
    case BinaryOp::Atan2:
      break;
  }
  throw ir::InternalError("a float operator on integers");
}

// ---- Casts

Value* saturate(Builder& b, Type to, Value* number) {
  llvm::Type* floats = number->getType();
  const Type wide = to == Type::I64 ? Type::I64 : Type::I32;
  llvm::Type* integers = floats->getWithNewType(b.value_type(wide));
  const ir::Interval range = ir::range_of(to);
  // Both limits are zero or a power of two, so every float type holds them.
  Value* too_low = b.CreateFCmpOLE(number, ConstantFP::get(floats, static_cast<double>(range.low)));
  Value* too_high = b.CreateFCmpOGE(number, ConstantFP::get(floats, static_cast<double>(range.high) + 1));
  Value* result = to == Type::U32 ? b.CreateFPToUI(number, integers) : b.CreateFPToSI(number, integers);
  result = b.CreateSelect(too_low, ConstantInt::getSigned(integers, range.low), result);
  result = b.CreateSelect(too_high, ConstantInt::getSigned(integers, range.high), result);
  result = b.CreateSelect(b.CreateFCmpUNO(number, number), ConstantInt::get(integers, 0), result);
  return b.CreateTrunc(result, floats->getWithNewType(b.value_type(to)));
}

// ---- Lanes

bool never_wraps(const Lanes& lanes) { return lanes.is_uniform() || lanes.exact; }

Value* stride_of(const Lanes& lanes) {
  return lanes.is_linear() ? lanes.stride : integer_like(lanes.value, 0);
}

std::optional<Lanes> linear_binary(Builder& b, BinaryOp op, Type type, const Lanes& left, const Lanes& right,
                                   bool may_wrap) {
  // An operator's promise covers active lanes alone, and a linear value is computed from lane 0.
  const bool no_wrap = !may_wrap && b.mask.has_first_lane() && never_wraps(left) && never_wraps(right);
  Value* stride = nullptr;
  if (op == BinaryOp::Add || op == BinaryOp::Sub) {
    stride = integer_binary(b, op, type, stride_of(left), stride_of(right), true);
  } else if (op == BinaryOp::Mul && right.is_uniform()) {
    stride = b.CreateMul(left.stride, right.value);
  } else if (op == BinaryOp::Mul && left.is_uniform()) {
    stride = b.CreateMul(left.value, right.stride);
  } else {
    return std::nullopt;
  }
  return linear(integer_binary(b, op, type, left.value, right.value, !no_wrap), stride, no_wrap);
}

// `first + lane < limit`, or `<=`, as a count of lanes.
Lanes below(Builder& b, Value* first, Value* limit, bool or_equal) {
  Value* gap = b.CreateBinaryIntrinsic(intrinsic::umin, b.CreateSub(limit, first),
                                       integer_like(first, b.width - (or_equal ? 1 : 0)));
  Value* count = b.CreateAdd(b.CreateTrunc(gap, b.getInt32Ty()), b.getInt32(or_equal ? 1 : 0));
  Value* some = or_equal ? b.CreateICmpSLE(first, limit) : b.CreateICmpSLT(first, limit);
  return b.first_lanes(b.CreateSelect(some, count, b.getInt32(0)));
}

bool is_index_type(Type type) { return type == Type::I32 || type == Type::I64; }

// Whether every lane of an I64 is a constant that I32 holds.
bool fits_32_bits(const Builder& b, const Lanes& lanes) {
  const ConstantInt* first = known_integer(lanes.value);
  if (first == nullptr || !lanes.exact || !first->getValue().isSignedIntN(32)) return false;
  return llvm::isInt<32>(first->getSExtValue() + known_integer(lanes.stride)->getSExtValue() * (b.width - 1));
}

}  // namespace

Value* emit_unary(Builder& b, ir::UnaryOp op, Type type, Value* operand) {
  switch (op) {
    case ir::UnaryOp::Negate:
      return ir::is_float(type) ? b.CreateFNeg(operand) : b.CreateNeg(operand);
    case ir::UnaryOp::Not:
      return b.CreateNot(operand);
    case ir::UnaryOp::Abs:
      if (ir::is_float(type)) return b.CreateUnaryIntrinsic(intrinsic::fabs, operand);
      return is_signed(type) ? b.CreateBinaryIntrinsic(intrinsic::abs, operand, b.getFalse()) : operand;
    case ir::UnaryOp::Floor:
      return emit_floor(b, operand);
    case ir::UnaryOp::Ceil:
      return emit_ceil(b, operand);
    case ir::UnaryOp::Round:
      return emit_round(b, operand);
    case ir::UnaryOp::Sqrt:
      return b.CreateUnaryIntrinsic(intrinsic::sqrt, operand);
    case ir::UnaryOp::Rsqrt:
      return b.CreateFDiv(ConstantFP::get(operand->getType(), 1),
                          b.CreateUnaryIntrinsic(intrinsic::sqrt, operand));
    case ir::UnaryOp::Exp:
    case ir::UnaryOp::QuickExp:
      return emit_exp(b, operand);
    case ir::UnaryOp::Expm1:
      return emit_expm1(b, operand);
    case ir::UnaryOp::Log:
      return emit_log(b, operand);
    case ir::UnaryOp::Log1p:
      return emit_log1p(b, operand);
    case ir::UnaryOp::Sin:
      return emit_sin(b, operand);
    case ir::UnaryOp::Cos:
      return emit_cos(b, operand);
    case ir::UnaryOp::Tanh:
      return emit_tanh(b, operand);
    case ir::UnaryOp::Erf:
      return emit_erf(b, operand);
  }
  throw ir::InternalError("an unknown unary operator");
}

Value* emit_binary(Builder& b, BinaryOp op, Type type, Value* left, Value* right, bool may_wrap) {
  if (ir::is_float(type)) return float_binary(b, op, left, right);
  if (type == Type::Bool && (ir::is_arithmetic(op) || op == BinaryOp::Pow)) {
    Value* result = integer_binary(b, op, Type::U8, emit_cast(b, type, Type::U8, left),
                                   emit_cast(b, type, Type::U8, right), true);
    return b.CreateIsNotNull(result);
  }
  return integer_binary(b, op, type, left, right, may_wrap);
}

Value* emit_cast(Builder& b, Type from, Type to, Value* operand) {
  if (from == to) return operand;
  if (ir::is_half(from)) return emit_cast(b, Type::F32, to, emit_widen_half(b, from, operand));
  if (ir::is_half(to)) {
    return emit_round_to_half(b, to, ir::is_float(from) ? operand : emit_cast(b, from, Type::F64, operand));
  }
  llvm::Type* result = operand->getType()->getWithNewType(b.value_type(to));
  if (ir::is_float(from)) {
    if (to == Type::Bool) return b.CreateFCmpUNE(operand, ConstantFP::get(operand->getType(), 0));
    return ir::is_float(to) ? b.CreateFPCast(operand, result) : saturate(b, to, operand);
  }
  if (to == Type::Bool) return b.CreateIsNotNull(operand);
  if (!ir::is_float(to)) return b.CreateIntCast(operand, result, is_signed(from));
  return is_signed(from) ? b.CreateSIToFP(operand, result) : b.CreateUIToFP(operand, result);
}

Lanes linear(Value* first, Value* stride, bool no_wrap) {
  const ConstantInt* step = known_integer(stride);
  const bool small = step != nullptr && step->getValue().abs().ule(kLargestExactStride);
  return {first, stride, no_wrap && small};
}

Lanes emit_unary(Builder& b, ir::UnaryOp op, Type type, const Lanes& operand) {
  return {emit_unary(b, op, type, operand.is_uniform() ? operand.value : b.to_vector(operand))};
}

Lanes emit_binary(Builder& b, BinaryOp op, Type type, const Lanes& left, const Lanes& right, bool may_wrap) {
  if (left.is_uniform() && right.is_uniform())
    return {emit_binary(b, op, type, left.value, right.value, may_wrap)};
  if (!left.is_varying() && !right.is_varying()) {
    if (const auto result = linear_binary(b, op, type, left, right, may_wrap)) return *result;
    const bool is_bound = op == BinaryOp::Less || op == BinaryOp::LessEqual;
    if (is_bound && left.exact && left.has_unit_stride() && right.is_uniform()) {
      return below(b, left.value, right.value, op == BinaryOp::LessEqual);
    }
  }
  Value* first = b.to_vector(left);
  return {emit_binary(b, op, type, first, b.to_vector(right), may_wrap)};
}

Lanes emit_bare_extreme(Builder& b, bool greatest, const Lanes& first, const Lanes& second) {
  if (first.is_uniform() && second.is_uniform())
    return {bare_extreme(b, greatest, first.value, second.value)};
  Value* all_first = b.to_vector(first);
  return {bare_extreme(b, greatest, all_first, b.to_vector(second))};
}

Lanes emit_cast(Builder& b, Type from, Type to, const Lanes& operand) {
  if (from == to) return operand;
  if (operand.is_uniform()) return {emit_cast(b, from, to, operand.value)};
  if (operand.is_linear() && is_index_type(to) && (to == Type::I32 || operand.exact)) {
    return linear(emit_cast(b, from, to, operand.value), emit_cast(b, from, to, operand.stride),
                  to == Type::I64 || fits_32_bits(b, operand));
  }
  return {emit_cast(b, from, to, b.to_vector(operand))};
}

}  // namespace sparloom::codegen::cpu
