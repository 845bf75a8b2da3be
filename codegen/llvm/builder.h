// The body of a Vector loop is written for one lane and runs for all at once. These are the values, masks and
// control flow that this takes. Outside such a loop every value is uniform and there is no mask.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include "codegen/llvm/target.h"

namespace sparloom::codegen::cpu {

using llvm::Value;

// What an expression is in each lane. Bool is i1, and the 16-bit floats are i16.
struct Lanes {
  Value* value = nullptr;   // a scalar if uniform, lane 0's if linear, a vector if varying
  Value* stride = nullptr;  // if linear: what each lane adds, wrapping
  bool exact = false;       // linear with a small constant stride, and no active lane wraps
  Value* prefix = nullptr;  // if set, an i32: this condition holds in that many first lanes, and no others

  bool is_linear() const { return stride != nullptr; }
  bool is_varying() const { return value->getType()->isVectorTy(); }
  bool is_uniform() const { return !is_linear() && !is_varying(); }
  bool has_unit_stride() const;
};

// The active lanes. Code runs only while there is at least one.
struct Mask {
  Value* bits = nullptr;    // null if all are
  Value* prefix = nullptr;  // as in Lanes

  bool is_full() const { return bits == nullptr; }
  bool has_first_lane() const { return is_full() || prefix != nullptr; }
};

class Builder : public llvm::IRBuilder<> {
 public:
  using Action = llvm::function_ref<void()>;
  using Producer = llvm::function_ref<Value*()>;

  Builder(llvm::Function* function, const Target& target);

  const Target& target;
  unsigned width = 1;  // of the Vector loop being emitted
  Mask mask;

  llvm::Type* value_type(ir::Type type);
  llvm::Type* memory_type(ir::Type type);
  llvm::Type* lanes_of(llvm::Type* element) const;

  Value* splat(Value* scalar);
  // 0, 1, 2...
  Value* lane_numbers(llvm::Type* element) const;
  Value* to_vector(const Lanes& lanes);
  // `lane` is an i32.
  Value* in_lane(const Lanes& lanes, Value* lane);
  // The condition that holds in the first `count` lanes; `count` is an i32 from 0 to the width.
  Lanes first_lanes(Value* count);

  // The active lanes in which `condition` holds. There may be none.
  Mask where(const Lanes& condition);
  Value* any(const Mask& lanes);
  Value* all(const Mask& lanes);
  Value* first_lane(const Mask& lanes);
  Value* last_lane(const Mask& lanes);
  void under(const Mask& lanes, Action emit);

  llvm::BasicBlock* new_block(const llvm::Twine& name);
  void branch(Value* condition, Action if_true, Action if_false = nullptr);
  Value* choose(Value* condition, Producer if_true, Producer if_false);
  // Emits a loop over the active lanes, in order.
  void for_each_lane(llvm::function_ref<void(Value* lane)> emit);

  Value* stack_slot(llvm::Type* type, const llvm::Twine& name, llvm::Align alignment);

 private:
  Value* bit_field(const Mask& lanes);

  llvm::Function* function_;
};

}  // namespace sparloom::codegen::cpu
