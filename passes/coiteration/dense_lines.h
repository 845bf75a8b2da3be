// On a CPU, each thread may keep a line of a matrix in a dense array, where any coordinate is one step away.
#pragma once

#include "passes/coiteration/workbench.h"

namespace sparloom::passes::coiteration {

// Shares lines among a fixed number of threads.
class Workers {
 public:
  Workers(int count, Workbench& bench) : count_(count), bench_(bench) {}

  // An array for each thread, and one thread's cell in it.
  ir::Buffer add_array(const std::string& hint, ir::Type type, const ir::Expr& extent, bool zeroed,
                       const ir::Span& span);
  std::vector<ir::Expr> cell(const ir::Expr& coordinate) const;

  // Runs the body for each line. Lines must be independent, but for the arrays. Where the body searches its
  // own line of a matrix, it reads that from an array instead.
  ir::Stmt for_each_line(const ir::Var& line, const ir::Expr& lines, const ir::Stmt& body,
                         const ir::Span& span) &&;

 private:
  int count_;
  Workbench& bench_;
  ir::Var worker_ = ir::make_var("worker");
  std::vector<ir::Stmt> arrays_;
};

// The plain statement on workers, if its outermost loop or sum searches each line again and again.
ir::Stmt with_searched_lines_dense(const ir::Stmt& stmt, Workbench& bench);

}  // namespace sparloom::passes::coiteration
