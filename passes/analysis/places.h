// Which cells a statement names, and where they are stored.
#pragma once

#include <functional>

#include "ir/nodes.h"

namespace sparloom::passes {

// The same statement, after `change` has had each buffer that it stores to, copies, counts in or prefetches,
// with its indices. Loads and inner statements stay.
ir::Stmt with_places_changed(const ir::Stmt& stmt,
                             const std::function<void(ir::Buffer&, std::vector<ir::Expr>&)>& change);

// Whether the element offset of every access that is in range fits 32 bits.
bool has_small_offsets(const ir::Buffer& buffer);

// An access's place in its buffer, in elements.
ir::Expr offset_in(const ir::Buffer& buffer, const std::vector<ir::Expr>& indices);

const ir::Level& level_of(const ir::Buffer& pattern, int axis);
// Whether the walk follows its pattern's stored order.
bool is_native(const ir::Walk& walk);

}  // namespace sparloom::passes
