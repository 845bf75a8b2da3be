#pragma once

#include "ir/traverse.h"

namespace sparloom::passes {

// The extent of an axis. That of a ragged tensor depends on `group`, the first index.
inline ir::Expr extent_of(const ir::Buffer& tensor, size_t axis, const ir::Expr& group) {
  const auto* ragged = std::get_if<ir::Ragged>(&tensor->storage);
  if (ragged == nullptr || axis == 0) return tensor->shape[axis];
  return ir::substitute(tensor->shape[axis], {{ragged->group, group}});
}

}  // namespace sparloom::passes
