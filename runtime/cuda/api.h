// The parts of the CUDA driver API and of NVRTC that Sparloom calls, declared here so that building needs no
// toolkit. A test compares each with NVIDIA's headers.
#pragma once

#include <array>
#include <cstddef>

namespace sparloom::runtime::cuda {

using Status = int;
using Handle = void*;  // of a context, stream, module, function, event, graph, pool or program
using Address = unsigned long long;

constexpr Status kSuccess = 0;
constexpr Status kOutOfMemory = 2;
constexpr Status kNotInitialized = 3;
constexpr Status kStubLibrary = 34;
constexpr Status kNoDevice = 100;
constexpr Status kNvrtcOutOfMemory = 1;

constexpr int kMultiprocessorCount = 16;
constexpr int kL2CacheSize = 38;
constexpr int kCapabilityMajor = 75;
constexpr int kCapabilityMinor = 76;
constexpr int kMostSharedPerBlock = 97;
constexpr int kHasMemoryPools = 115;

constexpr int kFunctionDynamicShared = 8;
constexpr unsigned kStreamNonBlocking = 1;
constexpr unsigned kHostDeviceMapped = 2;
constexpr int kCaptureThreadLocal = 1;
constexpr int kCaptureRelaxed = 2;
constexpr int kNotCapturing = 0;
constexpr int kPoolReleaseThreshold = 4;
constexpr int kAllocationPinned = 1;
constexpr int kLocationDevice = 1;
constexpr int kProgrammaticSerialization = 6;

struct LaunchAttribute {
  int id = 0;
  alignas(8) std::array<int, 16> value = {};
};

struct LaunchConfig {
  std::array<unsigned, 3> grid = {};
  std::array<unsigned, 3> block = {};
  unsigned shared_bytes = 0;
  Handle stream = nullptr;
  const LaunchAttribute* attributes = nullptr;
  unsigned attribute_count = 0;
};

struct PoolProperties {
  int allocation = kAllocationPinned;
  int handle_types = 0;
  int location = kLocationDevice;
  int device = 0;
  std::array<void*, 9> reserved = {};
};

// X(our name, the versioned symbol, parameters...). Each returns a Status.
#define SPARLOOM_DRIVER_FUNCTIONS(X)                                                     \
  X(init, cuInit, unsigned)                                                              \
  X(error_string, cuGetErrorString, Status, const char**)                                \
  X(device_count, cuDeviceGetCount, int*)                                                \
  X(device_get, cuDeviceGet, int*, int)                                                  \
  X(device_name, cuDeviceGetName, char*, int, int)                                       \
  X(device_attribute, cuDeviceGetAttribute, int*, int, int)                              \
  X(retain_primary_context, cuDevicePrimaryCtxRetain, Handle*, int)                      \
  X(current_context, cuCtxGetCurrent, Handle*)                                           \
  X(current_device, cuCtxGetDevice, int*)                                                \
  X(context_id, cuCtxGetId, Handle, unsigned long long*)                                 \
  X(push_context, cuCtxPushCurrent_v2, Handle)                                           \
  X(pop_context, cuCtxPopCurrent_v2, Handle*)                                            \
  X(synchronize_context, cuCtxSynchronize)                                               \
  X(load_module, cuModuleLoadData, Handle*, const void*)                                 \
  X(unload_module, cuModuleUnload, Handle)                                               \
  X(module_function, cuModuleGetFunction, Handle*, Handle, const char*)                  \
  X(set_function_attribute, cuFuncSetAttribute, Handle, int, int)                        \
  X(launch, cuLaunchKernelEx, const LaunchConfig*, Handle, void**, void**)               \
  X(allocate, cuMemAlloc_v2, Address*, size_t)                                           \
  X(release, cuMemFree_v2, Address)                                                      \
  X(allocate_host, cuMemHostAlloc, void**, size_t, unsigned)                             \
  X(release_host, cuMemFreeHost, void*)                                                  \
  X(mapped_address, cuMemHostGetDevicePointer_v2, Address*, void*, unsigned)             \
  X(create_pool, cuMemPoolCreate, Handle*, const PoolProperties*)                        \
  X(destroy_pool, cuMemPoolDestroy, Handle)                                              \
  X(set_pool_attribute, cuMemPoolSetAttribute, Handle, int, void*)                       \
  X(allocate_from_pool, cuMemAllocFromPoolAsync, Address*, size_t, Handle, Handle)       \
  X(release_to_pool, cuMemFreeAsync, Address, Handle)                                    \
  X(fill_bytes, cuMemsetD8Async, Address, unsigned char, size_t, Handle)                 \
  X(copy, cuMemcpyDtoDAsync_v2, Address, Address, size_t, Handle)                        \
  X(upload, cuMemcpyHtoDAsync_v2, Address, const void*, size_t, Handle)                  \
  X(download, cuMemcpyDtoHAsync_v2, void*, Address, size_t, Handle)                      \
  X(create_stream, cuStreamCreate, Handle*, unsigned)                                    \
  X(destroy_stream, cuStreamDestroy_v2, Handle)                                          \
  X(query_stream, cuStreamQuery, Handle)                                                 \
  X(synchronize_stream, cuStreamSynchronize, Handle)                                     \
  X(capture_status, cuStreamIsCapturing, Handle, int*)                                   \
  X(begin_capture, cuStreamBeginCapture_v2, Handle, int)                                 \
  X(end_capture, cuStreamEndCapture, Handle, Handle*)                                    \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, int*)                      \
  X(instantiate_graph, cuGraphInstantiateWithFlags, Handle*, Handle, unsigned long long) \
  X(launch_graph, cuGraphLaunch, Handle, Handle)                                         \
  X(destroy_graph, cuGraphDestroy, Handle)                                               \
  X(destroy_graph_instance, cuGraphExecDestroy, Handle)                                  \
  X(create_event, cuEventCreate, Handle*, unsigned)                                      \
  X(destroy_event, cuEventDestroy_v2, Handle)                                            \
  X(record_event, cuEventRecord, Handle, Handle)                                         \
  X(elapsed_milliseconds, cuEventElapsedTime, float*, Handle, Handle)

