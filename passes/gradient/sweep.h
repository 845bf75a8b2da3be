// Reverse mode itself.
#pragma once

#include "passes/gradient/reductions.h"

namespace sparloom::passes::gradient {

// What the gradient is taken with respect to, and what depends on that.
struct Active {
  std::set<ir::Buffer> tensors;
  std::set<ir::Var> scalars;

  bool flows_through(const ir::Expr& expr) const;
};

struct Ends {
  std::map<ir::Buffer, ir::Buffer> given;   // for each result, the tensor that holds its gradient
  std::map<ir::Buffer, ir::Buffer> wanted;  // for each input, the tensor that is to get its gradient
  std::map<ir::Var, ir::Buffer> wanted_for_scalars;
};

struct Swept {
  // Names for the gradients of the values that the user has named.
  std::vector<std::pair<ir::Expr, std::string>> named_values;
  std::set<ir::Buffer> early;  // the new tensors that the forward pass should compute
};

// Adds the backward pass to the workshop's versions, which hold the forward pass.
Swept sweep(const Ends& ends, const Active& active, const Names& names, Workshop& workshop);

}  // namespace sparloom::passes::gradient
