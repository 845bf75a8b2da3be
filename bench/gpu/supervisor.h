// A fault on the GPU ruins the process's CUDA context, so the tables are made in a child process, and another
// takes over after the row that ended it.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace bench {

// Shared by the supervisor and its children.
struct Progress {
  size_t table = 0;
  int rows_begun = 0;    // of this table
  bool resumed = false;  // a child has died in this table
  int failures = 0;
};

// Calls `work` in a child until one returns. `work` starts where `progress` says and keeps it up to date.
// This process must not have used CUDA. Returns the number of failures.
int supervise(const std::vector<std::string>& tables, const std::function<void(Progress&)>& work);

}  // namespace bench
