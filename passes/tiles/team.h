// How a block's threads share a tile, and the steps in which they work through its folds.
#pragma once

#include <functional>

#include "passes/tiles/work.h"

namespace sparloom::passes::tiles {

// A group is a warp, or a warpgroup of four. Each holds the sums of one part of the tile.
struct Tiling {
  Unit unit = Unit::Mma;
  int64_t rows = 16, columns = 16, depth = 16;
  int64_t row_groups = 1, column_groups = 1;
  int64_t stages = 2;      // of each operand in shared memory
  int64_t ahead = 1;       // a step's operands are fetched this many steps before it
  int64_t copy_warps = 0;  // if not 0, so many more warps do all the staging
  bool packs_left = false;

  int width() const;
  int64_t multipliers() const { return width() * row_groups * column_groups; }
  int64_t threads() const { return multipliers() + copy_warps * ir::kWarpWidth; }
  int64_t copiers() const { return copy_warps > 0 ? copy_warps * ir::kWarpWidth : multipliers(); }
  int64_t group_rows() const { return rows / row_groups; }
  int64_t group_columns() const { return columns / column_groups; }
  // Of 16 rows, that each warp holds.
  int64_t strips() const { return group_rows() * 2 / width(); }

  bool operator==(const Tiling&) const = default;
};

// An operand in shared memory. The buffer's axes are the stage, the panel, the line and the place in it.
struct SharedTile {
  ir::Buffer buffer;
  bool transposed = false;

  // `row` is along the operand's own axis, which on the right is that of the columns.
  std::vector<ir::Expr> cell(const ir::Expr& stage, const ir::Expr& row, const ir::Expr& depth) const;
};
// Its lines are as long as divides `run`, the most elements that one group reads along them.
ir::Buffer make_swizzled(std::string name, ir::Type type, std::vector<ir::Expr> outer_shape, int64_t run);
int64_t line_length(ir::Type type, int64_t run);

class Team {
 public:
  explicit Team(const Tiling& tiling);

  const Tiling& tiling() const { return tiling_; }
  ir::Expr thread() const;
  ir::Expr multiplies() const;
  ir::Expr copies() const;
  ir::Expr copier() const;  // the thread's number among those that do
  ir::Expr lane() const;
  ir::Expr warp() const;
  // The statement, run by every thread.
  ir::Stmt bind(const ir::Stmt& body) const;

  // Places in the tile: the first row and column of this thread's group, and the first row of a warp's strip.
  ir::Expr first_row() const;
  ir::Expr first_column() const;
  ir::Expr row_of_strip(const ir::Expr& strip) const;

  // A thread's share of the sums of its group's rows and so many columns.
  ir::Buffer make_sums(std::string name, ir::Type type, int64_t columns) const;

  // sums += left * right, over a range of the depth. A local left holds, for each 16 of it, strip after
  // strip.
  struct Factors {
    ir::Buffer sums;
    SharedTile left, right;
    ir::Expr left_stage, right_stage;
    ir::Expr first_column;
  };
  ir::Stmt multiply(const std::vector<Factors>& products, int64_t first, int64_t end) const;

 private:
  ir::Stmt on_tensor_cores(const Factors& factors, const ir::Expr& depth) const;
  ir::Stmt by_threads(const Factors& factors, const ir::Expr& depth, int64_t count) const;

  Tiling tiling_;
  ir::Var thread_, first_row_, first_column_;
};

// The folds of a tile as one loop. Each step takes `depth` iterations of the innermost.
class Steps {
 public:
  Steps(const std::vector<Fold>& folds, int64_t depth);

  ir::Stmt define_count() const;
  ir::Expr count() const;
  // Those that change from step to step.
  const std::set<ir::Var>& vars() const { return vars_; }
  // A copy of the statement, with those defined for a step.
  ir::Stmt at(const ir::Expr& step, const ir::Stmt& body) const;

  // The innermost fold's variable at `position` of a step, and the guard that ends the last step.
  std::map<ir::Var, ir::Expr> innermost_at(const ir::Var& position) const;
  Guard tail_at(const ir::Var& position) const;
  // The operand with that variable in terms of the position, and under that guard.
  Operand by_position(Operand operand, const ir::Var& position) const;

 private:
  std::vector<Fold> folds_;
  int64_t depth_;
  ir::Stmt bounds_;
  std::vector<ir::Expr> trips_;
  ir::Var slab_, count_;
  std::set<ir::Var> vars_;
};

ir::Stmt unrolled(const std::string& name, int64_t count,
                  const std::function<ir::Stmt(const ir::Expr&)>& body,
                  ir::LoopKind kind = ir::LoopKind::Unroll);
Operand substitute(Operand operand, const std::map<ir::Var, ir::Expr>& values);

}  // namespace sparloom::passes::tiles
