#include "codegen/llvm/expressions.h"

#include <llvm/IR/MDBuilder.h>

#include "codegen/llvm/arithmetic.h"
#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"

namespace sparloom::codegen::cpu {
namespace {

using namespace ir;

bool must_be_lazy(const Expr& expr) { return !purity_of(expr).may_speculate(); }

Value* float_constant(Builder& b, Type type, double value) {
  return is_half(type) ? static_cast<Value*>(b.getInt16(half_bits(type, value)))
                       : llvm::ConstantFP::get(b.value_type(type), value);
}

// Then the product is NaN whenever the factor is.
bool is_multiple_of(const Expr& product, const Expr& factor) {
  const auto* node = product.as<Binary>();
  return node != nullptr && node->op == BinaryOp::Mul &&
         (same_expr(node->left, factor) || same_expr(node->right, factor));
}

[[noreturn]] void not_for_cpu(const std::string& node) {
  throw InternalError(node + " in a launch for the CPU");
}

// Whether some active lane fails a Check, and how to find the first that does.
struct Failure {
  Value* happens;
  std::function<Value*()> lane;
};

Failure find_failure(Builder& b, Type type, const Lanes& value, const Lanes& begin, const Lanes& end) {
  const auto outside = [&b, type, begin, end](const Lanes& lanes) {
    const Lanes low = emit_binary(b, BinaryOp::Less, type, lanes, begin, true);
    const Lanes high = emit_binary(b, BinaryOp::LessEqual, type, end, lanes, true);
    return emit_binary(b, BinaryOp::BitOr, Type::Bool, low, high, true);
  };
  const auto first_outside = [&b, outside, value] { return b.first_lane(b.where(outside(value))); };
  const bool same_bounds = begin.is_uniform() && end.is_uniform();
  if (same_bounds && value.is_uniform()) return {outside(value).value, [&b] { return b.first_lane(b.mask); }};
  if (same_bounds && value.exact && b.mask.has_first_lane()) {
    Value* first_fails = outside({value.value}).value;
    Value* last_fails = outside({b.in_lane(value, b.last_lane(b.mask))}).value;
    return {b.CreateOr(first_fails, last_fails), first_outside};
  }
  return {b.any(b.where(outside(value))), first_outside};
}

}  // namespace

Expressions::Expressions(Builder& b, const Launch& launch, Value* fault)
    : b_(b), fault_(fault), check_numbers_(check_sites(launch).numbers) {}

const Place& Expressions::place_of(const Buffer& buffer) const {
  const auto found = places_.find(buffer);
  if (found == places_.end()) throw InternalError("the buffer '" + buffer->name + "' is not defined");
  return found->second;
}

Lanes Expressions::offset(const std::vector<Expr>& indices) {
  if (indices.size() > 1) not_for_cpu("an access with several indices");
  return indices.empty() ? Lanes{b_.getInt64(0)} : evaluate(indices[0]);
}

Lanes Expressions::evaluate(const Expr& expr) {
  const Type type = expr->type;
  return match(
      expr,
      [&](const IntConst& node) { return Lanes{llvm::ConstantInt::get(b_.value_type(type), node.value)}; },
      [&](const FloatConst& node) { return Lanes{float_constant(b_, type, node.value)}; },
      [&](const VarRef& node) {
        const auto found = vars_.find(node.var);
        if (found == vars_.end()) throw InternalError("the variable '" + node.var->name + "' is not defined");
        return found->second;
      },
      [&](const Load& node) { return emit_load(b_, place_of(node.buffer), offset(node.indices)); },
      [&](const Unary& node) { return emit_unary(b_, node.op, type, evaluate(node.operand)); },
      [&](const Binary& node) { return binary(node); },
      [&](const Cast& node) { return emit_cast(b_, node.operand->type, type, evaluate(node.operand)); },
      [&](const Select& node) { return select(node.condition, node.if_true, node.if_false); },
      [&](const Check& node) { return check(expr, node); },
      [](const Reduce&) -> Lanes { not_for_cpu("a Reduce"); },
      [](const Shuffle&) -> Lanes { not_for_cpu("a Shuffle"); },
      [](const Vote&) -> Lanes { not_for_cpu("a Vote"); });
}

Lanes Expressions::binary(const Binary& node) {
  if (node.op == BinaryOp::And || node.op == BinaryOp::Or) return logical(node);
  const Lanes left = evaluate(node.left);
  const Lanes right = evaluate(node.right);
  if (family_of(node.op) == Family::Extremum && is_float(node.left->type)) {
    const bool greatest = node.op == BinaryOp::Max;
    if (is_multiple_of(node.right, node.left)) return emit_bare_extreme(b_, greatest, left, right);
    if (is_multiple_of(node.left, node.right)) return emit_bare_extreme(b_, greatest, right, left);
  }
  return emit_binary(b_, node.op, node.left->type, left, right, node.may_wrap);
}

Lanes Expressions::logical(const Binary& node) {
  if (node.op == BinaryOp::Or) return select(node.left, boolean(true), node.right);
  if (must_be_lazy(node.right)) return select(node.left, node.right, boolean(false));
  // Conjunctions of bounds on the lane, and of uniform conditions, stay counts of lanes.
  const Lanes left = evaluate(node.left);
  Lanes right;
  b_.under(left.is_uniform() ? b_.mask : b_.where(left), [&] { right = evaluate(node.right); });
  if (left.is_uniform() && right.prefix != nullptr) {
    return b_.first_lanes(b_.CreateSelect(left.value, right.prefix, b_.getInt32(0)));
  }
  if (left.prefix == nullptr || (right.prefix == nullptr && !right.is_uniform())) {
    return emit_binary(b_, BinaryOp::And, Type::Bool, left, right, true);
  }
  Value* fewer = right.is_uniform()
                     ? b_.CreateSelect(right.value, left.prefix, b_.getInt32(0))
                     : b_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, left.prefix, right.prefix);
  return b_.first_lanes(b_.CreateSelect(b_.CreateIsNull(left.prefix), left.prefix, fewer));
}

