// Functions of f32 and f64, and the 16-bit formats, as straight-line code for scalars and vectors alike.
// docs/language.md states the functions' errors.
#pragma once

#include "codegen/llvm/builder.h"

namespace sparloom::codegen::cpu {

Value* emit_exp(Builder& b, Value* x);
Value* emit_log(Builder& b, Value* x);
// For f64 these two call the C library, lane by lane.
Value* emit_tanh(Builder& b, Value* x);
Value* emit_erf(Builder& b, Value* x);

// From the bits of an F16 or a BF16 to f32.
Value* emit_widen_half(Builder& b, ir::Type half, Value* bits);
// From f32 or f64 to the bits of the nearest F16 or BF16, ties to even.
Value* emit_round_to_half(Builder& b, ir::Type half, Value* x);

}  // namespace sparloom::codegen::cpu
