// The statements that fill a staged tile.
#pragma once

#include <functional>
#include <map>

#include "ir/nodes.h"

namespace sparloom::passes {

struct Tile {
  static constexpr int64_t kLongestAxis = 1 << 24;

  struct Dimension {
    ir::Var counter;  // runs over it in the copy; null if each thread keeps to its own value
    int64_t size;
    ir::Expr reader;  // the coordinate at the load
    bool is_lane;     // neighbouring threads or vector lanes differ along it
  };

  std::vector<Dimension> dimensions;
  size_t row_dimensions = 0;  // these make the buffer's first index, and the rest its second
  ir::Expr source;            // a load, in terms of the counters
  ir::Buffer buffer;

  std::vector<ir::Expr> cell(const std::vector<ir::Expr>& coordinates) const;
  // The elements between neighbouring cells of a dimension, with unknown strides taken to be large.
  int64_t step_in_source(const Dimension& dimension) const;
  bool holds_same_as(const Tile& other) const;

  // Moves the loads in the source's indices that change with no counter, nor with `around`, into lets.
  ir::Stmt name_fixed_loads(const ir::Var& around);
};

// For one CPU thread. Here and below, a cell that lies outside the tensor gets some harmless value.
ir::Stmt copy_in_loops(const Tile& tile, bool vectorise);

// For each axis of a GPU's block that helps, the thread's number and the count.
using Copiers = std::map<ir::LoopKind, std::pair<ir::Expr, int64_t>>;

// A copy in which neighbouring threads take neighbouring elements of the source. It goes in rounds: a thread
// fetches several elements into registers, so that the loads are in flight together, then puts them in the
// tile.
class SharedCopy {
 public:
  SharedCopy(const Tile& tile, const Copiers& copiers);

  ir::Stmt whole() const;

  // The steps, to be placed apart if there is one round.
  bool is_one_round() const { return rounds_.empty(); }
  ir::Stmt declaration() const;
  ir::Stmt fetch() const;
  ir::Stmt put() const;

 private:
  ir::Stmt for_each_element(ir::Stmt body) const;

  const Tile& tile_;
  ir::Var thread_;
  ir::Expr thread_number_;
  int64_t busy_threads_ = 1;
  std::vector<ir::For> rounds_, batches_;
  std::vector<std::pair<ir::Stmt, ir::Expr>> counters_;  // each one's definition and bound
  ir::For items_;                                        // of one wide access
  std::map<ir::Var, ir::Expr> by_item_;
  ir::Buffer registers_;
  std::vector<ir::Expr> register_;
};

}  // namespace sparloom::passes
