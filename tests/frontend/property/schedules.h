#pragma once

#include "tests/frontend/property/kernels.h"

namespace sparloom::property_testing {

struct RandomSchedule {
  std::string text;  // a whole `schedule` block, or nothing if no rewrite was legal
  int tried = 0;
  int legal = 0;
};

// Tries random rewrites one after another, and keeps those with which `compiles` still holds.
RandomSchedule make_schedule(const Case& of, bool for_cpu, Dice& dice,
                             const std::function<bool(const std::string& schedule)>& compiles);

}  // namespace sparloom::property_testing
