// Memory and timers on the GPU, or on the host when the benchmark itself is being tried out.
#pragma once

#include <cuda_runtime_api.h>
#include <sparloom/kernel.h>

namespace bench {

namespace sl = sparloom;

void require(cudaError_t status);

int64_t element_count(const sl::Extents& shape);
size_t bytes_of(const sl::DenseView& view);
template <class T = void>
T* pointer_of(const sl::DenseView& view) {
  return static_cast<T*>(const_cast<void*>(view.data));
}
// A row-major tensor that starts at the element `first` of `whole`.
sl::DenseView window(const sl::DenseView& whole, int64_t first, const sl::Extents& shape);

enum class Launching : uint8_t { Graph, Eager };

class Machine {
 public:
  // One timing goes on for about `timing_milliseconds`, but takes at least one sample of ten calls.
  Machine(sl::Target target, double timing_milliseconds);

  sl::Target target() const { return target_; }
  bool is_gpu() const { return target_.kind == sl::Target::Kind::cuda; }
  cudaStream_t stream() const { return stream_.get(); }
  std::string description() const;

  std::shared_ptr<void> allocate(size_t bytes) const;
  // These last as long as the machine.
  sl::DenseView tensor(sl::Type type, const sl::Extents& shape);
  sl::DenseView upload(const void* host, sl::Type type, const sl::Extents& shape);
  template <class T>
  sl::DenseView upload(const std::vector<T>& host) {
    return upload(host.data(), sl::type_of<T>(), {std::ssize(host)});
  }

  // These wait for the stream. What `download` gives lasts until its next call.
  void copy(void* target, const void* source, size_t bytes) const;
  void fill(const sl::DenseView& tensor, uint8_t byte) const;
  const void* download(const sl::DenseView& tensor);
  void synchronize() const;

  // The median time of one call of `work`, which runs on `stream()` and has run before.
  double microseconds(const std::function<void()>& work, Launching launching) const;
  // Whether a fault has made the CUDA context useless.
  bool is_lost() const;

 private:
  std::vector<double> sample_milliseconds(const std::function<void()>& launch, int samples) const;
  std::function<void()> as_graph(const std::function<void()>& work) const;

  sl::Target target_;
  double timing_milliseconds_;
  std::shared_ptr<CUstream_st> stream_;
  std::vector<std::shared_ptr<void>> tensors_;
  std::shared_ptr<void> staging_;
  size_t staging_bytes_ = 0;
};

}  // namespace bench
