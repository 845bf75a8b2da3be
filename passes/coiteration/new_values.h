// The values of a matrix whose pattern has been found. It starts as zeros.
#pragma once

#include "passes/coiteration/statements.h"

namespace sparloom::passes::coiteration {

// What the values need of the call around them.
class Workbench {
 public:
  // How many threads may each have an array as long as this line, or 0 if it is too long.
  virtual int dense_lines(const ir::Expr& extent) = 0;
  // A tensor like the pattern that holds each entry's position, and the number of entries.
  virtual std::pair<ir::Buffer, ir::Expr> positions_of(const ir::Buffer& pattern) = 0;
  // Has the statement fill the table once the pattern is known.
  virtual void add_table(const ir::Buffer& table, const ir::Buffer& pattern, const ir::Stmt& fill) = 0;
  virtual std::string new_name(const std::string& hint) = 0;

 protected:
  ~Workbench() = default;
};

// For the statements that decided the patterns of these matrices.
ir::Stmt values_of_new_patterns(const std::set<ir::Buffer>& matrices, const std::vector<ir::Stmt>& statements,
                                Joiner& joiner, Workbench& bench);

// For plain loops that update the tensor at places of its pattern, which need not be entries of their walks.
ir::Stmt at_sought_places(const ir::Stmt& root, const ir::Buffer& tensor, bool is_first, Workbench& bench);

}  // namespace sparloom::passes::coiteration
