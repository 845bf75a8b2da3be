// Stands for CUDA's runtime, so that exported host code runs with no GPU. It runs no kernel, but lists what
// it is asked to do. The host's memory is its GPU's.
#include <cuda_runtime_api.h>

#include <cstring>
#include <string>

namespace {
std::string requests;
}

extern "C" {

// The tests set these.
int fake_ptx_version = 0;  // 0 if there is no code for the GPU
int fake_shared_bytes = 0;
int fake_is_capturing = 0;
int fake_true_flags = 0;  // so many reads of a flag give true
const void* fake_unreachable = nullptr;
void* fake_state = nullptr;  // and read this

const char* fake_take_requests() {
  static std::string taken;
  taken = std::move(requests);
  requests.clear();
  return taken.c_str();
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void*, void**) {
  requests += config->numAttrs > 0 ? "overlap" : "launch";
  for (const dim3& extents : {config->gridDim, config->blockDim}) {
    for (const unsigned extent : {extents.x, extents.y, extents.z}) requests += " " + std::to_string(extent);
  }
  requests += "\n";
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* memory, int value, size_t bytes, cudaStream_t) {
  std::memset(memory, value, bytes);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t bytes, cudaMemcpyKind, cudaStream_t) {
  const bool flag = bytes == sizeof(bool) && fake_true_flags-- > 0;
  std::memcpy(target, bytes == sizeof(bool) ? &flag : source, bytes);
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  attributes->ptxVersion = fake_ptx_version;
  return fake_ptx_version > 0 ? cudaSuccess : cudaErrorNoKernelImageForDevice;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  attributes->devicePointer = pointer == fake_unreachable ? nullptr : const_cast<void*>(pointer);
  return cudaSuccess;
}

cudaError_t cudaGetSymbolAddress(void** address, const void* symbol) {
  *address = fake_state = const_cast<void*>(symbol);
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  *status = fake_is_capturing != 0 ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int) {
  *value = fake_shared_bytes;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int*) { return cudaSuccess; }
cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) { return cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaLaunchKernel(const void*, dim3, dim3, void**, size_t, cudaStream_t) {
  return cudaErrorUnknown;
}
const char* cudaGetErrorString(cudaError_t) { return "it is a fake"; }

// What nvcc's own code refers to.
void __cudaGetKernel() {}
void __cudaInitModule() {}
void __cudaLaunchKernel() {}
void __cudaPopCallConfiguration() {}
void __cudaRegisterFatBinary() {}
void __cudaRegisterFatBinaryEnd() {}
void __cudaRegisterFunction() {}
void __cudaRegisterVar() {}
void __cudaUnregisterFatBinary() {}
}
