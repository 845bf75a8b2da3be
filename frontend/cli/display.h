#pragma once

#include <string>

#include "sparloom/array.h"

namespace sparloom::cli {

// "name: f32[2, 3] =" and the elements in brackets. A large array shows only the ends of each axis.
std::string display(const std::string& name, const DenseView& array);

// A line for each entry.
std::string display(const std::string& name, const SparseMatrix& matrix);

}  // namespace sparloom::cli
