#pragma once

#include "codegen/llvm/target.h"
#include "ir/launch.h"

namespace llvm {
class Module;
}

namespace sparloom::codegen::cpu {

struct EntryPoint {
  std::string name;
  int64_t scratch_bytes = 0;  // aligned to 64 bytes
};

// Adds the function that translation.h describes to `module`.
EntryPoint emit_launch(const ir::Launch& launch, const Target& target, llvm::Module& module);

}  // namespace sparloom::codegen::cpu
