#pragma once

#include "bench/cpu/peers.h"

namespace bench {

struct Setting {
  const std::vector<Matrix>& matrices;
  const std::vector<int64_t>& widths;
  const std::vector<double>& sparsities;
  int threads = 1;
  int rounds = 3;
  bool tune = false;
  std::vector<Library> libraries;
};

// Prints one table, and gives how many of its rows failed.
using Workload = std::function<int(const Setting&)>;

// In the order in which they run.
const std::vector<std::pair<std::string, Workload>>& workloads();

}  // namespace bench
