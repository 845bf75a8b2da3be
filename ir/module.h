// A variant of a program, at any stage from specialised to finished. It holds all that later stages need.
#pragma once

#include <ranges>

#include "ir/inspection.h"
#include "ir/launch.h"
#include "ir/schedule.h"

namespace sparloom::ir {

// A buffer that is one of an argument's arrays. In COO, Offsets is the row array and Indices the column
// array. A module compiled for a plan binds only Values: its patterns come from inspections.
struct ArrayBinding {
  enum class Part : uint8_t { Values, Offsets, Indices };

  Buffer buffer;
  int parameter = 0;
  Part part = Part::Values;
};

// A variable whose value the call supplies.
struct ScalarBinding {
  enum class Source : uint8_t {
    Size,     // Program::sizes[index]
    Scalar,   // the parameter `index`
    Stride,   // of `axis` in the values of the parameter `index`
    Entries,  // the length of the arrays of the sparse or ragged parameter `index`
  };

  Var var;
  Source source = Source::Size;
  int index = 0;
  int axis = 0;
};

// Memory of the module's own. The host evaluates the buffer's shape.
struct Workspace {
  Buffer buffer;
  bool zeroed = false;  // when allocated; a run that does not fault leaves it zero
};

// The statements that scheduling will make one launch.
struct Nest {
  enum class Origin : uint8_t {
    User,
    Pass,
    Fallback,  // runs in place of the one before it, for data that fails a check; it may be slow
    Rewrite,   // no schedule can name it
  };

  std::string name;
  Span span;
  std::vector<std::string> heading;  // the user's statements, for a comment
  Origin origin = Origin::User;
  // Its loops may be exchanged even if Serial, as in index notation, and its counters deal in any order.
  bool any_order = false;
  Stmt body;
};

// A loop on the host around the steps up to its EndRepeat. The bounds use sizes, scalar parameters and the
// variables of the repeats around it.
struct Repeat {
  Var var;
  Expr begin, end, step;
  Buffer flag;  // if set, a Bool workspace of rank 0: the host reads it before each turn, and stops on false
};
struct EndRepeat {};

using Step = std::variant<Inspection, Workspace, Nest, Launch, Repeat, EndRepeat>;

// The steps of one kind, in order.
template <class Kind, class Steps>
auto steps_of(Steps& steps) {
  return steps | std::views::filter([](const Step& step) { return std::holds_alternative<Kind>(step); }) |
         std::views::transform([](auto& step) -> auto& { return std::get<Kind>(step); });
}

// How one loop nest was scheduled, for `explain` and the tuner.
struct NestSchedule {
  std::string nest;
  Schedule rewrites;
  std::string reason;
};

// Each argument of a launch is bound here, or is a workspace, or is made by an inspection. Bound and
// inspected variables may be I32 where their range allows.
struct Module {
  std::string name;
  bool planned = false;  // only then may it have inspections
  std::vector<ArrayBinding> arrays;
  std::vector<ScalarBinding> scalars;
  std::vector<Buffer> zeros;  // dense arrays that start as zeros, until steps see to that
  Schedule asked;             // the kernel's own schedule, until it is applied
  // Carried out when a plan is made. Its launches run again when a constant gets new values.
  std::vector<Step> setup;
  std::vector<Step> run;  // nests or launches, and repeats
  std::vector<NestSchedule> schedules;
  std::vector<Note> warnings;  // of a suspect result, or a serious loss of speed

  // Those of the setup, then those of a run.
  std::vector<Launch> launches() const;
};

}  // namespace sparloom::ir
