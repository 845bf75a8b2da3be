// The size of a job, from the checked program alone. It uses none of the passes that it is to judge.
#pragma once

#include "tests/frontend/census/point.h"

namespace sparloom::census {

// The terms of one reduction, over all the points of the loops around it.
struct Terms {
  int line = 0;
  double as_written = 0;
  double distinct = 0;  // if it is computed once for each value of the variables that it uses
};

struct JobSize {
  double bytes = 0;  // of the parameters
  // The most elements of a parameter, executions of a store, or distinct terms of a reduction.
  double steps = 0;
  std::vector<Terms> reductions;  // and updates in loops
};

JobSize size_of_job(const Call& call, Data data);

}  // namespace sparloom::census
