#pragma once

#include "passes/barriers/hazards.h"

namespace sparloom::passes::barriers {

// Throws a UserError for a barrier that some threads of its group may reach while others do not.
void refuse_divergent_barriers(const ir::Launch& launch, const Outline& outline);

// Throws an InternalError unless whole groups reach each barrier and vote of `final`, and its barriers cover
// `hazards`. `final` outlines the legalised form of the launch in which they were found.
void verify_barriers(const Outline& final, const Outline& original, const Hazards& hazards);

}  // namespace sparloom::passes::barriers
