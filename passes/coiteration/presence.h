// Where a value is present. Elsewhere it is absent: it counts as 0, and adds nothing even times infinity.
#pragma once

#include "passes/coiteration/places.h"

namespace sparloom::passes::coiteration {

// What is known at one point of a statement.
struct Known {
  std::vector<Place> stored;
  std::vector<ir::Expr> conditions;
  // The statement stores to a new pattern, so any reduction of no terms is absent. Otherwise only a sum that
  // co-iterates is, and the others have the value that they have in any kernel.
  bool decides_pattern = false;

  bool holds(const ir::Expr& condition) const;
};

// A condition made of the tests in places.h.
ir::Expr presence_of(const ir::Expr& value, const Known& known);

inline bool is_true(const ir::Expr& condition) {
  return condition.as<ir::IntConst>() != nullptr && condition.as<ir::IntConst>()->value != 0;
}

}  // namespace sparloom::passes::coiteration
