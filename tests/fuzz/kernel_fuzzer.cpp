// Any text must give a user error, or go through the checker, the passes and the CUDA generator.
#include <cstdio>
#include <cstdlib>

#include "sparloom/sparloom.h"
#include "sparloom/tools.h"

namespace sl = sparloom;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    const sl::Program program = sl::parse({reinterpret_cast<const char*>(data), size});
    sl::compile(program, sl::Target::cuda()).source();
    // `explain` runs the CPU's passes without needing LLVM.
    sl::compile(program, sl::Target::cpu()).explain();
  } catch (const sl::Error& error) {
    if (error.kind() != sl::Error::Kind::internal) return 0;
    std::fprintf(stderr, "%s\n", error.what());
    std::abort();
  }
  return 0;
}
