#pragma once

#include <unordered_map>

#include "ir/nodes.h"

namespace sparloom::lang {

// Holds a kernel to the limits on size and depth. Inlining shares subtrees, so an expression can be
// exponentially larger than the memory it takes: each one passes through `admit` before anything walks it.
class Budget {
 public:
  // Refuses an expression that is too large or too deep. Takes time only for nodes not yet seen.
  void admit(const ir::Expr& expr, const ir::Span& span) { measure(expr, span); }
  // Counts one operation as it is written.
  void spend_one(const ir::Span& span) { spend(1, span); }
  // Counts all of an expression that has been inlined, or has become part of the kernel.
  void spend(const ir::Expr& expr, const ir::Span& span) { spend(measure(expr, span).nodes, span); }
  // Counts a statement. Its expressions are not needed again.
  void end_statement(const ir::Span& span);

  // How many times unrolling will copy what is counted.
  int64_t copies = 1;

 private:
  struct Size {
    int64_t nodes = 1;
    int depth = 1;
    ir::Expr owner;  // keeps the key's address from being used again
  };

  const Size& measure(const ir::Expr& expr, const ir::Span& span);
  void spend(int64_t nodes, const ir::Span& span);

  std::unordered_map<const ir::ExprNode*, Size> sizes_;
  int64_t spent_ = 0;
};

}  // namespace sparloom::lang
