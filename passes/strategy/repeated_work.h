// Finds the reductions that a launch computes again and again with the same result.
#pragma once

#include <span>

#include "passes/schedule/draft.h"

namespace sparloom::passes {

class TripCounts;

// A loop on the host around a nest.
struct HostLoop {
  ir::Var var;
  double trips = 1;
  std::set<ir::Buffer> writes;  // of all the nests in it
};

// A warning, if that multiplies the work of the nest. `trips` are those from before its schedule.
std::optional<ir::Note> repeated_work_in(const Draft& blank, const Draft& scheduled, const TripCounts& trips,
                                         std::span<const HostLoop> around);

}  // namespace sparloom::passes
