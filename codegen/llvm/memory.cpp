#include "codegen/llvm/memory.h"

#include <llvm/Analysis/VectorUtils.h>

#include <bit>

#include "codegen/llvm/arithmetic.h"

namespace sparloom::codegen::cpu {
namespace {

using ir::StoreOp;
using ir::Type;
using llvm::AtomicOrdering;

constexpr int64_t kCacheLine = 64;

ir::BinaryOp operator_of(StoreOp op) { return ir::kStoreOps[op].combines; }

// One lane of a vector of integers. Loading and computing it alone costs less than taking it out of a
// register.
Value* lane_alone(Builder& b, Value* vector, unsigned lane, int depth = 6) {
  if (Value* element = llvm::findScalarElement(vector, lane)) return element;
  llvm::Type* type = vector->getType()->getScalarType();
  if (auto* whole = llvm::dyn_cast<llvm::LoadInst>(vector); whole != nullptr && !type->isIntegerTy(1)) {
    llvm::IRBuilder<> there(whole);
    return there.CreateAlignedLoad(type, there.CreateConstGEP1_32(type, whole->getPointerOperand(), lane),
                                   llvm::commonAlignment(whole->getAlign(), type->getScalarSizeInBits() / 8));
  }
  if (depth > 0 && llvm::isa<llvm::SExtInst, llvm::ZExtInst, llvm::TruncInst>(vector)) {
    auto* cast = llvm::cast<llvm::CastInst>(vector);
    return b.CreateCast(cast->getOpcode(), lane_alone(b, cast->getOperand(0), lane, depth - 1), type);
  }
  if (auto* step = llvm::dyn_cast<llvm::OverflowingBinaryOperator>(vector); step != nullptr && depth > 0) {
    Value* left = lane_alone(b, step->getOperand(0), lane, depth - 1);
    return b.CreateBinOp(static_cast<llvm::Instruction::BinaryOps>(step->getOpcode()), left,
                         lane_alone(b, step->getOperand(1), lane, depth - 1));
  }
  return b.CreateExtractElement(vector, lane);
}

// The cells that the lanes touch in one load or store. Values here are as memory holds them.
class Cells {
 public:
  Cells(Builder& b, const Place& place, const Lanes& offset)
      : b_(b),
        place_(place),
        element_(b.memory_type(place.type)),
        alignment_(ir::size_in_bytes(place.type)),
        offset_(place.per_lane ? own_copy(b, offset) : offset) {}

  bool are_one() const { return offset_.is_uniform(); }
  bool are_consecutive() const { return offset_.has_unit_stride(); }

  Value* address(Value* lane) const { return address_at(b_.in_lane(offset_, lane)); }
  Value* first_address() const { return address_at(offset_.value); }
  Value* read(Value* address) const { return b_.CreateAlignedLoad(element_, address, alignment_); }
  llvm::StoreInst* write(Value* address, Value* value) const {
    return b_.CreateAlignedStore(value, address, alignment_);
  }

  Value* read_lanes() const {
    if (!are_consecutive()) return gather();
    if (b_.mask.is_full() || all_exist()) return read_whole(first_address());
    if (can_mask()) return b_.CreateMaskedLoad(vector(), first_address(), alignment_, b_.mask.bits, zeros());
    const auto one_by_one = [&] {
      Value* staged = staging(zeros());
      b_.for_each_lane(
          [&](Value* lane) { write(b_.CreateGEP(element_, staged, lane), read(address(lane))); });
      return read_whole(staged);
    };
    return b_.choose(b_.all(b_.mask), [&] { return read_whole(first_address()); }, one_by_one);
  }

  void write_lanes(Value* values) const {
    if (!are_consecutive()) return scatter(values);
    const bool fills_lines = b_.width * alignment_.value() % kCacheLine == 0;
    if (!place_.bypasses_cache || !fills_lines) return write_consecutive(values);
    Value* first = first_address();
    Value* starts_line =
        b_.CreateIsNull(b_.CreateAnd(b_.CreatePtrToInt(first, b_.getInt64Ty()), kCacheLine - 1));
    b_.branch(
        b_.CreateAnd(starts_line, b_.all(b_.mask)), [&] { write_lines(first, values); },
        [&] { write_consecutive(values); });
  }

