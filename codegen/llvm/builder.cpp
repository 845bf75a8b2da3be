#include "codegen/llvm/builder.h"

#include <utility>

namespace sparloom::codegen::cpu {

bool Lanes::has_unit_stride() const {
  const auto* step = llvm::dyn_cast_or_null<llvm::ConstantInt>(stride);
  return step != nullptr && step->isOne();
}

Builder::Builder(llvm::Function* function, const Target& target)
    : IRBuilder(function->getContext()), target(target), function_(function) {
  SetInsertPoint(new_block("entry"));
  llvm::FastMathFlags fusing;
  fusing.setAllowContract();
  setFastMathFlags(fusing);
}

llvm::Type* Builder::value_type(ir::Type type) {
  return type == ir::Type::Bool ? getInt1Ty() : memory_type(type);
}

llvm::Type* Builder::memory_type(ir::Type type) {
  if (type == ir::Type::F32) return getFloatTy();
  if (type == ir::Type::F64) return getDoubleTy();
  return getIntNTy(8 * ir::size_in_bytes(type));
}

llvm::Type* Builder::lanes_of(llvm::Type* element) const {
  return llvm::FixedVectorType::get(element, width);
}

Value* Builder::splat(Value* scalar) { return CreateVectorSplat(width, scalar); }

Value* Builder::lane_numbers(llvm::Type* element) const {
  llvm::SmallVector<llvm::Constant*> numbers;
  for (unsigned lane = 0; lane < width; ++lane) numbers.push_back(llvm::ConstantInt::get(element, lane));
  return llvm::ConstantVector::get(numbers);
}

Value* Builder::to_vector(const Lanes& lanes) {
  if (lanes.is_varying()) return lanes.value;
  if (lanes.is_uniform()) return splat(lanes.value);
  Value* steps = CreateMul(lane_numbers(lanes.value->getType()), splat(lanes.stride));
  return CreateAdd(splat(lanes.value), steps);
}

Value* Builder::in_lane(const Lanes& lanes, Value* lane) {
  if (lanes.is_varying()) return CreateExtractElement(lanes.value, lane);
  if (lanes.is_uniform()) return lanes.value;
  return CreateAdd(lanes.value, CreateMul(CreateZExtOrTrunc(lane, lanes.value->getType()), lanes.stride));
}

Lanes Builder::first_lanes(Value* count) {
  return {.value = CreateICmpSLT(lane_numbers(getInt32Ty()), splat(count)), .prefix = count};
}

Mask Builder::where(const Lanes& condition) {
  if (mask.is_full()) return {to_vector(condition), condition.prefix};
  if (mask.prefix != nullptr && condition.prefix != nullptr) {
    Value* count = CreateBinaryIntrinsic(llvm::Intrinsic::smin, mask.prefix, condition.prefix);
    return {first_lanes(count).value, count};
  }
  return {CreateLogicalAnd(mask.bits, to_vector(condition))};
}

Value* Builder::bit_field(const Mask& lanes) { return CreateBitCast(lanes.bits, getIntNTy(width)); }

Value* Builder::any(const Mask& lanes) {
  if (lanes.is_full()) return getTrue();
  return CreateIsNotNull(lanes.prefix != nullptr ? lanes.prefix : bit_field(lanes));
}

Value* Builder::all(const Mask& lanes) {
  if (lanes.is_full()) return getTrue();
  if (lanes.prefix != nullptr) return CreateICmpEQ(lanes.prefix, getInt32(width));
  return CreateIsNull(CreateNot(bit_field(lanes)));
}

Value* Builder::first_lane(const Mask& lanes) {
  if (lanes.has_first_lane()) return getInt32(0);
  Value* zeros = CreateBinaryIntrinsic(llvm::Intrinsic::cttz, bit_field(lanes), getTrue());
  return CreateZExtOrTrunc(zeros, getInt32Ty());
}

Value* Builder::last_lane(const Mask& lanes) {
  if (lanes.is_full()) return getInt32(width - 1);
  if (lanes.prefix != nullptr) return CreateSub(lanes.prefix, getInt32(1));
  Value* zeros = CreateBinaryIntrinsic(llvm::Intrinsic::ctlz, bit_field(lanes), getTrue());
  return CreateSub(getInt32(width - 1), CreateZExtOrTrunc(zeros, getInt32Ty()));
}

void Builder::under(const Mask& lanes, Action emit) {
  const Mask outer = std::exchange(mask, lanes);
  emit();
  mask = outer;
}

llvm::BasicBlock* Builder::new_block(const llvm::Twine& name) {
  llvm::BasicBlock* next = GetInsertBlock() != nullptr ? GetInsertBlock()->getNextNode() : nullptr;
  return llvm::BasicBlock::Create(getContext(), name, function_, next);
}

void Builder::branch(Value* condition, Action if_true, Action if_false) {
  if (const auto* known = llvm::dyn_cast<llvm::ConstantInt>(condition)) {
    if (const Action taken = known->isOne() ? if_true : if_false) taken();
    return;
  }
  llvm::BasicBlock* after = new_block("after");
  llvm::BasicBlock* otherwise = if_false ? new_block("else") : after;
  llvm::BasicBlock* then = new_block("then");
  CreateCondBr(condition, then, otherwise);
  for (const auto& [block, emit] : {std::pair(then, if_true), std::pair(otherwise, if_false)}) {
    if (!emit) continue;
    SetInsertPoint(block);
    emit();
    CreateBr(after);
  }
  SetInsertPoint(after);
}

Value* Builder::choose(Value* condition, Producer if_true, Producer if_false) {
  llvm::SmallVector<std::pair<Value*, llvm::BasicBlock*>, 2> arms;
  const auto record = [&](Producer arm) {
    Value* value = arm();
    arms.emplace_back(value, GetInsertBlock());
  };
  branch(condition, [&] { record(if_true); }, [&] { record(if_false); });
  if (arms.size() == 1) return arms[0].first;
  llvm::PHINode* result = CreatePHI(arms[0].first->getType(), 2);
  for (const auto& [value, block] : arms) result->addIncoming(value, block);
  return result;
}

void Builder::for_each_lane(llvm::function_ref<void(Value* lane)> emit) {
  const Mask active = mask;
  Value* end = active.prefix != nullptr ? active.prefix : getInt32(width);
  Value* bits = active.has_first_lane() ? nullptr : bit_field(active);
  llvm::BasicBlock* before = GetInsertBlock();
  llvm::BasicBlock* after = new_block("lanes.done");
  llvm::BasicBlock* head = new_block("lanes");
  CreateBr(head);
  SetInsertPoint(head);
  llvm::PHINode* lane = CreatePHI(getInt32Ty(), 2, "lane");
  lane->addIncoming(getInt32(0), before);
  Value* wanted = getTrue();
  if (bits != nullptr) {
    wanted = CreateTrunc(CreateLShr(bits, CreateZExtOrTrunc(lane, bits->getType())), getInt1Ty());
  }
  branch(wanted, [&] { under({}, [&] { emit(lane); }); });
  Value* next = CreateNSWAdd(lane, getInt32(1));
  lane->addIncoming(next, GetInsertBlock());
  CreateCondBr(CreateICmpSLT(next, end), head, after);
  SetInsertPoint(after);
}

Value* Builder::stack_slot(llvm::Type* type, const llvm::Twine& name, llvm::Align alignment) {
  llvm::BasicBlock& entry = function_->getEntryBlock();
  llvm::AllocaInst* slot = IRBuilder<>(&entry, entry.begin()).CreateAlloca(type, nullptr, name);
  slot->setAlignment(alignment);
  return slot;
}

}  // namespace sparloom::codegen::cpu
