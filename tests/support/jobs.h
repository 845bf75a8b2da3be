// Schedules kernels at sizes that no test could run, from a description of their arguments.
#pragma once

#include <map>
#include <set>
#include <string>

#include "ir/facts.h"
#include "ir/module.h"

namespace sparloom::test {

struct Job {
  std::map<std::string, int64_t> sizes;
  double density = 0.001;  // of each sparse matrix
  double skew = 1.5;       // its longest line over the mean
  bool planned = true;     // with the sparse matrices constant
  ir::Backend backend = ir::Backend::Cuda;
  std::set<std::string> constant;  // besides
  bool deterministic = false;
  int architecture = 90;
};

// The kernel after the stage `last`, for an H100 or a CPU with AVX2.
ir::Module compiled_for(const std::string& kernel, const Job& job, std::string_view last = "schedule");

// The automatic rewrites of every nest, one on each line.
std::string schedule_for(const std::string& kernel, const Job& job);
// The same with `_` for the name of each loop and tensor, so that two spellings can be compared.
std::string strategy_for(const std::string& kernel, const Job& job);

}  // namespace sparloom::test
