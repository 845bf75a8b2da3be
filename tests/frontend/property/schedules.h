#pragma once

#include "ir/schedule.h"
#include "tests/frontend/property/kernels.h"

namespace sparloom::property_testing {

struct RandomSchedule {
  std::string text;  // a whole `schedule` block, or nothing if no rewrite was legal
  int tried = 0;
  std::vector<std::string> legal;  // the names of the rewrites that were kept
};

std::string schedule_block(const ir::Schedule& rewrites, bool for_cpu);

// Tries random rewrites one after another, and keeps those with which `compiles` still holds. They follow
// `start`, which is empty or opens with its one `nest` line.
RandomSchedule make_schedule(const Case& of, const ir::Schedule& start, bool for_cpu, Dice& dice,
                             const std::function<bool(const std::string& schedule)>& compiles);

}  // namespace sparloom::property_testing
