// Shared by the rewrites under which a plan stores a matrix's entries in another order.
#pragma once

#include "passes/analysis/loop_tree.h"
#include "passes/schedule/rewrites.h"

namespace sparloom::passes {

// A reduction over each line of a planned matrix.
struct LineReduction {
  ir::For fold;
  ir::Span span;
  ir::Level level;
  Layer lines;
  std::vector<Layer> between;  // the lines and the reduction
  ir::Stmt before, after;      // beside the reduction; `before` may be repeated
};
LineReduction line_reduction_of(const Draft& draft, const ir::Var& reduction);

// The arrays that a reduction reads by position, each with a copy for the new order.
class RegroupedArrays {
 public:
  RegroupedArrays(Draft& draft, const LineReduction& reduction, std::string_view suffix);

  // The reduction's body, for the entry that the copies hold at `place`.
  ir::Stmt body_at(const ir::Expr& place) const;
  ir::Stmt copy_entry(const ir::Expr& position, const ir::Expr& place) const;

 private:
  ir::Var position_;
  ir::Stmt body_;
  std::map<ir::Buffer, ir::Buffer> copies_;
};

// Arrays in which a reduction's states wait between two of its parts.
struct WaitingStates {
  ir::Stmt declare;
  std::map<ir::Buffer, ir::Buffer> arrays;  // by the state's cell

  WaitingStates(const ir::For& fold, const std::vector<ir::Expr>& shape);
  ir::Stmt suspend(const std::vector<ir::Expr>& indices) const;
  ir::Stmt resume(const std::vector<ir::Expr>& indices) const;
};

}  // namespace sparloom::passes
