// Compiles CUDA C++ with NVRTC, which is loaded on first use and needs no GPU. Thread-safe.
#pragma once

#include <string>

#include "runtime/cache/disk_cache.h"

namespace sparloom::runtime::cuda {

// Why NVRTC cannot be used, or nothing if it can. The functions below throw it as a UserError.
// SPARLOOM_NVRTC names the library's file, in place of a search.
std::string compiler_obstacle();

// Such as "NVRTC 13.0".
std::string compiler_version();

struct Compilation {
  std::string source;
  std::string name;       // profilers show the source as "name.cu"
  int architecture = 90;  // for sm_90
};

// A CUBIN, or PTX for a GPU that is newer than NVRTC. Source that does not compile is an InternalError.
std::string compile_image(const Compilation& compilation);
std::string compile_ptx(const Compilation& compilation);

// Tells apart the builds of NVRTC, even within a version.
std::string compiler_build();
// Covers all that decides the image.
CacheKey key_of(const Compilation& compilation, std::string_view build = compiler_build());
// From the cache if it is there; else it is compiled and put there.
std::string cached_image(const Compilation& compilation, const DiskCache& cache);

}  // namespace sparloom::runtime::cuda