#define SPARLOOM_NVRTC_FUNCTIONS(X)                                                         \
  X(version, nvrtcVersion, int*, int*)                                                      \
  X(architecture_count, nvrtcGetNumSupportedArchs, int*)                                    \
  X(architectures, nvrtcGetSupportedArchs, int*)                                            \
  X(create, nvrtcCreateProgram, Handle*, const char*, const char*, int, const char* const*, \
    const char* const*)                                                                     \
  X(destroy, nvrtcDestroyProgram, Handle*)                                                  \
  X(compile, nvrtcCompileProgram, Handle, int, const char* const*)                          \
  X(log_size, nvrtcGetProgramLogSize, Handle, size_t*)                                      \
  X(log, nvrtcGetProgramLog, Handle, char*)                                                 \
  X(ptx_size, nvrtcGetPTXSize, Handle, size_t*)                                             \
  X(ptx, nvrtcGetPTX, Handle, char*)                                                        \
  X(cubin_size, nvrtcGetCUBINSize, Handle, size_t*)                                         \
  X(cubin, nvrtcGetCUBIN, Handle, char*)

#define SPARLOOM_DECLARE_FUNCTION(name, symbol, ...) Status (*name)(__VA_ARGS__) = nullptr;
struct DriverApi {
  SPARLOOM_DRIVER_FUNCTIONS(SPARLOOM_DECLARE_FUNCTION)
};
struct NvrtcApi {
  SPARLOOM_NVRTC_FUNCTIONS(SPARLOOM_DECLARE_FUNCTION)
};
#undef SPARLOOM_DECLARE_FUNCTION

}  // namespace sparloom::runtime::cuda
