#include "passes/strategy/cpu_measures.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/estimates.h"
#include "passes/analysis/loops.h"
#include "passes/strategy/cpu_mapping.h"

namespace sparloom::passes {

using namespace ir;

std::vector<For> loops_in(const Stmt& root, const std::function<bool(const For&)>& is_wanted) {
  std::vector<For> loops;
  if (!root) return loops;
  visit_stmts(root, [&](const Stmt& stmt) {
    if (stmt.as<For>() != nullptr && is_wanted(*stmt.as<For>())) loops.push_back(*stmt.as<For>());
  });
  return loops;
}

int64_t extent_of(const For& loop) { return static_cast<int64_t>(estimated_trips(loop.domain)); }

Stride stride_along(const Operand& operand, const Var& loop) { return operand.along({.var = loop}); }

bool has_stride(const Shape& shape, const Var& loop, Stride stride) {
  return std::ranges::any_of(shape.operands,
                             [&](const Operand& operand) { return stride_along(operand, loop) == stride; });
}

int64_t hardware_lanes(const Shape& shape, const Var& loop, const CpuMachine& machine) {
  int bytes = size_in_bytes(Type::F32);
  for (const Operand& operand : shape.operands) {
    if (stride_along(operand, loop) != Stride::None && is_float(operand.buffer->type))
      bytes = std::max(bytes, operand.element_bytes());
  }
  return machine.vector_bytes / bytes;
}

int64_t lanes_without_masks(const For& loop, int64_t hardware, int64_t vectors) {
  const int64_t whole = constant_extent(loop).value_or(
      std::max(Ranges().divisor(trip_count(std::get<Range>(loop.domain))), hardware));
  return std::min({whole, vectors * hardware, kMostCpuLanes});
}

bool takes_few_whole_steps(int64_t extent, int64_t lanes) {
  return extent % lanes == 0 && extent <= kVectorsInAStep * lanes;
}

// About as many bytes are on their way whether the rows are narrow or wide.
int64_t prefetch_distance(const Operand& operand) {
  constexpr double kBytesAhead = 8192;
  constexpr int64_t kNearest = 16;  // iterations, which cover the wait for memory
  constexpr int64_t kFarthest = 64;
  double row_bytes = operand.element_bytes();
  for (size_t axis = 0; axis < operand.gathered.size(); ++axis) {
    if (!operand.gathered[axis]) row_bytes *= operand.extent(axis);
  }
  return power_of_two(kBytesAhead / row_bytes, kNearest, kFarthest);
}

}  // namespace sparloom::passes
