// Reverse-mode differentiation, from program to program.
#pragma once

#include "passes/gradient/formulas.h"

namespace sparloom::passes::gradient {

// A kernel as formulas that run in order. The tensors that are no parameters are temporaries.
struct Derived {
  std::string name;
  std::vector<ir::Parameter> parameters;
  std::vector<std::string> models;  // for each, the original's parameter whose type it has, or nothing
  std::vector<ir::Var> sizes;
  std::vector<Formula> formulas;
  Names names;
  std::vector<std::pair<ir::Expr, std::string>> named_values;
};

struct Request {
  std::vector<std::string> with_respect_to;
  Names names;
  bool is_generic = false;  // the result will run with other types than the program has
};

struct Gradient {
  // Takes the inputs, then d_Y for each float result Y, and gives d_X for each X that was asked for.
  Derived whole;
  // The same in two parts, for training. `forward` gives the outputs, the new value of each inout, and what
  // is worth keeping. `backward` takes the inputs, those of forward's outputs that it needs, and each d_Y.
  Derived forward, backward;
};

// Throws ir::UserError if a name is no float input, or at a statement that cannot be differentiated.
Gradient differentiate(const ir::Program& program, const Request& request);

}  // namespace sparloom::passes::gradient
