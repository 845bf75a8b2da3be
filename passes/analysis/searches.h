// Filters that a sorted line can answer by halving.
#pragma once

#include "ir/nodes.h"

namespace sparloom::passes {

// The coordinates from `lowest` to below `beyond`. Either may be null.
struct Window {
  ir::Expr lowest, beyond;
  bool is_one = false;  // it is just `lowest`
};

// What the filter's first conditions leave of a walk along a sorted pattern's lines, if that is less than
// all.
std::optional<Window> window_of(const ir::Var& var, const ir::Domain& domain, const ir::Expr& filter);
// The same for a loop that is one branch, whose body leaves the window as it is.
std::optional<Window> window_of(const ir::For& loop);

inline bool is_search(const ir::Var& var, const ir::Domain& domain, const ir::Expr& filter) {
  return window_of(var, domain, filter).value_or(Window()).is_one;
}

}  // namespace sparloom::passes
