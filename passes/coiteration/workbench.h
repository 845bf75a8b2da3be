// What statements may ask of the call around them, beside other forms of their operands.
#pragma once

#include "ir/build.h"
#include "passes/coiteration/sources.h"

namespace sparloom::passes::coiteration {

class Workbench : public Sources {
 public:
  // How many threads may each have an array as long as this line. On a GPU, or if it is too long, 0.
  virtual int dense_lines(const ir::Expr& extent) = 0;
  // A tensor like the pattern that holds each entry's position, and the number of entries.
  virtual std::pair<ir::Buffer, ir::Expr> positions_of(const ir::Buffer& pattern) = 0;
  // Has the statement fill the table once the pattern is known.
  virtual void add_table(const ir::Buffer& table, const ir::Buffer& pattern, const ir::Stmt& fill) = 0;
  virtual std::string new_name(const std::string& hint) = 0;

 protected:
  ~Workbench() = default;
};

}  // namespace sparloom::passes::coiteration
