// What the launcher needs of a target.
#pragma once

#include <array>
#include <memory>
#include <span>

#include "ir/diagnostics.h"
#include "ir/type.h"

namespace sparloom::runtime {

using Stream = void*;

// Where a kernel's or a plan's launches report a failed Check.
class FaultChannel {
 public:
  virtual ~FaultChannel() = default;
  // Throws the UserError of a fault that is already known, and forgets it. Does not wait.
  virtual void throw_if_faulted(Stream stream) = 0;
};

// Where a run says that it was much slower than it should be.
class WarningSink {
 public:
  virtual ~WarningSink() = default;
  virtual void add(const ir::Note& warning) = 0;
};

struct Call {
  std::array<int64_t, 3> grid = {1, 1, 1};  // each is positive
  // The addresses of Launch::buffers, then Launch::scalars, each with its own type's bits in the low bytes.
  std::span<const uint64_t> arguments;
  // For each buffer, the element offsets that it may be accessed at. Filled in only for the simulator.
  std::span<const ir::Interval> bounds;
  FaultChannel* faults = nullptr;
  Stream stream = nullptr;
  WarningSink* warnings = nullptr;
};

// One compiled launch. Dropping it frees its code. Any number of threads may call it at once.
class Executable {
 public:
  virtual ~Executable() = default;
  // On the host this runs to the end and throws a fault itself. It allocates nothing once it has run.
  virtual void run(const Call& call) const = 0;
};

class DeviceMemory {
 public:
  virtual ~DeviceMemory() = default;
  // Aligned to 64 bytes, and never null. With `in_stream_order`, taking and dropping it do not wait.
  virtual std::shared_ptr<void> allocate(size_t bytes, Stream stream, bool in_stream_order) = 0;
  virtual void zero(void* memory, size_t bytes, Stream stream) = 0;
  // Waits for the stream.
  virtual void download(void* host, const void* source, size_t bytes, Stream stream) = 0;
  // Whether work on the stream is being recorded in a graph, to run later.
  virtual bool is_capturing(Stream) { return false; }
};

}  // namespace sparloom::runtime
