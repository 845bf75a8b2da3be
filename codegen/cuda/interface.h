// What a caller gives one variant of a program, and what the variant's code takes for granted.
#pragma once

#include "ir/evaluate.h"
#include "ir/facts.h"
#include "ir/module.h"
#include "ir/program.h"

namespace sparloom::codegen::cuda {

struct Interface {
  struct Array {
    ir::Buffer buffer;
    ir::Role role = ir::Role::Input;
    int alignment = 0;             // in bytes: what the launches rely on
    bool is_small = false;         // they reach its elements by 32-bit offsets
    std::vector<ir::Var> strides;  // those that are not constants
  };

  // The sizes, then the numbers of entries. Each has its range and its multiple. One that the module has as
  // a constant has a range of one value.
  std::vector<ir::Var> counts;
  // In the order of the program's parameters. A variable is a scalar.
  std::vector<std::variant<Array, ir::Var>> arguments;
  // The extents that parameters are declared with, where the host can tell them.
  std::vector<ir::Expr> extents;

  std::vector<Array> arrays() const;
};

Interface interface_of(const ir::Program& program, const ir::Facts& facts, const ir::Module& module);

// "from 1 to 4096 and a multiple of 4"
std::string range_text(const ir::Var& count);

// Comments that say what the code assumes, and how large each workspace is. `known` may hold a call's sizes.
std::string assumptions(const Interface& interface, const ir::Module& module, const ir::Environment& known);

}  // namespace sparloom::codegen::cuda
