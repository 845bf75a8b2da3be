// Stores the parts of a statement that are cheaper to compute once, before it:
//
//   C[a, b] = P[i, a] * A[i, j] * P[j, b]      temp AP: csr[N, M]
//                                              AP[i, b] = A[i, j] * P[j, b]
//                                              C[a, b] = P[i, a] * AP[i, b]
#pragma once

#include <functional>

#include "ir/nodes.h"

namespace sparloom::passes::coiteration {

// Rough counts, to choose an order by.
struct Estimates {
  std::function<double(const ir::Buffer& pattern)> entries;
  std::function<double(const ir::Expr& extent)> extent;
};

// For the statements at the top of a kernel. `new_name` makes a hint unique.
std::vector<ir::Stmt> with_products_stored(const std::vector<ir::Stmt>& statements,
                                           const Estimates& estimates,
                                           const std::function<std::string(const std::string&)>& new_name);

}  // namespace sparloom::passes::coiteration
