#pragma once

#include "passes/schedule/draft.h"

namespace sparloom::passes {

// Cuts the body of a short loop into parts, each inside a copy of the loop. What one part hands to another
// waits in a local array, with a cell for each iteration.
class Fission {
 public:
  // Refuses unless the loop runs from 0 to a small constant.
  Fission(const ir::Var& loop, Draft& draft);

  const ir::For& loop() const { return *whole_.as<ir::For>(); }
  // The body, without the tail guard of a split. Each copy repeats that.
  const ir::Stmt& body() const { return body_; }

  // Declares arrays for the lets and locals of `part` that `later` uses. Call it before copying either.
  ir::Stmt hand_over(const std::vector<ir::Stmt>& part, const ir::Stmt& later);
  // The copy's variable is `turn`.
  ir::Stmt copy_around(const std::vector<ir::Stmt>& part, const ir::Var& turn, ir::LoopKind kind) const;
  // Puts `parts` in the loop's place.
  void finish(const ir::Stmt& parts);

 private:
  ir::Buffer array_like(ir::BufferNode cell) const;
  ir::Stmt with_arrays(const ir::Stmt& root) const;

  Draft& draft_;
  ir::Stmt whole_;
  ir::Stmt position_;  // the let and the guard of a split, or null
  ir::Expr guard_;
  ir::Stmt body_;
  std::map<ir::Var, ir::Buffer> values_;
  std::map<ir::Buffer, ir::Buffer> locals_;
};

}  // namespace sparloom::passes
