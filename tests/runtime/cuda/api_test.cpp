// Compares our declarations with NVIDIA's, where the toolkit is installed.
#include "runtime/cuda/api.h"

#include <gtest/gtest.h>

#if __has_include(<cuda.h>) && __has_include(<nvrtc.h>)
#include <cuda.h>
#include <nvrtc.h>

#include <type_traits>

#include "runtime/cuda/driver.h"
#include "runtime/cuda/library.h"

namespace sparloom::runtime::cuda {
namespace {

// Our Handle stands for any of their opaque pointers, and our int for any of their enums.
template <class Ours, class Theirs>
constexpr bool matches() {
  using Pointee = std::remove_pointer_t<Theirs>;
  if constexpr (std::is_same_v<Ours, Theirs>) {
    return true;
  } else if constexpr (std::is_same_v<Ours, Handle>) {
    return std::is_pointer_v<Theirs> && std::is_class_v<Pointee>;
  } else if constexpr (std::is_pointer_v<Ours>) {
    return std::is_pointer_v<Theirs> && matches<std::remove_pointer_t<Ours>, Pointee>();
  } else {
    return sizeof(Ours) == sizeof(Theirs) &&
           (std::is_class_v<Ours> ? std::is_class_v<Theirs> : std::is_enum_v<Theirs>);
  }
}

template <class... Ours, class Result, class... Theirs>
constexpr bool same_call(Status (*)(Ours...), Result (*)(Theirs...)) {
  return matches<Status, Result>() && (matches<Ours, Theirs>() && ...);
}

#define SPARLOOM_COMPARE(name, symbol, ...)                                                                \
  static_assert(                                                                                           \
      same_call(static_cast<Status (*)(__VA_ARGS__)>(nullptr), static_cast<decltype(&::symbol)>(nullptr)), \
      #symbol);
SPARLOOM_DRIVER_FUNCTIONS(SPARLOOM_COMPARE)
SPARLOOM_NVRTC_FUNCTIONS(SPARLOOM_COMPARE)

static_assert(kSuccess == CUDA_SUCCESS && kSuccess == NVRTC_SUCCESS);
static_assert(kOutOfMemory == CUDA_ERROR_OUT_OF_MEMORY);
static_assert(kNotInitialized == CUDA_ERROR_NOT_INITIALIZED);
static_assert(kStubLibrary == CUDA_ERROR_STUB_LIBRARY);
static_assert(kNoDevice == CUDA_ERROR_NO_DEVICE);
static_assert(kNvrtcOutOfMemory == NVRTC_ERROR_OUT_OF_MEMORY);
static_assert(kMultiprocessorCount == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
static_assert(kL2CacheSize == CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
static_assert(kCapabilityMajor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
static_assert(kCapabilityMinor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
static_assert(kMostSharedPerBlock == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
static_assert(kHasMemoryPools == CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED);
static_assert(kFunctionDynamicShared == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
static_assert(kStreamNonBlocking == CU_STREAM_NON_BLOCKING);
static_assert(kHostDeviceMapped == CU_MEMHOSTALLOC_DEVICEMAP);
static_assert(kCaptureThreadLocal == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
static_assert(kCaptureRelaxed == CU_STREAM_CAPTURE_MODE_RELAXED);
static_assert(kNotCapturing == CU_STREAM_CAPTURE_STATUS_NONE);
static_assert(kPoolReleaseThreshold == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD);
static_assert(kAllocationPinned == CU_MEM_ALLOCATION_TYPE_PINNED);
static_assert(kLocationDevice == CU_MEM_LOCATION_TYPE_DEVICE);
static_assert(kProgrammaticSerialization == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);

static_assert(sizeof(LaunchAttribute) == sizeof(CUlaunchAttribute));
static_assert(offsetof(LaunchAttribute, value) == offsetof(CUlaunchAttribute, value));
static_assert(offsetof(LaunchConfig, block) == offsetof(CUlaunchConfig, blockDimX));
static_assert(offsetof(LaunchConfig, shared_bytes) == offsetof(CUlaunchConfig, sharedMemBytes));
static_assert(offsetof(LaunchConfig, stream) == offsetof(CUlaunchConfig, hStream));
static_assert(offsetof(LaunchConfig, attributes) == offsetof(CUlaunchConfig, attrs));
static_assert(offsetof(LaunchConfig, attribute_count) == offsetof(CUlaunchConfig, numAttrs));
static_assert(offsetof(PoolProperties, location) == offsetof(CUmemPoolProps, location));
static_assert(offsetof(PoolProperties, device) == offsetof(CUmemPoolProps, location.id));

TEST(CudaApi, TheDriverExportsEachSymbol) {
  driver_version();  // loads the real one, if there is one, before the stub can take its name
  Library library({"libcuda.so.1", "/usr/local/cuda/lib64/stubs/libcuda.so"});
  if (!library) GTEST_SKIP() << "there is no driver, and no stub of it";
  DriverApi api;
#define SPARLOOM_BIND(name, symbol, ...) library.bind(api.name, #symbol);
  SPARLOOM_DRIVER_FUNCTIONS(SPARLOOM_BIND)
  EXPECT_EQ(library.missing(), "");
}

}  // namespace
}  // namespace sparloom::runtime::cuda
#else
TEST(CudaApi, TheDriverExportsEachSymbol) { GTEST_SKIP() << "the CUDA toolkit is not in /usr/local/cuda"; }
#endif
