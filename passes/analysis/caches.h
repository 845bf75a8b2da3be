#pragma once

#include "ir/facts.h"

namespace sparloom::passes {

// Whether a CPU core that gathers from this many bytes should expect to wait for memory. The last cache is
// shared, and its size says little about what one core gets of it.
inline bool outgrows_caches(double bytes, const ir::CpuMachine& machine) {
  constexpr double kShareOfLastCache = 8;  // in sizes of L2
  return bytes > kShareOfLastCache * static_cast<double>(machine.l2_bytes);
}

}  // namespace sparloom::passes
