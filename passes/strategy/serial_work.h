// Finds the loops that run in order while most of the machine is idle.
#pragma once

#include "passes/schedule/draft.h"

namespace sparloom::passes {

class TripCounts;

// How long some launches take.
struct Pace {
  double steps = 0;  // iterations of their innermost loops
  double chain = 0;  // those that follow each other on one thread

  bool leaves_machine_idle(const ir::Options& options) const;
};

struct SerialWork {
  Pace pace;
  std::optional<ir::Note> warning;
  std::optional<ir::Note> remark;  // else, of a loop that its dependences keep in order
};

// For a nest before and after its schedule. `trips` are the former's.
SerialWork serial_work_in(const Draft& blank, const Draft& scheduled, const TripCounts& trips);

// The warning for a loop whose iterations may depend on each other. `loop` names it, as "the loop over 't'".
ir::Note dependence_warning(const ir::Span& span, const std::string& loop, const ir::Options& options);

}  // namespace sparloom::passes
