#include "frontend/backend/host_backend.h"

#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <new>

namespace sparloom::backend {
namespace {

constexpr size_t kCacheLine = 64;
constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kLargestAllocation = size_t{1} << 62;

constexpr double kShortestSample = 50e-6;  // far above the cost of reading the clock
constexpr double kMeasuringSeconds = 0.1;
constexpr size_t kFewestSamples = 3;
constexpr size_t kMostSamples = 51;

class SilentChannel final : public FaultChannel {
 public:
  void throw_if_faulted(Stream) override {}
};

[[noreturn]] void out_of_memory(size_t bytes) {
  throw ir::UserError(ir::ErrorKind::OutOfMemory, {},
                      fmt::format("out of memory: cannot allocate {} bytes on the host", bytes));
}

double seconds_for(const std::function<void(Stream)>& work, int calls) {
  const auto start = std::chrono::steady_clock::now();
  for (int call = 0; call < calls; ++call) work(nullptr);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

std::unique_ptr<FaultChannel> HostBackend::make_fault_channel() { return std::make_unique<SilentChannel>(); }

std::shared_ptr<void> HostBackend::allocate(size_t bytes, Stream stream, bool) {
  if (bytes > kLargestAllocation) out_of_memory(bytes);
  const size_t size = std::max<size_t>(bytes, 1);
  if (allocator_.allocate) {
    void* memory = allocator_.allocate(size, stream);
    if (memory == nullptr) out_of_memory(bytes);
    return {memory, [release = allocator_.release, stream](void* taken) {
              if (release) release(taken, stream);
            }};
  }
  // Gathers from a large table are otherwise limited by address translation.
  const bool is_huge = size >= kHugePage;
  const std::align_val_t alignment{is_huge ? kHugePage : kCacheLine};
  void* memory = ::operator new(size, alignment, std::nothrow);
  if (memory == nullptr) out_of_memory(bytes);
  if (is_huge) madvise(memory, size, MADV_HUGEPAGE);
  return {memory, [alignment](void* taken) { ::operator delete(taken, alignment); }};
}

void HostBackend::zero(void* memory, size_t bytes, Stream) {
  if (bytes > 0) std::memset(memory, 0, bytes);
}

void HostBackend::copy(void* target, const void* source, size_t bytes, Stream) {
  if (bytes > 0) std::memcpy(target, source, bytes);
}

void HostBackend::upload(void* target, const void* host, size_t bytes, Stream stream) {
  copy(target, host, bytes, stream);
}

void HostBackend::download(void* host, const void* source, size_t bytes, Stream stream) {
  copy(host, source, bytes, stream);
}

void HostBackend::synchronize(Stream) {}

double HostBackend::measure(const std::function<void(Stream)>& work) { return median_seconds(work); }

double median_seconds(const std::function<void(Stream)>& work) {
  // Finding the size of a sample also warms the caches.
  int calls = 1;
  while (seconds_for(work, calls) < kShortestSample && calls < (1 << 20)) calls *= 2;

  std::vector<double> samples;
  double spent = 0;
  while (samples.size() < kFewestSamples || (spent < kMeasuringSeconds && samples.size() < kMostSamples)) {
    samples.push_back(seconds_for(work, calls));
    spent += samples.back();
  }
  std::ranges::sort(samples);
  return samples[samples.size() / 2] / calls;
}

}  // namespace sparloom::backend
