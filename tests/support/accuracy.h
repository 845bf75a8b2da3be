// The error bounds that docs/language.md gives, and the arguments that they are tested on.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "sparloom/types.h"

namespace sparloom::test {

// Gives `formula`, which is in a[i] and b[i], at each i. The arguments are exact in the type under test.
using Evaluator = std::function<std::vector<double>(const std::string& formula, const std::vector<double>& a,
                                                    const std::vector<double>& b)>;

enum class Bounds : uint8_t { Cpu, Cuda };

// Compares each function of f32 or f64 with long double, and records its worst error as a property of the
// test. SPARLOOM_ACCURACY_DRAWS gives the number of random arguments of each kind.
void expect_accurate_functions(Type type, Bounds bounds, const Evaluator& evaluate);

}  // namespace sparloom::test
