// After a failed check a GPU goes on with index 0, which an axis of extent 0 does not have. So each empty
// array is given other memory, as large as the array would be with one such index.
#pragma once

#include "ir/module.h"

namespace sparloom::driver {

// Every device has a placeholder of this size for its empty arrays. Most modules need no more.
constexpr size_t kPlaceholderBytes = 256;

// Workspaces of bytes, for the launches of each phase. One that is null or empty leaves it to the
// placeholder.
struct StandIns {
  ir::Buffer setup, run;
};

// Adds them to a finished module for a GPU.
StandIns add_stand_ins(ir::Module& module);

}  // namespace sparloom::driver
