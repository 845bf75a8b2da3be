// Gives statements loops over stored entries, where they were written over whole axes.
#pragma once

#include <set>

#include "passes/coiteration/joins.h"
#include "passes/coiteration/nests.h"

namespace sparloom::passes::coiteration {

// What to do with the stores to matrices whose patterns a statement decides.
struct NewStores {
  std::set<ir::Buffer> matrices;
  std::function<ir::Stmt(const Nest&, const Scope&)> lower;
};

ir::Stmt lower_statement(const ir::Stmt& root, Joiner& joiner, const NewStores& stores = {});

}  // namespace sparloom::passes::coiteration
