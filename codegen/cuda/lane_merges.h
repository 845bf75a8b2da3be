#pragma once

#include <optional>
#include <span>

#include "ir/nodes.h"

namespace sparloom::codegen::cuda {

// Rounds of shuffles that differ only in their distance, which halves each time. They are written as a loop.
struct LaneMerge {
  size_t statements = 0;  // in all the rounds
  int first = 0, last = 0;
  ir::Var distance;
  ir::Stmt round;  // `distance` stands for that of each Shuffle in it
};

// The one that these statements start with, if they do.
std::optional<LaneMerge> lane_merge_at(std::span<const ir::Stmt> statements);

}  // namespace sparloom::codegen::cuda