  // Calls `emit` with the address and the value of each active lane, in order.
  void for_each(const Lanes& values, llvm::function_ref<void(Value*, Value*)> emit) const {
    const auto spill = [&](const Lanes& lanes) {
      return lanes.is_varying() ? staging(lanes.value) : nullptr;
    };
    Value* staged_offsets = spill(offset_);
    Value* staged_values = spill(values);
    b_.for_each_lane([&](Value* lane) {
      const auto pick = [&](const Lanes& lanes, Value* staged) -> Value* {
        if (staged == nullptr) return b_.in_lane(lanes, lane);
        llvm::Type* type = lanes.value->getType()->getScalarType();
        return b_.CreateLoad(type, b_.CreateGEP(type, staged, lane));
      };
      Value* cell = address_at(pick(offset_, staged_offsets));
      emit(cell, pick(values, staged_values));
    });
  }

 private:
  static Lanes own_copy(Builder& b, const Lanes& offset) {
    llvm::Type* index = offset.value->getType()->getScalarType();
    const Type type = index->isIntegerTy(64) ? Type::I64 : Type::I32;
    const Lanes lane = linear(llvm::ConstantInt::get(index, 0), llvm::ConstantInt::get(index, 1), true);
    const Lanes row =
        emit_binary(b, ir::BinaryOp::Mul, type, offset, Lanes{llvm::ConstantInt::get(index, b.width)}, true);
    return emit_binary(b, ir::BinaryOp::Add, type, row, lane, true);
  }

  Value* address_at(Value* offset) const { return b_.CreateGEP(element_, place_.address, offset); }
  Value* address_in(const Lanes& offsets, unsigned lane) const {
    return address_at(offsets.is_varying() ? lane_alone(b_, offsets.value, lane)
                                           : b_.in_lane(offsets, b_.getInt32(lane)));
  }
  llvm::Type* vector() const { return b_.lanes_of(element_); }
  Value* zeros() const { return llvm::Constant::getNullValue(vector()); }
  Value* read_whole(Value* address) const { return b_.CreateAlignedLoad(vector(), address, alignment_); }

  void write_lines(Value* first, Value* values) const {
    llvm::StoreInst* store = b_.CreateAlignedStore(values, first, llvm::Align(kCacheLine));
    store->setMetadata(llvm::LLVMContext::MD_nontemporal,
                       llvm::MDNode::get(b_.getContext(), llvm::ConstantAsMetadata::get(b_.getInt32(1))));
    // Otherwise LLVM merges this store with the ordinary one, and drops the hint.
    b_.CreateFence(AtomicOrdering::SequentiallyConsistent, llvm::SyncScope::SingleThread);
  }

  void write_consecutive(Value* values) const {
    // Lanes that did not declare a local never read it.
    const bool others_are_dead = place_.per_lane && place_.declared_under == b_.mask.bits;
    if (b_.mask.is_full() || others_are_dead) {
      write(first_address(), values);
    } else if (all_exist()) {
      write(first_address(), b_.CreateSelect(b_.mask.bits, values, read_whole(first_address())));
    } else if (can_mask()) {
      b_.CreateMaskedStore(values, first_address(), alignment_, b_.mask.bits);
    } else {
      b_.branch(b_.all(b_.mask), [&] { write(first_address(), values); }, [&] { scatter(values); });
    }
  }

  Value* staging(Value* values) const {
    Value* slot = b_.stack_slot(values->getType(), "staged", llvm::Align(8));
    b_.CreateAlignedStore(values, slot, llvm::Align(8));
    return slot;
  }

  // Whether inactive lanes' cells may be touched too. A masked access would keep a local out of registers.
  bool all_exist() const {
    const auto* first = llvm::dyn_cast<llvm::ConstantInt>(offset_.value);
    const bool ends_in_spare =
        place_.private_elements > 0 && b_.mask.has_first_lane() && b_.width <= kSpareElements;
    if (first == nullptr) return place_.per_lane || ends_in_spare;
    return !first->isNegative() && first->getSExtValue() <= place_.private_elements - int64_t{b_.width};
  }

  bool can_mask() const {
    return b_.target.mask_registers || (b_.target.masks_words && alignment_.value() >= 4);
  }

  Value* gather() const {
    const bool in_hardware = b_.target.fast_gather || (b_.target.mask_registers && !b_.mask.is_full());
    // LLVM pads other widths with undefined addresses, and may then give a gather one register for both its
    // addresses and its result, which is an illegal instruction.
    if (in_hardware && alignment_.value() >= 4 && llvm::isPowerOf2_32(b_.width)) {
      return b_.CreateMaskedGather(vector(), address_at(b_.to_vector(offset_)), alignment_, b_.mask.bits,
                                   zeros());
    }
    Lanes offsets = offset_;
    if (!b_.mask.is_full()) {
      // Inactive lanes read an active one's cell.
      Value* safe = b_.splat(b_.in_lane(offset_, b_.first_lane(b_.mask)));
      offsets = {b_.CreateSelect(b_.mask.bits, b_.to_vector(offset_), safe)};
    }
    Value* values = zeros();
    for (unsigned lane = 0; lane < b_.width; ++lane) {
      values = b_.CreateInsertElement(values, read(address_in(offsets, lane)), lane);
    }
    return values;
  }

