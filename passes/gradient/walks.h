// Arranges the finished passes so that their walks cost less.
#pragma once

#include "passes/gradient/formulas.h"

namespace sparloom::passes::gradient {

// Where many terms of a walk have one divisor, they are multiplied by its reciprocal.
std::vector<Formula> with_reciprocals(std::vector<Formula> formulas);
// What a term becomes if all its divisors are such ones.
ir::Expr with_reciprocals(const ir::Expr& term);

// Formulas that walk the same lines come one after another if they may, since they can then share the walk.
std::vector<Formula> with_walks_together(const std::vector<Formula>& formulas);

}  // namespace sparloom::passes::gradient
