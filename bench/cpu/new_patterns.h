// Sparse with sparse, in f64. Every result is allocated inside the timing, but for a plan's.
#pragma once

#include "bench/cpu/workloads.h"

namespace bench {

// A A, or A A^T where A is not square.
int product(const Setting& setting);
int sum_with_transpose(const Setting& setting);
int triangles(const Setting& setting);
// A A of stencils with ten times the entries each.
int product_growth(const Setting& setting);

}  // namespace bench
