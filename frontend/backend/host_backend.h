// The half of a back end that is the same wherever arguments live in the host's memory.
#pragma once

#include "frontend/backend/backend.h"

namespace sparloom::backend {

// Nothing here is asynchronous, so streams are ignored, and a run throws its own faults.
class HostBackend : public Backend {
 public:
  explicit HostBackend(Allocator allocator) : allocator_(std::move(allocator)) {}

  std::unique_ptr<FaultChannel> make_fault_channel() override;
  std::shared_ptr<void> allocate(size_t bytes, Stream stream, bool in_stream_order) override;
  void zero(void* memory, size_t bytes, Stream stream) override;
  void copy(void* target, const void* source, size_t bytes, Stream stream) override;
  void upload(void* target, const void* host, size_t bytes, Stream stream) override;
  void download(void* host, const void* source, size_t bytes, Stream stream) override;
  void synchronize(Stream stream) override;
  double measure(const std::function<void(Stream)>& work) override;

 private:
  Allocator allocator_;
};

// Of one call, by the host's clock.
double median_seconds(const std::function<void(Stream)>& work);

}  // namespace sparloom::backend
