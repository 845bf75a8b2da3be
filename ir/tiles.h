// Where the elements of a Multiply's tiles lie.
//
// In shared memory, a tile is part of a swizzled buffer of shape [..., panels, lines, elements of a line].
// Each of its rows is a line, along which the depth runs. If it is transposed, each step of depth is a line,
// and its rows run along that line and on through the same line of the next panels. A tile starts at a line
// that 8 divides, and a transposed one at that line's first element.
//
// In locals, each warp holds strips of 16 rows, one after the other. A warpgroup's four warps hold a strip
// each. Of every 8 columns of a strip a thread has four cells: two neighbours in one row, and those 8 rows
// below.
#pragma once

#include "ir/nodes.h"

namespace sparloom::ir {

// Architectures, as in sm_80.
constexpr int kFirstWithTiles = 80;
constexpr int kWithWarpgroups = 90;

constexpr int kWarpgroupWidth = 128;
constexpr int kStripRows = 16;
constexpr int kWarpgroupRows = kStripRows * kWarpgroupWidth / kWarpWidth;
constexpr int kColumnMultiple = 16;
constexpr int kMostTileColumns = 256;
constexpr int kDepthBytes = 32;  // of one Multiply
constexpr int kSwizzleBytes = 16;
constexpr int kSwizzledLines = 8;  // after which the longest lines' pattern repeats
constexpr int kLongestLineBytes = 128;

constexpr int depth_of(Type operand) { return kDepthBytes / size_in_bytes(operand); }
constexpr bool suits_tensor_cores(Type operand) {
  return is_half(operand) || operand == Type::I8 || operand == Type::F32;
}
constexpr Type sum_type(Type operand) { return operand == Type::I8 ? Type::I32 : compute_type(operand); }

// How many of the sums one thread holds.
constexpr int cells_of(const Multiply& product) { return product.rows * product.columns / product.width; }

// The place in its strip of a thread's cell.
Expr row_of_cell(const Expr& cell, const Expr& lane);
Expr column_of_cell(const Expr& cell, const Expr& lane);

// The bytes from one panel of a shared tile to the next.
int64_t panel_bytes(const Buffer& buffer);

}  // namespace sparloom::ir
