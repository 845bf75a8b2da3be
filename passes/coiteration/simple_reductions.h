// A simple reduction is a sum, a product, a maximum or a minimum with no `empty`. It can be taken over its
// domain in parts, one inside or after another.
#pragma once

#include "ir/traverse.h"

namespace sparloom::passes::coiteration {

// Any reduction in terms of simple ones over the same domain, each of which is given to `lower`.
ir::Expr from_simple_reductions(const ir::Expr& reduction, const ir::ExprMap& lower);

// A simple reduction of the values that loops and branches store, each of which has this type.
ir::Expr reduction_of_stores(const ir::Stmt& root, ir::ReduceOp op, ir::Type type);

// How often these loops and branches reach a `counted_once`, which is their only kind of store.
ir::Expr count_of(const ir::Stmt& loops);
ir::Stmt counted_once();

}  // namespace sparloom::passes::coiteration
