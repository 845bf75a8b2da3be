// Plain loops whose iterations meet only in cells that they write and never read.
#pragma once

#include <set>

#include "passes/analysis/ranges.h"

namespace sparloom::passes {

// The global tensors that the loop only ever writes, each by one operator. A fetch counts as an addition.
std::set<ir::Buffer> write_only_in(const ir::Stmt& loop, bool may_assign);

// The loop as a free one, with its writes to `shared` atomic or contested, if its iterations have nothing
// else in common. Otherwise null.
ir::Stmt freed_by_sharing(const ir::Stmt& loop, const std::set<ir::Buffer>& shared, const Ranges& ranges);

}  // namespace sparloom::passes
