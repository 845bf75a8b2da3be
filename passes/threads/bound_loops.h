// What a nest's block and thread loops ask for, and whether a GPU can give it.
#pragma once

#include <array>
#include <bitset>
#include <map>

#include "ir/nodes.h"

namespace sparloom::passes {

// A set of hardware axes: block x, y and z, then thread x, y and z.
using Axes = std::bitset<6>;
constexpr Axes kBlockAxes = 0b000111;

constexpr size_t axis_of(ir::LoopKind kind) {
  return ir::bound_axis(kind) + (ir::is_thread_loop(kind) ? 3 : 0);
}

struct BoundLoop {
  ir::Stmt stmt;
  ir::Expr extent;  // in terms of the launch's arguments; null if only the device can tell
  ir::Interval extents;
  bool holds_all_output = false;  // nothing outside it writes to global memory

  const ir::For& loop() const { return *stmt.as<ir::For>(); }
};

struct BoundLoops {
  std::array<std::vector<BoundLoop>, 6> by_axis;
  std::array<int, 3> block = {1, 1, 1};
};

// Throws a UserError for a binding that has no meaning on a GPU.
BoundLoops find_bound_loops(const ir::Stmt& nest);

}  // namespace sparloom::passes
