#pragma once

#include <array>

#include "ir/build.h"
#include "ir/program.h"
#include "sparloom/kernel.h"

namespace sparloom::driver {

// What callers must know of a program, worked out once. The vectors follow its parameters or its sizes.
struct Signature {
  explicit Signature(ir::Program checked);

  // -1 if there is none.
  int find_parameter(std::string_view name) const;
  int find_size(std::string_view name) const;
  // Throws an Argument error that suggests a name.
  int require_parameter(std::string_view name) const;
  [[noreturn]] void unknown_name(std::string_view name) const;
  // Throws an Argument error for a scalar.
  void require_shape(int parameter) const;
  // An Argument error at the parameter's declaration. `fault` is the rest of a sentence about it.
  [[noreturn]] void refuse(int parameter, const std::string& fault) const;

  int count() const { return static_cast<int>(parameters.size()); }
  bool is_matrix(int parameter) const {
    return parameters[parameter].kind == Parameter::Kind::sparse ||
           parameters[parameter].kind == Parameter::Kind::pattern;
  }
  bool has_values(int parameter) const {
    return parameters[parameter].kind != Parameter::Kind::scalar &&
           parameters[parameter].kind != Parameter::Kind::pattern;
  }
  // A sparse output, whose pattern the kernel decides.
  bool is_new(int parameter) const { return ir::has_new_pattern(program.parameters[parameter].tensor); }
  bool shape_uses(int parameter, int size) const;
  bool is_written(int parameter) const { return parameters[parameter].role != Parameter::Role::input; }

  ir::Program program;
  std::vector<Parameter> parameters;
  std::vector<int> pattern_of;  // for a `like` tensor; else -1
  std::vector<bool> is_extent;  // read by some tensor's shape, or part of a pattern, so a plan fixes it
  std::vector<std::array<bool, 2>> walked_axes;
  std::vector<bool> is_sparse_dimension;  // for each size
};

}  // namespace sparloom::driver
