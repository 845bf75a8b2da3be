// The IR's operators. Each works on scalars and on vectors alike, and none can raise a signal, whatever an
// inactive lane holds.
#pragma once

#include "codegen/llvm/builder.h"
#include "ir/nodes.h"

namespace sparloom::codegen::cpu {

Value* emit_unary(Builder& b, ir::UnaryOp op, ir::Type type, Value* operand);
// `type` is that of the operands.
Value* emit_binary(Builder& b, ir::BinaryOp op, ir::Type type, Value* left, Value* right,
                   bool may_wrap = true);
Value* emit_cast(Builder& b, ir::Type from, ir::Type to, Value* operand);

// The same on Lanes, which stay uniform or linear where they can.
Lanes emit_unary(Builder& b, ir::UnaryOp op, ir::Type type, const Lanes& operand);
Lanes emit_binary(Builder& b, ir::BinaryOp op, ir::Type type, const Lanes& left, const Lanes& right,
                  bool may_wrap);
// A maximum or minimum of floats that does not test `first` for NaN, since `second` is NaN whenever that is.
Lanes emit_bare_extreme(Builder& b, bool greatest, const Lanes& first, const Lanes& second);
Lanes emit_cast(Builder& b, ir::Type from, ir::Type to, const Lanes& operand);

// Lanes that start at `first` and go up by `stride`, with no wrap if `no_wrap`.
Lanes linear(Value* first, Value* stride, bool no_wrap);

}  // namespace sparloom::codegen::cpu