Lanes Expressions::select(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  const Lanes taken = evaluate(condition);
  if (taken.is_varying()) {
    Value* first = evaluate_where(taken, if_true);
    return {b_.CreateSelect(taken.value, first, evaluate_where({b_.CreateNot(taken.value)}, if_false))};
  }
  if (must_be_lazy(if_true) || must_be_lazy(if_false))
    return select_by_branch(taken.value, if_true, if_false);
  const Lanes first = evaluate(if_true);
  const Lanes second = evaluate(if_false);
  if (first.is_uniform() && second.is_uniform())
    return {b_.CreateSelect(taken.value, first.value, second.value)};
  Value* all_first = b_.to_vector(first);
  return {b_.CreateSelect(taken.value, all_first, b_.to_vector(second))};
}

Lanes Expressions::select_by_branch(Value* condition, const Expr& if_true, const Expr& if_false) {
  llvm::SmallVector<std::pair<Lanes, llvm::BasicBlock*>, 2> arms;
  const auto record = [&](const Expr& arm) {
    const Lanes value = evaluate(arm);
    arms.emplace_back(value, b_.GetInsertBlock());
  };
  b_.branch(condition, [&] { record(if_true); }, [&] { record(if_false); });
  if (arms.size() == 1) return arms[0].first;

  const bool uniform = arms[0].first.is_uniform() && arms[1].first.is_uniform();
  llvm::Type* element = b_.value_type(if_true->type);
  llvm::PHINode* result = b_.CreatePHI(uniform ? element : b_.lanes_of(element), 2);
  for (const auto& [value, block] : arms) {
    b_.SetInsertPoint(block->getTerminator());
    result->addIncoming(uniform ? value.value : b_.to_vector(value), block);
  }
  b_.SetInsertPoint(result->getParent());
  return {result};
}

// A vector that holds `expr` in the active lanes where `condition` holds.
Value* Expressions::evaluate_where(const Lanes& condition, const Expr& expr) {
  const Mask wanted = b_.where(condition);
  const auto compute = [&] {
    Value* result = nullptr;
    b_.under(wanted, [&] { result = b_.to_vector(evaluate(expr)); });
    return result;
  };
  if (!must_be_lazy(expr)) return compute();
  return b_.choose(b_.any(wanted), compute,
                   [&] { return llvm::Constant::getNullValue(b_.lanes_of(b_.value_type(expr->type))); });
}

Lanes Expressions::check(const Expr& expr, const Check& node) {
  const Lanes value = evaluate(node.value);
  const Lanes begin = evaluate(node.begin);
  const Lanes end = evaluate(node.end);
  const Failure failure = find_failure(b_, expr->type, value, begin, end);

  llvm::BasicBlock* passed = b_.new_block("checked");
  llvm::BasicBlock* failed = llvm::BasicBlock::Create(b_.getContext(), "fault", passed->getParent());
  b_.CreateCondBr(failure.happens, failed, passed,
                  llvm::MDBuilder(b_.getContext()).createUnlikelyBranchWeights());
  b_.SetInsertPoint(failed);
  Value* lane = failure.lane();
  unsigned field = 0;
  const auto report = [&](const Lanes& lanes, Type type) {
    Value* number = emit_cast(b_, type, Type::I64, b_.in_lane(lanes, lane));
    b_.CreateStore(number, b_.CreateConstGEP1_32(b_.getInt64Ty(), fault_, field++));
  };
  for (const Lanes& lanes : {value, begin, end}) report(lanes, expr->type);
  if (node.position) report(evaluate(node.position), node.position->type);
  b_.CreateRet(b_.getInt32(check_numbers_.at(expr.get()) + 1));
  b_.SetInsertPoint(passed);
  return value;
}

}  // namespace sparloom::codegen::cpu
