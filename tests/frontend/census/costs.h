// What the scheduled launches of a call would do. Their own loop bounds are evaluated, and no estimate of the
// compiler's is believed.
#pragma once

#include "ir/module.h"
#include "tests/frontend/census/point.h"

namespace sparloom::census {

// How one launch carries out a store, or the turns of a loop.
struct StoreCost {
  double steps = 0;    // lanes that one thread runs side by side count once if they have the value in common
  double chain = 0;    // the steps that one thread or task takes one after another
  double waits = 0;    // the same, with those that are unrolled counting once, since their loads overlap
  double threads = 0;  // that come to it
  bool may_have_more = false;  // since only the device knows the number of blocks
  double started = 0;          // threads or a CPU's tasks, with those beyond the tail of a tile
};

struct LaunchCost {
  std::string name;
  std::set<int> lines;  // of the kernel's text
  std::vector<StoreCost> stores;
  double steps = 0;         // of its busiest store
  bool has_blocks = false;  // which on a CPU only the user asks for
  double starts = 1;        // by the host's loops around it
  int repeat = 0;           // the number of the outermost of those, from 1

  double all_steps() const { return starts * steps; }
};

struct Costs {
  std::vector<LaunchCost> launches;
  double workspace_bytes = 0;  // with a plan's tables
};

// A module before and after scheduling.
struct Compiled {
  ir::Backend backend = ir::Backend::Cuda;
  ir::Module lowered, scheduled;
};

Costs costs_of(const Compiled& compiled, const Call& call, Data data);

}  // namespace sparloom::census
