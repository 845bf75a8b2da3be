// What a host must test before it computes sizes and grids in C++, and before it trusts its arguments.
#pragma once

#include "codegen/cuda/interface.h"

namespace sparloom::codegen::cuda {

struct Requirement {
  ir::Expr fails;
  std::string message;                     // with fields such as {value}
  std::map<std::string, ir::Expr> fields;  // integers, by name
  bool is_of_data = false;                 // else it is of a size
};

// Each may be evaluated once those before it have held.
using Requirements = std::vector<Requirement>;

// Whether a user's arithmetic may wrap, as in a loop's bounds, or must be exact, as in a shape.
enum class Wrapping : uint8_t { Allowed, Refused };

// That `expr` passes its Checks, divides by no zero, and does not overflow.
Requirements requirements_of(const ir::Expr& expr, Wrapping wrapping);
ir::Expr without_checks(const ir::Expr& expr);
// "file:line: message", with the file's own name alone.
std::string located_message(const ir::Expr& check);

// That the counts are in their ranges, and the shapes and the workspaces that follow from them are sound.
Requirements size_requirements(const Interface& interface, const ir::Module& module);
// That the strides are in their ranges, offsets fit, and no output overlaps itself.
Requirements layout_requirements(const Interface::Array& array);

// The offsets in bytes of an array's lowest byte, and of the one after its highest. Both are 0 if it is
// empty.
std::pair<ir::Expr, ir::Expr> bytes_of(const ir::Buffer& buffer);
bool may_be_empty(const ir::Buffer& buffer);

}  // namespace sparloom::codegen::cuda
