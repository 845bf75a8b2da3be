// The cells that a statement itself names: what it stores to, copies, counts in or prefetches.
#pragma once

#include <functional>

#include "ir/nodes.h"

namespace sparloom::passes {

// The same statement, after `change` has had each buffer with its indices. Loads and inner statements stay.
ir::Stmt with_places_changed(const ir::Stmt& stmt,
                             const std::function<void(ir::Buffer&, std::vector<ir::Expr>&)>& change);

// Whether the element offset of every access that is in range fits 32 bits.
bool has_small_offsets(const ir::Buffer& buffer);

}  // namespace sparloom::passes
