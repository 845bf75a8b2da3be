// The parts of a kernel's expressions that are written once, as `let` functions.
#pragma once

#include <unordered_map>

#include "passes/gradient/gradient.h"

namespace sparloom::derive {

struct Part {
  ir::Expr value;
  std::vector<ir::Var> parameters;
  std::string name;  // a hint
  int uses = 0;
  bool is_whole_value = false;  // of a formula, which names it already
};

// A part, with the variables that one place has for its parameters.
struct Use {
  const Part* part = nullptr;
  std::vector<ir::Var> arguments;
};

// Those that are repeated, or that the user has named. Places that differ only in their loops' variables
// share one.
class Parts {
 public:
  explicit Parts(const passes::gradient::Derived& kernel);

  std::optional<Use> use_at(const ir::Expr& expr);

 private:
  struct Measure {
    size_t hash = 0;  // ignores which variables it uses
    int operations = 0;
  };

  const Measure& measure(const ir::Expr& expr);
  std::vector<ir::Var> loop_variables_in(const ir::Expr& expr) const;
  // Null if the expression could not be a part.
  Part* part_for(const ir::Expr& expr);
  void count(const ir::Expr& expr);

  const passes::gradient::Derived& kernel_;
  std::set<ir::Var> globals_;
  std::unordered_map<const ir::ExprNode*, Measure> measures_;
  std::unordered_multimap<size_t, Part> parts_;
};

}  // namespace sparloom::derive
