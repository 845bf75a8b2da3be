#include "codegen/llvm/target.h"

#include <fmt/format.h>
#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/TargetParser/Host.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <vector>

#include "ir/diagnostics.h"

namespace sparloom::codegen::cpu {
namespace {

struct Level {
  std::string_view name;
  std::string_view processor;
  int vector_bytes;
  std::string_view needs;  // beyond the level before it
};

constexpr std::array<Level, 3> kLevels = {{
    {"sse2", "x86-64", 16, "sse2"},
    {"avx2", "x86-64-v3", 32, "avx2 bmi bmi2 f16c fma lzcnt movbe"},
    {"avx512", "x86-64-v4", 64, "avx512f avx512bw avx512cd avx512dq avx512vl"},
}};

// How many of kLevels the processor reaches.
size_t levels_reached(const llvm::StringMap<bool>& features) {
  size_t reached = 0;
  for (const Level& level : kLevels) {
    llvm::SmallVector<llvm::StringRef> needs;
    llvm::StringRef(level.needs).split(needs, ' ');
    if (!std::ranges::all_of(needs, [&](llvm::StringRef need) { return features.lookup(need); })) break;
    ++reached;
  }
  return reached;
}

std::string feature_list(const llvm::StringMap<bool>& features) {
  std::vector<std::string> sorted;
  for (const auto& feature : features) sorted.push_back((feature.second ? "+" : "-") + feature.first().str());
  std::ranges::sort(sorted);
  std::string list;
  for (const std::string& feature : sorted) list += (list.empty() ? "" : ",") + feature;
  return list;
}

void read_cache_sizes([[maybe_unused]] ir::CpuMachine& machine) {
#ifdef _SC_LEVEL1_DCACHE_SIZE
  if (const long bytes = sysconf(_SC_LEVEL1_DCACHE_SIZE); bytes > 0) machine.l1_bytes = bytes;
  if (const long bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) machine.l2_bytes = bytes;
#endif
}

Target with_vectors_of(int bytes) {
  Target target;
  target.machine.vector_bytes = bytes;
  target.machine.vector_registers = bytes == 64 ? 32 : 16;
  read_cache_sizes(target.machine);
  target.converts_halves = target.masks_words = bytes >= 32;
  target.rounds_to_whole = target.fuses_multiply_adds = bytes >= 32;
  target.mask_registers = target.fast_gather = bytes == 64;
  return target;
}

// Asking the processor is slow in a virtual machine, so it is asked once.
struct Host {
  size_t levels = 0;
  Target target;
};

Host examine_host() {
  const llvm::StringMap<bool> features = llvm::sys::getHostCPUFeatures();
  const size_t levels = levels_reached(features);
  Target target = with_vectors_of(levels > 0 ? kLevels[levels - 1].vector_bytes : 16);
  target.name = llvm::sys::getHostCPUName().str();
  target.features = feature_list(features);
  // Processors with SSE4a are AMD's, whose gathers run from microcode.
  if (features.lookup("sse4a")) target.fast_gather = false;
  return {levels, target};
}

}  // namespace

Target host_target(std::string_view level) {
  static const Host& host = *new Host(examine_host());
  if (level.empty()) return host.target;
  const auto* found = std::ranges::find(kLevels, level, &Level::name);
  if (found == kLevels.end()) {
    throw ir::UserError(ir::ErrorKind::Argument, {},
                        fmt::format("SPARLOOM_CPU is '{}', but must be sse2, avx2 or avx512", level));
  }
  if (static_cast<size_t>(found - kLevels.begin()) >= host.levels) {
    throw ir::UserError(ir::ErrorKind::Unavailable, {},
                        fmt::format("SPARLOOM_CPU asks for {}, which this processor lacks", level));
  }
  Target target = with_vectors_of(found->vector_bytes);
  target.name = found->processor;
  return target;
}

}  // namespace sparloom::codegen::cpu
