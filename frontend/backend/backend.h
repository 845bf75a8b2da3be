// What the driver needs from a target. Each back end joins a code generator to its runtime.
#pragma once

#include <span>

#include "ir/facts.h"
#include "ir/launch.h"
#include "runtime/launch/device.h"
#include "sparloom/kernel.h"

namespace sparloom::backend {

using runtime::Call;
using runtime::Executable;
using runtime::FaultChannel;

// Thread-safe. Making one, `describe` and `source` need no GPU, driver or compiler.
class Backend : public runtime::DeviceMemory {
 public:
  // Sets the back end and the machine.
  virtual void describe(ir::Options& options) const = 0;
  // `stage` is empty for CUDA C++ or LLVM IR, else "ptx" or "asm".
  virtual std::string source(std::span<const ir::Launch> launches, std::string_view stage) const = 0;
  // Compiles, or finds in the caches.
  virtual std::shared_ptr<const Executable> load(const ir::Launch& launch) = 0;
  // Below so many nodes, compiling a launch takes less time than starting to, so it is best loaded with
  // others.
  virtual int64_t nodes_worth_a_compilation() const { return 0; }
  virtual std::vector<std::shared_ptr<const Executable>> load_together(std::span<const ir::Launch> launches) {
    std::vector<std::shared_ptr<const Executable>> loaded;
    for (const ir::Launch& launch : launches) loaded.push_back(load(launch));
    return loaded;
  }
  virtual std::unique_ptr<FaultChannel> make_fault_channel() = 0;

  // For what a call gives its caller. As with `allocate`, it may be dropped while any stream still uses it.
  virtual std::shared_ptr<void> allocate_result(size_t bytes, Stream stream) {
    return allocate(bytes, stream, false);
  }
  virtual void copy(void* target, const void* source, size_t bytes, Stream stream) = 0;
  // It is done with the host's memory when it returns.
  virtual void upload(void* target, const void* host, size_t bytes, Stream stream) = 0;
  virtual void synchronize(Stream stream) = 0;

  // The host threads that `for_each_task` may use.
  virtual int threads() const { return 1; }
  // Calls `task` once for each number below `count`, and throws what the lowest one that failed threw.
  virtual void for_each_task(int64_t count, const std::function<void(int64_t)>& task) const {
    for (int64_t at = 0; at < count; ++at) task(at);
  }

  // The median seconds that one call of `work` takes. A GPU replays it from a graph, on a stream of its own.
  virtual double measure(const std::function<void(Stream)>& work) = 0;
  // The hardware and the compiler's version, for `info` and for tuning records.
  virtual std::string identity() = 0;
};

std::shared_ptr<Backend> make_cpu_backend(const CompileOptions& options);
std::shared_ptr<Backend> make_cuda_backend(int ordinal, const CompileOptions& options);
std::shared_ptr<Backend> make_sim_backend(const CompileOptions& options);

// Why no GPU can be used, or nothing if one can.
std::string cuda_obstacle();

}  // namespace sparloom::backend
