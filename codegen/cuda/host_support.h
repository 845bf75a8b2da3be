// The fixed parts of a host side, which call CUDA's runtime. They follow the device code's helpers.
#pragma once

#include <string_view>

namespace sparloom::codegen::cuda::support {

// Any number of exported headers may meet in one program, so this never changes but by growing.
inline constexpr std::string_view kStatus = R"(#ifndef SL_STATUS_DEFINED
#define SL_STATUS_DEFINED
typedef enum sl_status {
  SL_OK = 0,
  SL_BAD_SIZE = 1,         // a size or a stride that the code was not made for
  SL_BAD_POINTER = 2,      // null, misaligned, out of the GPU's reach, or overlapping an output
  SL_SMALL_WORKSPACE = 3,
  SL_WRONG_GPU = 4,        // none, or one that cannot run the code as it was built
  SL_BAD_DATA = 5,         // an index, an offset or a divisor failed its check
  SL_CUDA_ERROR = 6
} sl_status;
#endif
)";

inline constexpr std::string_view kIncludes = R"(#include <cuda_runtime.h>

#include <climits>
#include <cmath>
#include <cstdarg>
#include <cstdint>
#include <cstdio>
)";

inline constexpr std::string_view kErrors = R"(thread_local char sl_message[512];

sl_status sl_fail(sl_status status, const char* format, ...) {
  va_list values;
  va_start(values, format);
  std::vsnprintf(sl_message, sizeof(sl_message), format, values);
  va_end(values);
  return status;
}

inline sl_status sl_status_of(sl_status status) { return status; }
inline sl_status sl_status_of(cudaError_t error) {
  return error == cudaSuccess ? SL_OK : sl_fail(SL_CUDA_ERROR, "CUDA failed: %s", cudaGetErrorString(error));
}

#define SL_TRY(call)                                \
  do {                                              \
    const sl_status sl_result = sl_status_of(call); \
    if (sl_result != SL_OK) return sl_result;       \
  } while (false)
)";

inline constexpr std::string_view kLaunching =
    R"(// What `sl_report` writes. `launch` is 0 until a check fails.
struct sl_fault {
  long long launch, site, value, begin, end, position;
  unsigned claimed;
};

// Each GPU has one, which starts as zeros.
struct sl_state {
  sl_fault fault;
  alignas(16) char nothing[256];  // stands for an empty array, which may be read after a check has failed
};
__device__ sl_state sl_device_state;

__global__ void sl_probe() {}

// Where launches go.
struct sl_queue {
  cudaStream_t stream;
  sl_state* state;
  bool overlaps;  // a kernel may start up before the one ahead of it ends
};

