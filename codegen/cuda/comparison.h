#pragma once

#include <functional>
#include <map>

#include "ir/nodes.h"

namespace sparloom::codegen::cuda {

// Tells whether two pieces of straight code do the same, whatever their own variables and locals are called,
// so that the source may hold one of them for both. Unrolled loops count as straight.
class Comparison {
 public:
  // Where a loop of theirs has another extent than ours: the body that it stands for, or null if they differ.
  std::function<ir::Stmt(const ir::Stmt& ours, const ir::For& theirs)> match_extents;

  void rename(const ir::Var& ours, const ir::Var& theirs);
  bool same(const ir::Stmt& ours, const ir::Stmt& theirs);

  // Our locals whose twins are cleared.
  const std::vector<ir::Buffer>& cleared() const { return cleared_; }

 private:
  bool same(const ir::Expr& ours, const ir::Expr& theirs) const;
  bool same_access(const ir::Buffer& ours, const std::vector<ir::Expr>& our_indices, const ir::Buffer& theirs,
                   const std::vector<ir::Expr>& their_indices) const;
  bool same_loop(const ir::Stmt& ours, const ir::For& theirs);
  bool same_local(const ir::Allocate& ours, const ir::Allocate& theirs);

  std::map<ir::Var, ir::Expr> vars_;
  std::map<ir::Buffer, ir::Buffer> locals_;
  std::vector<ir::Buffer> cleared_;
};

// The number of turns of an unrolled loop that counts an `int` from 0.
std::optional<int64_t> unrolled_count(const ir::For& loop);

}  // namespace sparloom::codegen::cuda
