// What it costs to store a definition before its nest, and the step that does so.
#pragma once

#include <span>

#include "passes/graph/definitions.h"

namespace sparloom::passes {

// The definition's box, unless most of its points would never be visited.
std::optional<std::vector<ir::For>> box_worth_storing(Definition definition);
// Whether a workspace of so many cells is in proportion to the tensors that the nest touches.
bool is_modest(double cells, const ir::Nest& nest);

// As `estimated_trips`, but a range between two variables, such as a window, is taken to be short.
double known_trips(const ir::Domain& domain);
// In the longest chain of loops, once reductions are loops too.
double steps_in(const ir::Stmt& lowered);
double steps_in(const Definition& definition, const ir::Options& options);

// Has the nest read the definition from a workspace, and gives the nest that fills that. The definition's
// twins among `others` are read from there too.
std::vector<ir::Nest> stored_over(const std::vector<ir::For>& box, const Definition& definition,
                                  ir::Nest& nest, ir::Module& module,
                                  std::span<const Definition> others = {});

}  // namespace sparloom::passes
