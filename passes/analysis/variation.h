#pragma once

#include <map>
#include <set>

#include "ir/nodes.h"

namespace sparloom::passes {

// What differs between the iterations of a loop.
class Variation {
 public:
  explicit Variation(const ir::For& outer);

  bool varies(const ir::Buffer& buffer) const { return buffers_.contains(buffer); }
  bool varies(const ir::Expr& root) const;

 private:
  // `control` is the innermost statement that only some iterations enter.
  void scan(const ir::Stmt& stmt, const ir::StmtNode* control);

  std::set<ir::Var> vars_;
  std::set<ir::Buffer> buffers_;
  std::map<ir::Buffer, const ir::StmtNode*> control_of_;
};

}  // namespace sparloom::passes
