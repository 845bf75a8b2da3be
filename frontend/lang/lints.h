// Warnings about what the language allows, but the author surely did not mean. None changes a value.
#pragma once

#include <initializer_list>

#include "frontend/lang/typing.h"
#include "ir/program.h"

namespace sparloom::lang {

using Warnings = std::vector<ir::Note>;

// Of two integers. Nothing if they are constants that divide exactly.
std::optional<Quotient> quotient_of(const Value& dividend, const Value& divisor, const ir::Span& span);
// If `result` is a float, warns of the quotients among `operands`. Otherwise it takes one of them over.
Value follow_quotients(Value result, std::initializer_list<Value> operands, Warnings& warnings);
// The quotient that a `let` or `const` with this value passes on. Naming one such as `i / width` shows that
// its rounding is meant.
std::optional<Quotient> quotient_behind_name(const Value& value);

// Narrow integer arithmetic that may wrap, and whose result is then used as a wider number.
void warn_of_wrapped_operands(const ir::Stmt& body, Warnings& warnings);
// `*=`, `max=` or `min=` on cells that still hold the zeros that they started with.
void warn_of_updates_of_zeros(const ir::Program& program, Warnings& warnings);

}  // namespace sparloom::lang
