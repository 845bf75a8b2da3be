// The rewrite `tiles`. A block works through a tile's folds in steps, and fetches each step's operands into
// shared memory some steps before it multiplies them:
//
//   for step in 0..steps + ahead {
//     async copies { if step < steps { the operands of `step` go to stage step % stages } }
//     if ahead <= step { sums += the product of stage (step - ahead) % stages }
//   }
//
// The barrier pass places all the waits.
#pragma once

#include "ir/facts.h"
#include "passes/tiles/team.h"

namespace sparloom::passes::tiles {

// What a block of this tiling takes.
struct Footprint {
  int64_t shared_bytes = 0;
  int64_t registers = 0;   // that a thread needs for its tiles
  int64_t step_bytes = 0;  // of operands, for each step
  double step_terms = 0;
  bool parks_in_a_stage = false;  // the epilogue has no shared memory of its own

  // How many fit on one multiprocessor.
  int64_t resident_blocks(const Tiling& tiling, const ir::GpuMachine& machine) const;
  // Whether a thread has so few other registers that it may spill some.
  bool is_cramped(const Tiling& tiling) const;
};
Footprint footprint_of(const Work& work, const Tiling& tiling, const ir::GpuMachine& machine);

// Whether the tiling can do the work on this GPU.
bool fits(const Work& work, const Tiling& tiling, const ir::GpuMachine& machine);

}  // namespace sparloom::passes::tiles
