#include "runtime/cuda/context.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "ir/diagnostics.h"

namespace sparloom::runtime::cuda {
namespace {

// What a pool keeps between calls, so that a loop of direct calls does not go back to the system each time.
constexpr uint64_t kPoolKeeps = uint64_t{256} << 20;

// A primary context is retained for good: letting go of it would tear it down between two kernels.
Handle chosen_context(const Device& device) {
  const DriverApi& api = driver();
  Handle context = nullptr;
  int current = -1;
  if (api.current_context(&context) == kSuccess && context != nullptr &&
      api.current_device(&current) == kSuccess && current == device.id) {
    return context;
  }
  require(api.retain_primary_context(&context, device.id), "open the GPU");
  return context;
}

void require_memory(Status status, size_t bytes, const Device& device) {
  if (status == kOutOfMemory) {
    throw ir::UserError(
        ir::ErrorKind::OutOfMemory, {},
        fmt::format("out of memory: the {} has no room for {} more bytes", device.name, bytes));
  }
  require(status, "allocate memory");
}

}  // namespace

Context::Context(int ordinal) : device_(cuda::device(ordinal)), handle_(chosen_context(device_)) {
  require(driver().context_id(handle_, &id_), "identify the context");
}

Context::~Context() {
  if (pool_ != nullptr) clean_up([&](const DriverApi& api) { api.destroy_pool(pool_); });
}

void Context::clean_up(const std::function<void(const DriverApi&)>& release) const noexcept {
  const DriverApi* api = driver_if_usable();
  unsigned long long id = 0;
  if (api == nullptr || api->context_id(handle_, &id) != kSuccess || id != id_) return;
  if (api->push_context(handle_) != kSuccess) return;
  {
    const OutsideCapture outside(*api);
    release(*api);
  }
  Handle popped = nullptr;
  api->pop_context(&popped);
}

std::shared_ptr<void> Context::allocate(size_t bytes) {
  const Current api(*this);
  const OutsideCapture outside(driver());
  Address address = 0;
  require_memory(api->allocate(&address, std::max<size_t>(bytes, 1)), bytes, device_);
  return {std::bit_cast<void*>(address), [self = shared_from_this()](void* memory) {
            self->clean_up([&](const DriverApi& usable) { usable.release(address_of(memory)); });
          }};
}

// Our own, so that the settings of the host's default pool stay as they are.
Handle Context::pool() {
  const std::lock_guard lock(mutex_);
  if (pool_ == nullptr) {
    const OutsideCapture outside(driver());
    const PoolProperties properties = {.device = device_.id};
    require(driver().create_pool(&pool_, &properties), "create a memory pool");
    uint64_t threshold = kPoolKeeps;
    require(driver().set_pool_attribute(pool_, kPoolReleaseThreshold, &threshold), "set up a memory pool");
  }
  return pool_;
}

std::shared_ptr<void> Context::allocate_in_stream_order(size_t bytes, Handle stream) {
  if (!device_.has_memory_pools) return allocate(bytes);
  const Current api(*this);
  Address address = 0;
  require_memory(api->allocate_from_pool(&address, std::max<size_t>(bytes, 1), pool(), stream), bytes,
                 device_);
  return {
      std::bit_cast<void*>(address), [self = shared_from_this(), stream](void* memory) {
        self->clean_up([&](const DriverApi& usable) { usable.release_to_pool(address_of(memory), stream); });
      }};
}

void Context::zero(void* memory, size_t bytes, Handle stream) const {
  if (bytes > 0) require(Current(*this)->fill_bytes(address_of(memory), 0, bytes, stream), "clear memory");
}

void Context::copy(void* target, const void* source, size_t bytes, Handle stream) const {
  if (bytes > 0)
    require(Current(*this)->copy(address_of(target), address_of(source), bytes, stream), "copy memory");
}

// Asking about the default stream fails while a stream that it would wait for is being captured.
bool Context::is_capturing(Handle stream) const {
  int status = kNotCapturing;
  return Current(*this)->capture_status(stream, &status) != kSuccess || status != kNotCapturing;
}

void Context::upload(void* target, const void* host, size_t bytes, Handle stream) const {
  if (bytes == 0) return;
  require(Current(*this)->upload(address_of(target), host, bytes, stream), "copy to the GPU");
  synchronize(stream);
}

void Context::download(void* host, const void* source, size_t bytes, Handle stream) const {
  if (bytes == 0) return;
  require(Current(*this)->download(host, address_of(source), bytes, stream), "copy from the GPU");
  synchronize(stream);
}

void Context::synchronize(Handle stream) const {
  require(Current(*this)->synchronize_stream(stream), "finish the stream's work");
}

Current::Current(const Context& context) : api_(driver()) {
  Handle current = nullptr;
  require(api_.current_context(&current), "find the current context");
  if (current == context.handle()) return;
  require(api_.push_context(context.handle()), "enter its context");
  pushed_ = true;
}

Current::~Current() {
  Handle popped = nullptr;
  if (pushed_) api_.pop_context(&popped);
}

Owned make_stream() {
  Handle stream = nullptr;
  require(driver().create_stream(&stream, kStreamNonBlocking), "create a stream");
  return {stream, driver().destroy_stream};
}

}  // namespace sparloom::runtime::cuda
