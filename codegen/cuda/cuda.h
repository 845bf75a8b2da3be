// Translates finished launches to CUDA C++ that needs no headers. It decides nothing.
#pragma once

#include <span>

#include "ir/launch.h"

namespace sparloom::codegen::cuda {

// How to call a kernel. Its parameters are the launch's buffers, its scalars, and then, if it has a Check,
// an `sl_faults` structure.
struct Entry {
  std::string symbol;
  int64_t dynamic_shared_bytes = 0;
  bool reports_faults = false;
};

struct Source {
  std::string text;
  std::vector<Entry> entries;  // one for each launch
};

Source generate(std::span<const ir::Launch> launches);

}  // namespace sparloom::codegen::cuda
