#pragma once

#include "passes/barriers/values.h"

namespace sparloom::passes::barriers {

// The values that one of some offsets plus a sum of bounded multiples can take, modulo 2^64.
class Differences {
 public:
  void add(Wide coefficient, const ir::Interval& range);
  void add_one_of(const std::vector<Wide>& offsets);

  // A few ordered intervals that hold every such value in `window`. They are exact unless that takes too
  // many.
  std::vector<ir::Interval> within(const ir::Interval& window) const;

 private:
  // 0, step, ... count * step.
  struct Progression {
    Wide step = 0;
    Wide count = 0;
  };

  static std::vector<Progression> merged(std::vector<Progression> terms);
  std::optional<std::vector<ir::Interval>> enumerate(const std::vector<Progression>& terms,
                                                     const ir::Interval& window) const;
  std::vector<ir::Interval> residues_within(const ir::Interval& window) const;

  std::vector<Progression> terms_;
  std::vector<Wide> offsets_ = {0};
  Wide reach_ = 0;  // no sum is further from zero
  bool wraps_ = false;
};

}  // namespace sparloom::passes::barriers
