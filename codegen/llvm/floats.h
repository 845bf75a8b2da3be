// Functions of f32 and f64, and the 16-bit formats, for scalars and vectors alike.
// docs/language.md states the functions' errors.
#pragma once

#include "codegen/llvm/builder.h"

namespace sparloom::codegen::cpu {

Value* emit_floor(Builder& b, Value* x);
Value* emit_ceil(Builder& b, Value* x);
Value* emit_round(Builder& b, Value* x);

Value* emit_exp(Builder& b, Value* x);
Value* emit_expm1(Builder& b, Value* x);
Value* emit_log(Builder& b, Value* x);
Value* emit_log1p(Builder& b, Value* x);
Value* emit_pow(Builder& b, Value* base, Value* exponent);
// For f64 these two call the C library, lane by lane.
Value* emit_tanh(Builder& b, Value* x);
Value* emit_erf(Builder& b, Value* x);

// These two call the C library if a lane's angle is beyond 2^22.
Value* emit_sin(Builder& b, Value* x);
Value* emit_cos(Builder& b, Value* x);
Value* emit_atan2(Builder& b, Value* rise, Value* run);

// Calls the C library for each lane. runtime/cpu/loaded_object.cpp lists those that there are.
Value* emit_library_call(Builder& b, const std::string& name, Value* x, bool is_rare = false);

// From the bits of an F16 or a BF16 to f32.
Value* emit_widen_half(Builder& b, ir::Type half, Value* bits);
// From f32 or f64 to the bits of the nearest F16 or BF16, ties to even.
Value* emit_round_to_half(Builder& b, ir::Type half, Value* x);

}  // namespace sparloom::codegen::cpu
