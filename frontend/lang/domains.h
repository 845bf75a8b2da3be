// What a variable ranges over when the kernel gives it no domain.
#pragma once

#include <functional>

#include "frontend/lang/syntax.h"
#include "ir/nodes.h"

namespace sparloom::lang {

// A variable that needs a domain, and its first use.
struct Unbound {
  ir::Var var;
  ir::Span span;
  // For a name that nothing declares: the advice to give if it indexes no axis, and so is likely a slip.
  std::function<std::string()> suggestion = {};
  syntax::Origin origin = {};
};

struct Binder {
  ir::Var var;
  ir::Domain domain;
};

// The variables of a statement's left side, outermost first. `target` is the stored element, as a Load.
// They run over the stored entries of a sparse tensor that they index on the left.
std::vector<Binder> bind_left_side(const std::vector<Unbound>& variables, const ir::Expr& target,
                                   const ir::Expr& value);

// The variables that reduce `value`, outermost first. Those of a sum run over the stored entries of a
// sparse factor. `filter` may be null.
std::vector<Binder> bind_reduction(const std::vector<Unbound>& variables, ir::ReduceOp op,
                                   const ir::Expr& value, const ir::Expr& filter);

// The loops of index notation around a store, which may be under a filter.
ir::Stmt free_nest(const std::vector<Binder>& binders, const ir::Stmt& body);

// Stores to each element of the tensor the value for its indices.
ir::Stmt nest_over(const ir::Buffer& tensor, const ir::Span& span,
                   const std::function<ir::Expr(const std::vector<ir::Expr>&)>& value_at);

}  // namespace sparloom::lang
