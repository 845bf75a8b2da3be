#pragma once

#include <map>

#include "codegen/llvm/memory.h"
#include "ir/launch.h"

namespace sparloom::codegen::cpu {

// Evaluates expressions for the active lanes. A failed Check fills in `*fault` and leaves the function.
class Expressions {
 public:
  Expressions(Builder& b, const ir::Launch& launch, Value* fault);

  void bind(const ir::Var& var, const Lanes& value) { vars_[var] = value; }
  void bind(const ir::Buffer& buffer, const Place& place) { places_[buffer] = place; }
  const Place& place_of(const ir::Buffer& buffer) const;

  Lanes evaluate(const ir::Expr& expr);
  // The one index of an access.
  Lanes offset(const std::vector<ir::Expr>& indices);

 private:
  Lanes binary(const ir::Binary& node);
  Lanes logical(const ir::Binary& node);
  Lanes select(const ir::Expr& condition, const ir::Expr& if_true, const ir::Expr& if_false);
  Lanes select_by_branch(Value* condition, const ir::Expr& if_true, const ir::Expr& if_false);
  Value* evaluate_where(const Lanes& condition, const ir::Expr& expr);
  Lanes check(const ir::Expr& expr, const ir::Check& node);

  Builder& b_;
  Value* fault_;
  std::map<const ir::ExprNode*, int> check_numbers_;
  std::map<ir::Var, Lanes> vars_;
  std::map<ir::Buffer, Place> places_;
};

}  // namespace sparloom::codegen::cpu
