#include "runtime/sim/tiles.h"

#include <cmath>

#include "ir/build.h"
#include "ir/tiles.h"

namespace sparloom::sim {
namespace {

using namespace ir;

// Veltkamp's splitting leaves the 11 leading bits, rounded to nearest. A GPU cuts the rest off, which is at
// most twice as far out.
Expr as_tf32(const Expr& value) {
  const Expr wide = cast(Type::F64, value);
  const Expr large = wide * number(0x1p42 + 1, Type::F64);
  const Expr is_finite = less(unary(UnaryOp::Abs, wide), number(INFINITY, Type::F64));
  return select(is_finite, cast(Type::F32, large - (large - wide)), value);
}

class Meaning {
 public:
  Meaning(const Multiply& product, const Expr& thread)
      : product_(product),
        type_(product.right.buffer->type),
        depth_(depth_of(type_)),
        strips_(product.rows * kWarpWidth / product.width / kStripRows),
        lane_(thread % kWarpWidth),
        first_row_(thread % product.width / kWarpWidth * kStripRows),
        rows_(make_buffer("rows", sum_type(type_), Space::Local, {integer(2L * strips_ * depth_)})) {}

  Stmt statements() const {
    const Stmt meet = let(make_var("met", Type::Bool), make_expr(Vote{boolean(true)}, Type::Bool));
    const bool is_local = product_.left.buffer->space == Space::Local;
    return sequence({meet, allocate(rows_), is_local ? gather_rows() : load_rows(), add_products()});
  }

 private:
  Expr widened(const Expr& element) const {
    return type_ == Type::F32 ? as_tf32(element) : cast(sum_type(type_), element);
  }

  Expr element(const Tile& tile, const Expr& row, const Expr& step) const {
    const int size = size_in_bytes(type_);
    const int line = tile.buffer->swizzle / size;
    const Expr offset =
        cast(Type::I64, tile.indices[0]) +
        (tile.transposed ? row / line * (panel_bytes(tile.buffer) / size) + step * line + row % line
                         : row * line + step);
    const Expr turn = offset / (kLongestLineBytes / size) % (tile.buffer->swizzle / kSwizzleBytes);
    return widened(load(tile.buffer, {binary(BinaryOp::BitXor, offset, turn * (kSwizzleBytes / size))}));
  }

  // The thread's two rows of each strip.
  Stmt load_rows() const {
    return repeat("turn", integer(2L * strips_), [&](const Expr& own) {
      const Var row = make_var("row");
      return sequence({let(row, first_row_ + own / 2 * kStripRows + row_of_cell(own * 2, lane_)),
                       repeat("turn", integer(depth_), [&](const Expr& step) {
                         return store(rows_, {own * depth_ + step}, element(product_.left, ref(row), step));
                       })});
    });
  }

  // The same, from the four lanes that hold them.
  Stmt gather_rows() const {
    const int cells = kStripRows * depth_ / kWarpWidth;
    std::vector<Stmt> steps;
    for (int distance = 0; distance < 4; ++distance) {
      const Expr holder = binary(BinaryOp::BitXor, lane_, integer(distance));
      steps.push_back(repeat("turn", integer(int64_t{strips_} * cells), [&](const Expr& cell) {
        const Expr held =
            widened(load(product_.left.buffer, {cast(Type::I64, product_.left.indices[0]) + cell}));
        const Expr own = cell / cells * 2 + cell / 2 % 2;
        return store(rows_, {own * depth_ + column_of_cell(cell % cells, holder)},
                     make_expr(Shuffle{held, distance}, held->type));
      }));
    }
    return sequence(steps);
  }

  Stmt add_products() const {
    const int cells = product_.columns / 2;  // in a strip
    return repeat("turn", integer(cells / 2), [&](const Expr& own) {
      const Var cell = make_var("cell");
      const Var column = make_var("column");
      const Stmt steps = repeat("turn", integer(depth_), [&](const Expr& step) {
        const Var factor = make_var("factor", rows_->type);
        std::vector<Stmt> terms = {let(factor, element(product_.right, ref(column), step))};
        for (int64_t row = 0; row < 2L * strips_; ++row) {
          terms.push_back(make_stmt(Store{product_.sums.buffer,
                                          {ref(cell) + (row / 2 * cells + row % 2 * 2)},
                                          load(rows_, {step + row * depth_}) * ref(factor),
                                          StoreOp::Add}));
        }
        return sequence(terms);
      });
      const Expr first = own / 2 * 4 + own % 2;
      return sequence({let(cell, cast(Type::I64, product_.sums.indices[0]) + first),
                       let(column, column_of_cell(first, lane_)), steps});
    });
  }

  const Multiply& product_;
  Type type_;
  int depth_;
  int strips_;  // of one warp
  Expr lane_, first_row_;
  Buffer rows_;
};

}  // namespace

Stmt meaning_of(const Multiply& product, const Launch& launch) {
  if (launch.block[0] != launch.threads() || launch.threads() % kWarpWidth != 0)
    throw InternalError("a product of tiles needs whole warps along x");
  return Meaning(product, cast(Type::I64, ref(launch.thread_vars[0]))).statements();
}

}  // namespace sparloom::sim