  void scatter(Value* values) const {
    if (!b_.mask.is_full()) {
      return for_each({values}, [&](Value* cell, Value* value) { write(cell, value); });
    }
    for (unsigned lane = 0; lane < b_.width; ++lane) {
      Value* cell = address_in(offset_, lane);
      write(cell, b_.CreateExtractElement(values, lane));
    }
  }

  Builder& b_;
  const Place& place_;
  llvm::Type* element_;
  llvm::Align alignment_;
  Lanes offset_;
};

Value* from_memory(Builder& b, Type type, Value* stored) {
  return type == Type::Bool ? b.CreateIsNotNull(stored) : stored;
}

// What a cell holds after `value` is combined into it. Both are as memory holds them, but for a 16-bit
// float's `value`, which is f32.
Value* combined(Builder& b, Type type, StoreOp op, Value* old, Value* value) {
  const Type wide = ir::compute_type(type);
  Value* before = emit_cast(b, type, wide, from_memory(b, type, old));
  Value* after = emit_binary(b, operator_of(op), wide, before, from_memory(b, type, value));
  return type == Type::Bool ? b.CreateZExt(after, old->getType()) : emit_cast(b, wide, type, after);
}

void combine_atomically(Builder& b, Type type, StoreOp op, Value* cell, Value* value) {
  const llvm::Align alignment(ir::size_in_bytes(type));
  if (ir::is_integer(type) && op == StoreOp::Add) {
    b.CreateAtomicRMW(llvm::AtomicRMWInst::Add, cell, value, alignment, AtomicOrdering::Monotonic);
    return;
  }
  llvm::Type* bits = b.getIntNTy(8 * ir::size_in_bytes(type));
  llvm::LoadInst* first = b.CreateAlignedLoad(bits, cell, alignment);
  first->setAtomic(AtomicOrdering::Monotonic);
  llvm::BasicBlock* after = b.new_block("combined");
  llvm::BasicBlock* attempt = b.new_block("attempt");
  b.CreateBr(attempt);
  b.SetInsertPoint(attempt);
  llvm::PHINode* seen = b.CreatePHI(bits, 2, "seen");
  Value* wanted =
      b.CreateBitCast(combined(b, type, op, b.CreateBitCast(seen, b.memory_type(type)), value), bits);
  Value* outcome = b.CreateAtomicCmpXchg(cell, seen, wanted, alignment, AtomicOrdering::Monotonic,
                                         AtomicOrdering::Monotonic);
  seen->addIncoming(first, first->getParent());
  seen->addIncoming(b.CreateExtractValue(outcome, 0), b.GetInsertBlock());
  b.CreateCondBr(b.CreateExtractValue(outcome, 1), after, attempt);
  b.SetInsertPoint(after);
}

// Combines the active lanes' values with each other, by halves.
Value* fold_lanes(Builder& b, Type type, StoreOp op, const Lanes& lanes) {
  Value* values = b.to_vector(lanes);
  Value* neutral = llvm::ConstantExpr::getBinOpIdentity(
      ir::is_float(type) ? llvm::Instruction::FAdd : llvm::Instruction::Add, values->getType());
  if (op == StoreOp::Mul) {
    neutral = llvm::ConstantExpr::getBinOpIdentity(
        ir::is_float(type) ? llvm::Instruction::FMul : llvm::Instruction::Mul, values->getType());
  } else if (op != StoreOp::Add) {
    neutral = b.splat(b.in_lane(lanes, b.first_lane(b.mask)));
  }
  if (!b.mask.is_full()) values = b.CreateSelect(b.mask.bits, values, neutral);

  llvm::SmallVector<int> places(std::bit_ceil(b.width));
  for (unsigned lane = 0; lane < places.size(); ++lane) places[lane] = static_cast<int>(lane);
  values = b.CreateShuffleVector(values, neutral, places);
  for (size_t half = places.size() / 2; half > 0; half /= 2) {
    Value* low = b.CreateShuffleVector(values, llvm::ArrayRef(places).slice(0, half));
    Value* high = b.CreateShuffleVector(values, llvm::ArrayRef(places).slice(half, half));
    values = emit_binary(b, operator_of(op), type, low, high);
  }
  return b.CreateExtractElement(values, uint64_t{0});
}

}  // namespace

Lanes emit_load(Builder& b, const Place& place, const Lanes& offset) {
  const Cells cells(b, place, offset);
  return {
      from_memory(b, place.type, cells.are_one() ? cells.read(cells.first_address()) : cells.read_lanes())};
}

void emit_store(Builder& b, const Place& place, const Lanes& offset, const Lanes& value, StoreOp op,
                bool atomic) {
  const Cells cells(b, place, offset);
  const Type type = place.type;
  const Lanes stored = type == Type::Bool ? emit_cast(b, type, Type::U8, value) : value;
  const auto store_one = [&](Value* cell, Value* one) {
    if (op == StoreOp::Assign) {
      cells.write(cell, one)->setAtomic(atomic ? AtomicOrdering::Monotonic : AtomicOrdering::NotAtomic);
    } else if (atomic) {
      combine_atomically(b, type, op, cell, one);
    } else {
      cells.write(cell, combined(b, type, op, cells.read(cell), one));
    }
  };

  if (cells.are_one() && (op == StoreOp::Assign || (b.width == 1 && stored.is_uniform()))) {
    store_one(cells.first_address(), b.in_lane(stored, b.last_lane(b.mask)));
  } else if (cells.are_one() && type != Type::Bool) {
    store_one(cells.first_address(), fold_lanes(b, ir::compute_type(type), op, stored));
  } else if (!atomic && op == StoreOp::Assign) {
    cells.write_lanes(b.to_vector(stored));
  } else if (!atomic && cells.are_consecutive()) {
    Value* old = cells.read_lanes();
    cells.write_lanes(combined(b, type, op, old, b.to_vector(stored)));
  } else {
    cells.for_each(stored, store_one);
  }
}

Lanes emit_fetch_add(Builder& b, const Place& place, const Lanes& offset, const Lanes& amount, bool atomic) {
  const Cells cells(b, place, offset);
  const auto fetch = [&](Value* lane) -> Value* {
    Value* cell = cells.address(lane);
    Value* added = b.in_lane(amount, lane);
    if (atomic) {
      return b.CreateAtomicRMW(llvm::AtomicRMWInst::Add, cell, added,
                               llvm::Align(ir::size_in_bytes(place.type)), AtomicOrdering::Monotonic);
    }
    Value* old = cells.read(cell);
    cells.write(cell, b.CreateAdd(old, added));
    return old;
  };
  if (b.width == 1) return {fetch(b.getInt32(0))};
  llvm::Type* element = b.memory_type(place.type);
  llvm::Type* vector = b.lanes_of(element);
  Value* olds = b.stack_slot(vector, "fetched", llvm::Align(8));
  b.CreateAlignedStore(llvm::Constant::getNullValue(vector), olds, llvm::Align(8));
  b.for_each_lane([&](Value* lane) { b.CreateStore(fetch(lane), b.CreateGEP(element, olds, lane)); });
  return {b.CreateAlignedLoad(vector, olds, llvm::Align(8))};
}

void emit_prefetch(Builder& b, const Place& place, const Lanes& offset) {
  if (place.per_lane) return;
  const Cells cells(b, place, offset);
  const auto fetch = [&](Value* address) {
    // For reading, into every level of the data cache.
    b.CreateIntrinsic(llvm::Intrinsic::prefetch, b.getPtrTy(),
                      {address, b.getInt32(0), b.getInt32(3), b.getInt32(1)});
  };
  if (cells.are_one()) return fetch(cells.first_address());
  if (!cells.are_consecutive()) {
    for (unsigned lane = 0; lane < b.width; ++lane) fetch(cells.address(b.getInt32(lane)));
    return;
  }
  Value* first = cells.first_address();
  const int64_t last = int64_t{b.width - 1} * ir::size_in_bytes(place.type);
  for (int64_t byte = 0; byte < last; byte += kCacheLine) fetch(b.CreatePtrAdd(first, b.getInt64(byte)));
  fetch(b.CreatePtrAdd(first, b.getInt64(last)));
}

Value* emit_arrival(Builder& b, const Place& place, const Lanes& offset, const Lanes& expected) {
  const Cells cells(b, place, offset);
  Value* lane = b.first_lane(b.mask);
  Value* cell = cells.address(lane);
  Value* earlier = b.CreateAtomicRMW(llvm::AtomicRMWInst::Add, cell, b.getInt32(1), llvm::Align(4),
                                     AtomicOrdering::AcquireRelease);
  Value* count = b.CreateTrunc(b.in_lane(expected, lane), b.getInt32Ty());
  Value* is_last = b.CreateICmpEQ(b.CreateAdd(earlier, b.getInt32(1)), count);
  b.branch(is_last, [&] { cells.write(cell, b.getInt32(0))->setAtomic(AtomicOrdering::Monotonic); });
  return is_last;
}

}  // namespace sparloom::codegen::cpu
