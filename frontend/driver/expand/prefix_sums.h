#pragma once

#include "frontend/driver/expand/patterns.h"

namespace sparloom::driver {

// On a GPU, in two launches where the language's own scan takes up to eight. For each n from 0 to `count`,
// sums[n] becomes the sum of the terms before n. `total` is one i64, and gets the last of them.
void prefix_sums(const PatternJob& job, const DenseView& terms, int64_t count, const DenseView& sums,
                 const DenseView& total);

}  // namespace sparloom::driver
