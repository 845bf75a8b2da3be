#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include "runtime/cuda/driver.h"

namespace sparloom::runtime::cuda {

// A driver context that Sparloom works in but does not own. Thread-safe.
class Context : public std::enable_shared_from_this<Context> {
 public:
  // The calling thread's context if it is on this device, else the device's primary one.
  explicit Context(int ordinal);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  const Device& device() const { return device_; }
  Handle handle() const { return handle_; }
  // Unlike a handle, it is never used again.
  unsigned long long id() const { return id_; }

  // Runs `release` in this context, unless a fork, the host or the process's exit has taken it away.
  void clean_up(const std::function<void(const DriverApi&)>& release) const noexcept;

  std::shared_ptr<void> allocate(size_t bytes);
  std::shared_ptr<void> allocate_in_stream_order(size_t bytes, Handle stream);
  void zero(void* memory, size_t bytes, Handle stream) const;
  void copy(void* target, const void* source, size_t bytes, Handle stream) const;
  bool is_capturing(Handle stream) const;
  // These three wait for the stream.
  void upload(void* target, const void* host, size_t bytes, Handle stream) const;
  void download(void* host, const void* source, size_t bytes, Handle stream) const;
  void synchronize(Handle stream) const;

 private:
  Handle pool();

  const Device& device_;
  Handle handle_ = nullptr;
  unsigned long long id_ = 0;
  std::mutex mutex_;
  Handle pool_ = nullptr;
};

// Makes a context current for a scope, and then leaves the thread as it was.
class Current {
 public:
  explicit Current(const Context& context);
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
  ~Current();

  const DriverApi* operator->() const { return &api_; }

 private:
  const DriverApi& api_;
  bool pushed_ = false;
};

// For a scope, lets this thread load and allocate although a stream is being captured.
class OutsideCapture {
 public:
  explicit OutsideCapture(const DriverApi& api) : api_(api) { api_.exchange_capture_mode(&mode_); }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;
  ~OutsideCapture() { api_.exchange_capture_mode(&mode_); }

 private:
  const DriverApi& api_;
  int mode_ = kCaptureRelaxed;
};

// A stream, an event or a graph of the current context.
using Owned = std::unique_ptr<void, Status (*)(Handle)>;
// It does not wait for the default stream.
Owned make_stream();

inline Address address_of(const void* memory) { return reinterpret_cast<Address>(memory); }

}  // namespace sparloom::runtime::cuda
