#include "codegen/llvm/statements.h"

#include <utility>

#include "codegen/llvm/arithmetic.h"
#include "ir/build.h"
#include "ir/traverse.h"

namespace sparloom::codegen::cpu {
namespace {

using namespace ir;

constexpr int64_t kRoomAlignment = 64;
constexpr int64_t kLargestOnStack = int64_t{4} * 1024;
constexpr int64_t kMostOnStack = int64_t{32} * 1024;
constexpr int64_t kMostElements = int64_t{1} << 40;  // far beyond any memory, and far below overflow
// A wider Vector loop runs in several steps.
constexpr int64_t kMostLanes = 256;
constexpr int64_t kLanesInAStep = 64;

int64_t extent_of(const For& loop) {
  const std::optional<int64_t> extent = constant_extent(loop);
  if (!extent) throw InternalError("the extent of the loop over '" + loop.var->name + "' is not a constant");
  return *extent;
}

// Whether `counter + step < end`, given `counter < end`, even if the sum would overflow.
Value* has_next(Builder& b, Value* counter, Value* end, Value* step) {
  return b.CreateICmpUGT(b.CreateSub(end, counter), step);
}

}  // namespace

void Statements::emit(const Stmt& stmt) {
  if (!stmt) return;
  match(
      stmt, [&](const Let& node) { let(node); }, [&](const Allocate& node) { allocate(node); },
      [&](const Store& node) { store(node); },
      [&](const Prefetch& node) {
        emit_prefetch(b_, expressions_.place_of(node.buffer), expressions_.offset(node.indices));
      },
      [&](const For& node) { loop(node); }, [&](const While& node) { while_loop(node); },
      [&](const If& node) { branch(node); },
      [&](const Block& node) {
        for (const Stmt& child : node.statements) emit(child);
      },
      [&](const Arrive& node) { arrive(node); },
      [](const Copy&) { throw InternalError("a Copy in a launch for the CPU"); },
      [](const Multiply&) { throw InternalError("a Multiply in a launch for the CPU"); },
      [](const Async&) { throw InternalError("an Async in a launch for the CPU"); },
      [](const Await&) { throw InternalError("an Await in a launch for the CPU"); },
      [&](const FetchAdd& node) { fetch_add(node); },
      [](const Barrier&) { throw InternalError("a Barrier in a launch for the CPU"); });
}

void Statements::let(const Let& node) {
  const Lanes value = expressions_.evaluate(node.value);
  if (llvm::isa<llvm::Instruction>(value.value) && !value.value->hasName())
    value.value->setName(node.var->name);
  expressions_.bind(node.var, value);
}

void Statements::allocate(const Allocate& node) {
  const Buffer& buffer = node.buffer;
  const bool per_lane = in_vector_loop_ && buffer->space == Space::Local && !node.uniform;
  if (node.uniform) uniform_locals_.insert(buffer);
  const int64_t elements = std::min(element_count(buffer), kMostElements) * (per_lane ? b_.width : 1);
  Value*& room = rooms_[{buffer, elements}];
  if (room == nullptr)
    room = find_room(buffer, elements + (buffer->shape.empty() || per_lane ? 0 : kSpareElements));
  expressions_.bind(buffer, {room, buffer->type, elements, per_lane, b_.mask.bits});
  if (node.zeroed) {
    b_.CreateMemSet(room, b_.getInt8(0), elements * size_in_bytes(buffer->type), llvm::MaybeAlign());
  }
}

Value* Statements::find_room(const Buffer& buffer, int64_t elements) {
  const int64_t bytes = elements * size_in_bytes(buffer->type);
  if (buffer->space == Space::Local && bytes <= kLargestOnStack && stack_bytes_ + bytes <= kMostOnStack) {
    stack_bytes_ += bytes;
    return b_.stack_slot(llvm::ArrayType::get(b_.memory_type(buffer->type), elements), buffer->name,
                         llvm::Align(bytes < kRoomAlignment ? 8 : kRoomAlignment));
  }
  llvm::BasicBlock& entry = b_.GetInsertBlock()->getParent()->getEntryBlock();
  Value* room = llvm::IRBuilder<>(&entry, entry.begin())
                    .CreatePtrAdd(scratch_, b_.getInt64(scratch_bytes_), buffer->name);
  scratch_bytes_ += (bytes + kRoomAlignment - 1) / kRoomAlignment * kRoomAlignment;
  return room;
}

void Statements::store(const Store& node) {
  const Lanes offset = expressions_.offset(node.indices);
  const Lanes value = expressions_.evaluate(node.value);
  const Place& place = expressions_.place_of(node.buffer);
  const bool atomic = node.sharing == Sharing::Atomic && node.buffer->space == Space::Global;
  if (!uniform_locals_.contains(node.buffer)) return emit_store(b_, place, offset, value, node.op, atomic);
  // The one copy stands for every lane's, so it is updated as if there were one lane.
  const unsigned width = std::exchange(b_.width, 1);
  b_.under({}, [&] { emit_store(b_, place, offset, value, node.op, atomic); });
  b_.width = width;
}

void Statements::fetch_add(const FetchAdd& node) {
  const Lanes to = expressions_.offset(node.target_indices);
  const Lanes offset = expressions_.offset(node.indices);
  const Lanes old = emit_fetch_add(b_, expressions_.place_of(node.counter), offset,
                                   expressions_.evaluate(node.amount), node.counter->space == Space::Global);
  emit_store(b_, expressions_.place_of(node.target), to, old, StoreOp::Assign, /*atomic=*/false);
}

void Statements::loop(const For& node) {
  const auto* range = std::get_if<Range>(&node.domain);
  if (range == nullptr) throw InternalError("a walk in a launch for the CPU");
  const auto bound = [&](const Expr& expr) {
    return emit_cast(b_, expr->type, node.var->type, expressions_.evaluate(expr));
  };
  const Lanes begin = bound(range->begin);
  const Lanes end = bound(range->end);
  const Lanes step = bound(range->step);
  if (node.kind == LoopKind::Unroll) return unrolled_loop(node, begin, step);
  if (node.kind == LoopKind::Vector) return vector_loop(node, begin.value, step.value);
  if (!runs_in_order(node.kind)) throw InternalError("an unscheduled loop in a launch for the CPU");
  if (!begin.is_uniform() || !end.is_uniform() || !step.is_uniform()) {
    Value* begins = b_.to_vector(begin);
    Value* ends = b_.to_vector(end);
    return varying_loop(node, begins, ends, b_.to_vector(step));
  }
  count(node.var->name, begin.value, end.value, step.value, [&](Value* counter) {
    expressions_.bind(node.var, {counter});
    emit(node.body);
  });
}

void Statements::count(const std::string& name, Value* begin, Value* end, Value* step,
                       llvm::function_ref<void(Value*)> body) {
  b_.branch(b_.CreateICmpSLT(begin, end), [&] {
    llvm::BasicBlock* before = b_.GetInsertBlock();
    llvm::BasicBlock* after = b_.new_block(name + ".done");
    llvm::BasicBlock* head = b_.new_block(name + ".loop");
    b_.CreateBr(head);
    b_.SetInsertPoint(head);
    llvm::PHINode* counter = b_.CreatePHI(begin->getType(), 2, name);
    counter->addIncoming(begin, before);
    body(counter);
    Value* next = b_.CreateNSWAdd(counter, step);
    counter->addIncoming(next, b_.GetInsertBlock());
    const bool by_one = step == llvm::ConstantInt::get(step->getType(), 1);
    b_.CreateCondBr(by_one ? b_.CreateICmpNE(next, end) : has_next(b_, counter, end, step), head, after);
    b_.SetInsertPoint(after);
  });
}

void Statements::unrolled_loop(const For& node, const Lanes& begin, const Lanes& step) {
  Value* counter = begin.value;
  for (int64_t left = extent_of(node); left > 0; --left) {
    expressions_.bind(node.var, {counter});
    emit(node.body);
    counter = b_.CreateAdd(counter, step.value);
  }
}

void Statements::vector_loop(const For& node, Value* begin, Value* step) {
  if (in_vector_loop_) throw InternalError("nested Vector loops");
  const int64_t extent = extent_of(node);
  const int64_t steps = extent > kMostLanes && !contains_stmt<Arrive>(node.body) ? extent / kLanesInAStep : 0;
  const auto constant = [&](int64_t value) { return llvm::ConstantInt::getSigned(begin->getType(), value); };
  const auto after_steps = [&](Value* done) {
    return b_.CreateAdd(begin, b_.CreateMul(done, b_.CreateMul(constant(kLanesInAStep), step)));
  };
  count(node.var->name, constant(0), constant(steps), constant(1),
        [&](Value* done) { lanes_from(node, after_steps(done), step, kLanesInAStep); });
  lanes_from(node, after_steps(constant(steps)), step, extent - steps * kLanesInAStep);
}

void Statements::lanes_from(const For& node, Value* first, Value* step, int64_t width) {
  if (width <= 0) return;
  in_vector_loop_ = true;

  b_.width = static_cast<unsigned>(width);
  expressions_.bind(node.var, width == 1 ? Lanes{first} : linear(first, step, true));
  emit(node.body);
  b_.width = 1;

  uniform_locals_.clear();
  in_vector_loop_ = false;
}

void Statements::varying_loop(const For& node, Value* begin, Value* end, Value* step) {
  const Mask starting = b_.where({b_.CreateICmpSLT(begin, end)});
  b_.branch(b_.any(starting), [&] {
    llvm::BasicBlock* before = b_.GetInsertBlock();
    llvm::BasicBlock* after = b_.new_block(node.var->name + ".done");
    llvm::BasicBlock* head = b_.new_block(node.var->name + ".loop");
    b_.CreateBr(head);
    b_.SetInsertPoint(head);
    llvm::PHINode* counter = b_.CreatePHI(begin->getType(), 2, node.var->name);
    llvm::PHINode* running = b_.CreatePHI(starting.bits->getType(), 2, "running");
    counter->addIncoming(begin, before);
    running->addIncoming(starting.bits, before);
    expressions_.bind(node.var, {counter});
    b_.under({running}, [&] { emit(node.body); });
    Value* going_on = b_.CreateLogicalAnd(running, has_next(b_, counter, end, step));
    counter->addIncoming(b_.CreateAdd(counter, step), b_.GetInsertBlock());
    running->addIncoming(going_on, b_.GetInsertBlock());
    b_.CreateCondBr(b_.any({going_on}), head, after);
    b_.SetInsertPoint(after);
  });
}

void Statements::while_loop(const While& node) {
  const Mask outer = b_.mask;
  llvm::BasicBlock* before = b_.GetInsertBlock();
  llvm::BasicBlock* after = b_.new_block("while.done");
  llvm::BasicBlock* head = b_.new_block("while");
  b_.CreateBr(head);
  b_.SetInsertPoint(head);
  // Whether the condition varies is not known until it is emitted, and by then it needs its mask.
  llvm::PHINode* running =
      in_vector_loop_ ? b_.CreatePHI(b_.lanes_of(b_.getInt1Ty()), 2, "running") : nullptr;
  b_.mask = {running};
  const Lanes condition = expressions_.evaluate(node.condition);
  const Mask staying = condition.is_uniform() ? outer : b_.where(condition);
  llvm::BasicBlock* body = b_.new_block("while.body");
  b_.CreateCondBr(condition.is_uniform() ? condition.value : b_.any(staying), body, after);
  b_.SetInsertPoint(body);
  b_.mask = staying;
  emit(node.body);
  if (running != nullptr) {
    Value* everyone = b_.splat(b_.getTrue());
    running->addIncoming(outer.is_full() ? everyone : outer.bits, before);
    running->addIncoming(staying.is_full() ? everyone : staying.bits, b_.GetInsertBlock());
  }
  b_.CreateBr(head);
  b_.SetInsertPoint(after);
  b_.mask = outer;
}

void Statements::branch(const If& node) {
  const Lanes condition = expressions_.evaluate(node.condition);
  if (condition.is_uniform()) {
    const auto otherwise = [&] { emit(node.else_body); };
    b_.branch(
        condition.value, [&] { emit(node.then_body); },
        node.else_body ? Builder::Action(otherwise) : nullptr);
    return;
  }
  emit_where(condition, node.then_body);
  if (node.else_body) emit_where({b_.CreateNot(condition.value)}, node.else_body);
}

void Statements::emit_where(const Lanes& condition, const Stmt& body) {
  const Mask lanes = b_.where(condition);
  const auto masked = [&] { b_.branch(b_.any(lanes), [&] { b_.under(lanes, [&] { emit(body); }); }); };
  // A bound on the lane cuts only the last tile short. Where masks are dear, the others get a copy with none.
  const bool is_tail = lanes.prefix != nullptr && b_.mask.is_full();
  if (!is_tail || b_.target.mask_registers) return masked();
  b_.branch(b_.all(lanes), [&] { emit(body); }, masked);
}

void Statements::arrive(const Arrive& node) {
  const Lanes offset = expressions_.offset(node.indices);
  const Lanes expected = expressions_.evaluate(node.expected);
  b_.branch(emit_arrival(b_, expressions_.place_of(node.counter), offset, expected),
            [&] { emit(node.last); });
}

}  // namespace sparloom::codegen::cpu
