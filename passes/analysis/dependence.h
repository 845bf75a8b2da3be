#pragma once

#include <map>
#include <set>

#include "ir/nodes.h"

namespace sparloom::passes {

// How the values in a tree follow from its loops' variables.
class Dependence {
 public:
  explicit Dependence(const ir::Stmt& root);

  // The loop variables that `expr` depends on: directly, through lets and locals, or through a loop's begin.
  std::set<ir::Var> loops_of(const ir::Expr& expr) const;
  // With the lets that are plain arithmetic inlined, and checks left out.
  ir::Expr inlined(const ir::Expr& expr) const;

 private:
  void scan(const ir::Stmt& stmt, const std::set<ir::Var>& control);

  std::map<ir::Var, std::set<ir::Var>> vars_;
  std::map<ir::Buffer, std::set<ir::Var>> locals_;
  std::map<ir::Var, ir::Expr> values_;
};

}  // namespace sparloom::passes
