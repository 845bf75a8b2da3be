// The strategy for products whose tiles go through a pipeline in shared memory, most often to tensor cores.
#pragma once

#include "passes/strategy/writer.h"
#include "passes/tiles/team.h"

namespace sparloom::passes {

struct Pipeline {
  ir::Var row, column;
  tiles::Tiling tiling;
  double cycles = 0;
};

// Whether the nest reduces anything of a type that this GPU's tensor cores may take.
bool may_use_tensor_cores(const Draft& draft, const Shape& shape);

// Those worth trying, the quickest first. With `by_threads_too`, a product that tensor cores cannot take is
// left to the threads.
std::vector<Pipeline> pipelines_for(const Draft& draft, const Shape& shape, bool by_threads_too);

Choices write_pipeline(ScheduleWriter writer, const Shape& shape, const Pipeline& pipeline);

}  // namespace sparloom::passes
