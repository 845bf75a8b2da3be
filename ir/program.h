#pragma once

#include <optional>

#include "ir/nodes.h"
#include "ir/schedule.h"

namespace sparloom::ir {

enum class Role : uint8_t { Input, Output, InOut };

// A tensor, or a scalar passed by value: exactly one of the two is set.
struct Parameter {
  std::string name;
  Role role = Role::Input;
  Buffer tensor;
  Var scalar;
  Span span;
  bool is_structure = false;  // a dense array that is part of a pattern, so a plan fixes it
};

// A checked kernel. Its body means what it would if run from top to bottom with outputs starting as
// zeros: `let` functions are inlined, and a statement that reads what it overwrites reads a copy,
// which is a global Allocate at the top level. Index notation is a nest of Free loops around one Store.
// Indices, divisors and shift counts carry no Check yet, but for those of `wrap` and `clamp`.
// It may use sparse tensors in ways that passes/coiteration/expansion.h must first expand into plain walks.
struct Program {
  std::string name;
  std::vector<Parameter> parameters;
  std::vector<Var> sizes;
  Stmt body;
  std::optional<Schedule> cuda_schedule;
  std::optional<Schedule> cpu_schedule;
  Span span;
  std::vector<Note> warnings;  // of what is legal, but likely a slip
};

}  // namespace sparloom::ir
