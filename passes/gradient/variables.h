#pragma once

#include "passes/gradient/formulas.h"

namespace sparloom::passes::gradient {

// Gives loops over one domain one variable, so that what they have in common is equal as it stands.
class Variables {
 public:
  // A variable for a loop over the domain, which the context does not use yet.
  ir::Var over(const ir::Domain& domain, const std::string& name, const Context& context);

  // Loops over each cell of the tensor, and its indices there.
  std::pair<Context, std::vector<ir::Expr>> cells_of(const ir::Buffer& tensor);
  // Stores to each cell the value for its indices.
  Formula fill(const ir::Buffer& tensor,
               const std::function<ir::Expr(const std::vector<ir::Expr>&)>& value_for);
  Formula copy(const ir::Buffer& target, const ir::Buffer& source);

 private:
  Context known_;
};

// A reduction over a loop of a context. It gets a variable of its own, so it may stand inside that loop.
ir::Expr reduction(ir::ReduceOp op, const Frame& loop, const ir::Expr& filter, const ir::Expr& value);
// The same over several frames. With no point in them, it gives the operator's identity.
ir::Expr reduction(ir::ReduceOp op, const Context& frames, ir::Expr value);
// The number of their points, as an I64.
ir::Expr count_of(const Context& frames);

}  // namespace sparloom::passes::gradient
