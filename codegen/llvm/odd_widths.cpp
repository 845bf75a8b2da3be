#include "codegen/llvm/odd_widths.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>

#include <bit>

namespace sparloom::codegen::cpu {
namespace {

using llvm::Instruction;
using llvm::PHINode;
using llvm::Value;

unsigned width_of(const Value* value) {
  const auto* type = llvm::dyn_cast<llvm::FixedVectorType>(value->getType());
  return type != nullptr ? type->getNumElements() : 1;
}

class Padding {
 public:
  explicit Padding(llvm::Function& function) : b_(function.getContext()) {
    for (Instruction& instruction : llvm::instructions(function)) {
      if (!std::has_single_bit(width_of(&instruction))) odd_.push_back(&instruction);
    }
  }

  void apply() {
    llvm::SmallVector<PHINode*> phis;
    for (Instruction* value : odd_) {
      auto* phi = llvm::dyn_cast<PHINode>(value);
      if (phi == nullptr) continue;
      b_.SetInsertPoint(phi);
      padded_[phi] = b_.CreatePHI(
          llvm::FixedVectorType::get(phi->getType()->getScalarType(), std::bit_ceil(width_of(phi))), 2,
          phi->getName());
      phis.push_back(phi);
    }
    for (PHINode* phi : phis) {
      auto* wide = llvm::cast<PHINode>(padded(phi));
      for (const llvm::Use& edge : phi->incoming_values())
        wide->addIncoming(padded(edge.get()), phi->getIncomingBlock(edge));
    }
    for (PHINode* phi : phis) phi->dropAllReferences();
    for (Instruction* value : odd_) pad_distant_uses(value);
    for (PHINode* phi : phis) phi->eraseFromParent();
  }

 private:
  Value* padded(Value* value) {
    Value*& wide = padded_[value];
    if (wide != nullptr) return wide;
    if (auto* source = llvm::dyn_cast<Instruction>(value)) b_.SetInsertPoint(source->getNextNode());
    const unsigned width = width_of(value);
    wide = b_.CreateShuffleVector(value, llvm::createSequentialMask(0, width, std::bit_ceil(width) - width));
    return wide;
  }

  void pad_distant_uses(Instruction* value) {
    for (llvm::Use& use : llvm::make_early_inc_range(value->uses())) {
      auto* user = llvm::cast<Instruction>(use.getUser());
      if (user->getParent() == value->getParent() && !llvm::isa<PHINode>(value)) continue;
      Value* wide = padded(value);
      b_.SetInsertPoint(user);
      use.set(b_.CreateShuffleVector(wide, llvm::createSequentialMask(0, width_of(value), 0)));
    }
  }

  llvm::IRBuilder<> b_;
  llvm::SmallVector<Instruction*> odd_;
  llvm::DenseMap<Value*, Value*> padded_;
};

}  // namespace

void pad_odd_widths(llvm::Function& function) { Padding(function).apply(); }

}  // namespace sparloom::codegen::cpu
