// The cost model of a pipeline of tiles, in the cycles of gpu_costs.h.
#pragma once

#include "ir/facts.h"
#include "passes/tiles/pipeline.h"

namespace sparloom::passes {

// Estimates.
struct PipelineJob {
  const tiles::Work* work = nullptr;
  int64_t rows = 1, columns = 1;
  double batches = 1;
  bool has_uneven_rows = false, has_uneven_columns = false;
  double outer_steps = 1, depth = 1;   // of the folds
  double bytes = 0;                    // of its tensors
  bool is_exact = false;               // whether the number of tiles is known
  int access_bytes = 16;               // that one load of an operand takes
  std::optional<double> left_density;  // if the left is a dense copy that could be packed
};

class PipelineCosts {
 public:
  PipelineCosts(const PipelineJob& job, const ir::GpuMachine& machine);

  double cycles_of(const tiles::Tiling& tiling) const;

 private:
  double busy_step(const tiles::Tiling& tiling, const tiles::Footprint& taken) const;
  double lone_step(const tiles::Tiling& tiling, double busy, double issue) const;
  double memory_cycles(const tiles::Tiling& tiling) const;

  const PipelineJob& job_;
  const ir::GpuMachine& machine_;
  const ir::GpuRates& rates_;
  bool stores_along_rows_;
};

}  // namespace sparloom::passes
