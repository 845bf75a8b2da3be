// The decisions behind a CPU schedule, apart from how they are written down.
#pragma once

#include "passes/strategy/writer.h"

namespace sparloom::passes {

// Each pointer is into the Shape that the mapping was chosen for.
struct CpuMapping {
  const Axis* vector_axis = nullptr;  // a free axis, or the reduction
  int64_t lanes = 1;
  const Axis* inside_tiles = nullptr;  // the first of the axes that run inside the loop over vector tiles
  // Several of its iterations share each vector that the reduction loads.
  const Axis* register_axis = nullptr;
  int64_t register_rows = 1;

  // Loops that are sunk into the reductions, a tile at a time, where there is no vector axis.
  struct Tile {
    ir::Var loop;
    int64_t size = 1;
    int64_t lanes = 1;
  };
  std::vector<Tile> outputs;
  Tile heads;  // around the outputs; its loop may be null
  bool unrolls_heads = false;
  std::vector<ir::Var> batched;  // reductions whose terms go through phases, a few at a time

  const Axis* short_axis = nullptr;  // its iterations go side by side through a reduction that has the lanes
  std::vector<ir::Var> unrolled;     // short reductions inside the terms

  int64_t piece_limit = 0;  // 0 leaves the reduction whole
  int64_t parts = 0;        // likewise, where only the data knows its length
  int64_t sort_window = 0;
  int64_t slice_lines = 0;  // how many lines are the lanes of one vector; 0 for no slices
  int64_t block_size = 0;   // of the coordinates that a band of lines visits together; 0 for no blocks

  std::vector<ir::Buffer> panels;
  ir::Buffer strip;
  std::vector<rewrite::Prefetch> prefetches;  // along the nest's loops, before any is split
  std::vector<ir::Buffer> streamed;

  double cost = 0;  // of the whole nest, in instructions
};

// Below this many instructions, another thread costs more than it saves.
constexpr double kSmallCpuCost = 100'000;
constexpr double kCostOfCpuTask = 30'000;
constexpr int64_t kLargestGrain = 1 << 20;  // of a task or a piece, in iterations
constexpr int64_t kLinesInABand = 128;
constexpr int64_t kMostCpuLanes = kMostVectorLanes;

Choices write_cpu_schedule(const Draft& draft, const Shape& shape, const CpuMapping& mapping);

}  // namespace sparloom::passes
