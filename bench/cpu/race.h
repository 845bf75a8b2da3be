#pragma once

#include "bench/cpu/peers.h"

namespace bench {

// The milliseconds of each call: the median within its best turn. They take turns, so that a change in the
// machine's load or clock affects them alike. A turn lasts at least `turn_seconds`, and starts when the last
// one's threads are asleep.
std::vector<double> race(const std::vector<Call>& calls, int rounds, double turn_seconds);

}  // namespace bench
