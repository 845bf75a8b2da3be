#include "ir/tiles.h"

#include "ir/build.h"

namespace sparloom::ir {

Expr row_of_cell(const Expr& cell, const Expr& lane) { return lane / 4 + cell / 2 % 2 * 8; }
Expr column_of_cell(const Expr& cell, const Expr& lane) { return cell / 4 * 8 + lane % 4 * 2 + cell % 2; }

int64_t panel_bytes(const Buffer& buffer) {
  return as_integer(buffer->shape.at(buffer->shape.size() - 2)).value() * buffer->swizzle;
}

}  // namespace sparloom::ir
