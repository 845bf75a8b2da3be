// What a variant may assume about a call. Facts are coarse wherever exact ones would gain little, so that
// different arguments share compiled code.
#pragma once

#include "frontend/driver/call/survey.h"
#include "ir/facts.h"

namespace sparloom::driver {

// For a call that inspects nothing. Whatever the binding leaves open is taken to be typical.
ir::Facts direct_facts(const Signature& signature, const Binding& binding);

// For a plan that serves one direct call, whose integer inputs are its constants. It adds coarse statistics.
ir::Facts one_call_facts(const Signature& signature, const Binding& binding, Survey& survey);

// For a plan. Small sizes are exact, and so are estimates and statistics.
ir::Facts plan_facts(const Signature& signature, const Binding& binding, Survey& survey);

// 16 bytes if the address has that alignment, else that of its elements.
int alignment_of(const void* address, Type type);

// The largest power of two that divides `count`, up to the number of elements in the widest access.
int64_t vector_multiple_in(int64_t count, Type type);
// Whether each element's offset fits 32 bits with a sign.
bool has_small_offsets(const DenseView& view);

size_t hash_of(const ir::Facts& facts);

}  // namespace sparloom::driver
