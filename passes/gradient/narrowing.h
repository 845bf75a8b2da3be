// Parts a context into the frames that an expression needs, and those that only repeat it.
#pragma once

#include "passes/gradient/formulas.h"

namespace sparloom::passes::gradient {

// The same points as one context, with `inner` inside `outer`.
struct Parted {
  Context outer;
  Context inner;
};

// Only rectangular loops go inside.
Parted part_rectangular(const Context& context, const ir::Expr& expr);
// All that can goes inside. Where only the column of an entry is needed, a walk of rows becomes one of
// columns.
Parted part_fully(const Context& context, const ir::Expr& expr);

// `outer`, at the points where `inner` has a point too. Rectangular loops are taken to have one, and so are
// the domain and the filter of `reduce`, which does nothing where it has none.
Context where_visited(const Parted& parted, const ir::Expr& reduce);

}  // namespace sparloom::passes::gradient
