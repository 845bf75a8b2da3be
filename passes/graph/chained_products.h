// Tensor cores compute attention's scores in registers, on the way to their second product. Storing them
// first would only cost memory.
#pragma once

#include "passes/graph/definitions.h"

namespace sparloom::passes {

// Whether the definition is such a score, or is made of them. `all` are those of its nest.
bool stays_in_registers(const Definition& definition, const std::vector<Definition>& all,
                        const ir::Options& options);

// Whether a term rounds an exponential to a half type, as that second product needs it.
bool rounds_weights(const ir::Stmt& root);

}  // namespace sparloom::passes
