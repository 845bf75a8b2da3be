// One step of a product whose left operand comes from scores, which stay in registers. Under a maximum it is
// a running softmax: each step scales what the earlier ones have summed down to the new peak.
#pragma once

#include "passes/tiles/epilogue.h"

namespace sparloom::passes::tiles {

class Chain {
 public:
  // `key` counts the keys of a step.
  Chain(const Work& work, const Team& team, const Steps& steps, ir::Var key, Results& results);

  ir::Stmt start() const;
  // Turns the scores of a step, one array for each of the work's, into its lefts.
  ir::Stmt weigh(const std::vector<ir::Buffer>& scores, const std::vector<ir::Buffer>& lefts) const;
  ir::Stmt finish() const;

 private:
  struct Cell;
  ir::Stmt each_cell(const std::vector<ir::Buffer>& scores,
                     const std::function<ir::Stmt(const Cell&)>& body) const;
  bool is_safe_in_any_row(const ir::Expr& root) const;
  ir::Expr masks_for(const ir::Expr& value) const;
  ir::Expr masked(const ir::Expr& value, double otherwise) const;
  ir::Expr masks_nothing(const ir::Expr& value) const;
  ir::Stmt find_scores(const std::vector<ir::Buffer>& scores, const ir::Buffer& final_scores) const;
  ir::Stmt raise_peak(const ir::Buffer& final_scores, const ir::Buffer& base) const;
  ir::Expr weight_of(const ir::Expr& gap) const;

  const Work& work_;
  const Team& team_;
  const Steps& steps_;
  ir::Var key_;
  Results& results_;
  std::vector<Guard> masks_;
  int64_t own_rows_;
  ir::Buffer lacks_peak_;
};

}  // namespace sparloom::passes::tiles
