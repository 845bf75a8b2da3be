// The statements at the top of a kernel, made fit to be taken apart into several programs.
#pragma once

#include <set>

#include "ir/program.h"

namespace sparloom::passes::coiteration {

// The names by which the programs of an expansion share their arguments.
class Names {
 public:
  explicit Names(const ir::Program& program);

  std::string unused(const std::string& hint);

 private:
  std::set<std::string> taken_;
};

// Each temporary has a name of its own. With `shares_values`, so that a stage can read them, the lets and
// locals are temporaries too.
std::vector<ir::Stmt> top_level_statements(const ir::Program& program, Names& names, bool shares_values);

}  // namespace sparloom::passes::coiteration
