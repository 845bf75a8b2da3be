// How a schedule has shared out the reductions of a nest.
#pragma once

#include <map>
#include <set>

#include "passes/schedule/draft.h"

namespace sparloom::passes {

// A reduction is known by its accumulators, which outlast the rewrites of its loop.
class ReductionSharing {
 public:
  explicit ReductionSharing(const Draft& scheduled);

  // These take a loop of the nest as it was before the schedule.
  bool is_cut(const ir::For& fold) const;
  // The threads that each take a part of its terms, for one point.
  double lanes(const ir::For& fold) const;
  // The threads that compute it together because they would each have computed the same.
  double team(const ir::For& fold) const;

 private:
  std::set<ir::Buffer> cut_;
  std::map<ir::Buffer, double> lanes_, teams_;
};

}  // namespace sparloom::passes
