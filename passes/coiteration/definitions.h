// A new pattern never changes. A statement that would change it defines another matrix, which takes over the
// name:
//
//   C[i, j] = A[i, j]             C_2[i, j] = A[i, j]
//   y[i] = C[i, j]                y[i] = C_2[i, j]
//   C[i, j] += B[i, j]            C[i, j] = C_2[i, j]; C[i, j] += B[i, j]
#pragma once

#include <set>

#include "passes/coiteration/top_level.h"

namespace sparloom::passes::coiteration {

// Statements that run in order. They are all that decides the patterns of `matrices`, and read none of them.
// Those that are over a matrix's places assign or add.
struct Group {
  std::set<ir::Buffer> matrices;
  std::vector<ir::Stmt> statements;
};

// Each of the matrices is csr or csc, and is marked as sorted, not as new. An output's last one has its name.
std::vector<Group> group_by_definitions(const std::vector<ir::Stmt>& statements, const ir::Program& program,
                                        Names& names);

}  // namespace sparloom::passes::coiteration
