#pragma once

#include <string>
#include <string_view>

#include "ir/facts.h"

namespace sparloom::codegen::cpu {

// The processor that code is generated for.
struct Target {
  std::string name;      // as LLVM knows it
  std::string features;  // beyond those that the name implies
  ir::CpuMachine machine;
  bool converts_halves = false;  // between f16 and f32, in hardware
  bool rounds_to_whole = false;  // has floor, ceil and round as instructions
  bool fuses_multiply_adds = false;
  bool masks_words = false;     // has masked loads and stores of 4 and 8 bytes a lane
  bool mask_registers = false;  // masks of any lane size cost next to nothing
  bool fast_gather = false;     // a gather instruction beats scalar loads
};

// This machine, or the part of it that `level` names: "sse2", "avx2" or "avx512".
// Throws if the level is unknown, or is more than the machine has.
Target host_target(std::string_view level = {});

}  // namespace sparloom::codegen::cpu