// Checks that the current GPU can run this file's code, of which a block takes `shared_bytes` at most.
sl_status sl_open(sl_queue& queue, cudaStream_t stream, int shared_bytes) {
  cudaFuncAttributes built;
  if (const cudaError_t error = cudaFuncGetAttributes(&built, sl_probe))
    return sl_fail(SL_WRONG_GPU, "no GPU can run this code: %s", cudaGetErrorString(error));
  int device = 0, room = 0, driver = 0;
  SL_TRY(cudaGetDevice(&device));
  SL_TRY(cudaDeviceGetAttribute(&room, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
  if (room < shared_bytes)
    return sl_fail(SL_WRONG_GPU, "a block needs %d bytes of shared memory, and the GPU has %d", shared_bytes, room);
  SL_TRY(cudaDriverGetVersion(&driver));
  queue.stream = stream;
  // Code for an older GPU does not wait in sl_await_stream, and older drivers cannot put such a launch in a graph.
  queue.overlaps = built.ptxVersion >= 90 && driver >= 12030;
  return sl_status_of(cudaGetSymbolAddress((void**)&queue.state, sl_device_state));
}

struct sl_grid {
  long long x, y = 1, z = 1;
};

template <class... Parameters, class... Arguments>
sl_status sl_launch(const sl_queue& queue, void (*kernel)(Parameters...), sl_grid grid, dim3 block,
                    int shared_bytes, Arguments... arguments) {
  if (grid.x <= 0 || grid.y <= 0 || grid.z <= 0) return SL_OK;
  if (grid.x > INT32_MAX || grid.y > 65535 || grid.z > 65535)
    return sl_fail(SL_BAD_SIZE, "CUDA allows no grid of %lld x %lld x %lld blocks", grid.x, grid.y, grid.z);
  if (shared_bytes > 0)
    SL_TRY(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
  cudaLaunchAttribute overlap = {};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config = {
      dim3(grid.x, grid.y, grid.z), block, (size_t)shared_bytes, queue.stream, &overlap, queue.overlaps ? 1u : 0u};
  return sl_status_of(cudaLaunchKernelEx(&config, kernel, (Parameters)arguments...));
}

// Waits for the stream.
template <class T>
sl_status sl_read(const sl_queue& queue, const T* source, T& value) {
  SL_TRY(cudaMemcpyAsync(&value, source, sizeof(T), cudaMemcpyDeviceToHost, queue.stream));
  return sl_status_of(cudaStreamSynchronize(queue.stream));
}

// Reading would spoil a graph that is being captured.
sl_status sl_require_no_capture(const sl_queue& queue) {
  cudaStreamCaptureStatus capture;
  SL_TRY(cudaStreamIsCapturing(queue.stream, &capture));
  if (capture == cudaStreamCaptureStatusNone) return SL_OK;
  return sl_fail(SL_CUDA_ERROR, "this call waits for its stream, so a graph cannot capture it");
}
)";

inline constexpr std::string_view kChannel = R"(// For a launch whose checks have the numbers from `first` on.
sl_faults sl_channel(const sl_queue& queue, long long first) {
  return {&queue.state->fault.claimed, &queue.state->fault.launch, first};
}
)";

// It is followed by what each check says.
inline constexpr std::string_view kTakeFault =
    R"(// Waits for the stream, and reports the first check that has failed since the last report.
sl_status sl_take_fault(const sl_queue& queue) {
  SL_TRY(sl_require_no_capture(queue));
  sl_fault fault;
  SL_TRY(sl_read(queue, &queue.state->fault, fault));
  if (fault.launch == 0) return SL_OK;
  SL_TRY(cudaMemsetAsync(&queue.state->fault, 0, sizeof(fault), queue.stream));
  SL_TRY(cudaStreamSynchronize(queue.stream));
)";

inline constexpr std::string_view kArrays = R"(struct sl_array {
  const char* name;
  const void* data;
  long long first, past;  // its bytes, counted from `data`
  int alignment;
  bool is_written;

  intptr_t begin() const { return (intptr_t)data + first; }
  intptr_t end() const { return (intptr_t)data + past; }
};

template <size_t kCount>
sl_status sl_check_addresses(const sl_array (&arrays)[kCount]) {
  for (const sl_array& array : arrays) {
    if (array.first == array.past) continue;
    if (array.data == nullptr) return sl_fail(SL_BAD_POINTER, "%s is null", array.name);
    if ((uintptr_t)array.data % array.alignment != 0)
      return sl_fail(SL_BAD_POINTER, "%s must be aligned to %d bytes", array.name, array.alignment);
    for (const sl_array& other : arrays) {
      if (&other == &array || !array.is_written || other.first == other.past) continue;
      if (array.begin() < other.end() && other.begin() < array.end())
        return sl_fail(SL_BAD_POINTER, "%s is written, but it overlaps %s", array.name, other.name);
    }
  }
  return SL_OK;
}

template <size_t kCount>
sl_status sl_check_reach(const sl_queue& queue, const sl_array (&arrays)[kCount]) {
  for (const sl_array& array : arrays) {
    if (array.first == array.past) continue;
    cudaPointerAttributes memory;
    SL_TRY(cudaPointerGetAttributes(&memory, array.data));
    if (memory.devicePointer == array.data) continue;
    // What a graph allocates is not mapped until the graph runs.
    cudaStreamCaptureStatus capture;
    SL_TRY(cudaStreamIsCapturing(queue.stream, &capture));
    if (capture == cudaStreamCaptureStatusNone)
      return sl_fail(SL_BAD_POINTER, "%s is not in memory that the current GPU can reach", array.name);
  }
  return SL_OK;
}
)";

}  // namespace sparloom::codegen::cuda::support
