#include <fmt/format.h>

#include "codegen/cuda/cuda.h"
#include "frontend/backend/backend.h"
#include "frontend/backend/gpu_machines.h"
#include "runtime/cache/weak_cache.h"
#include "runtime/cuda/compiler.h"
#include "runtime/cuda/faults.h"
#include "runtime/cuda/function.h"
#include "runtime/cuda/recycler.h"
#include "runtime/cuda/timing.h"
#include "runtime/process/fork.h"

namespace sparloom::backend {
namespace {

namespace cuda = runtime::cuda;

// With the fault channel, these fill the 4 KB that CUDA has for a kernel's parameters.
constexpr size_t kMostArguments = 509;
constexpr size_t kAlignment = 64;
// NVRTC takes about as long over so many as over an empty kernel.
constexpr int64_t kNodesWorthACompilation = 300;

void require_few_arguments(const ir::Launch& launch) {
  if (const size_t count = launch.buffers.size() + launch.scalars.size(); count > kMostArguments) {
    ir::kernel_error(launch.span,
                     fmt::format("this needs {} arrays, sizes and strides, and a CUDA kernel can take {}",
                                 count, kMostArguments));
  }
}

void require_room(const ir::Launch& launch, const codegen::cuda::Entry& entry, const ir::GpuMachine& gpu) {
  if (entry.dynamic_shared_bytes <= gpu.shared_bytes) return;
  ir::kernel_error(
      launch.span,
      fmt::format("this was scheduled for another GPU: it needs {} bytes of shared memory, and the {} has {}",
                  entry.dynamic_shared_bytes, gpu.name, gpu.shared_bytes));
}

cuda::Destination destination_of(int ordinal) {
  return {cuda::device(ordinal).architecture, cuda::driver_version()};
}

// What the back ends that work in one context share, for as long as any of them or their kernels lives.
struct Shared {
  explicit Shared(const std::shared_ptr<cuda::Context>& context)
      : context(context),
        faults(std::make_shared<cuda::FaultBoard>(context)),
        results(std::make_shared<cuda::Recycler>(context)) {}

  static runtime::WeakCache<Shared> make_registry() { return {}; }

  static std::shared_ptr<Shared> for_device(int ordinal) {
    const auto context = std::make_shared<cuda::Context>(ordinal);
    return runtime::made_once<make_registry>().find_or_make(
        {"context", {std::to_string(context->id())}}, [&] { return std::make_shared<Shared>(context); });
  }

  std::shared_ptr<cuda::Context> context;
  std::shared_ptr<cuda::FaultBoard> faults;
  std::shared_ptr<cuda::Recycler> results;
  runtime::WeakCache<std::vector<cuda::Function>> modules;
};

struct CudaFaultChannel final : FaultChannel {
  void throw_if_faulted(Stream stream) override { mailbox.throw_if_faulted(stream); }

  cuda::FaultMailbox mailbox;
};

class CudaExecutable final : public Executable {
 public:
  CudaExecutable(std::shared_ptr<Shared> shared, std::shared_ptr<const cuda::Function> function,
                 const ir::Launch& launch)
      : shared_(std::move(shared)),
        function_(std::move(function)),
        argument_count_(launch.buffers.size() + launch.scalars.size()) {
    std::vector<ir::Expr> checks = ir::check_sites(launch).checks;
    if (!checks.empty()) number_ = shared_->faults->enroll(std::move(checks));
  }
  CudaExecutable(const CudaExecutable&) = delete;
  CudaExecutable& operator=(const CudaExecutable&) = delete;
  ~CudaExecutable() override {
    if (number_ != 0 && cuda::driver_if_usable() != nullptr) shared_->faults->withdraw(number_);
  }

  void run(const Call& call) const override {
    if (call.arguments.size() != argument_count_)
      throw ir::InternalError("a launch got the wrong number of arguments");
    std::array<void*, kMostArguments + 1> parameters;
    for (size_t i = 0; i < argument_count_; ++i) parameters[i] = const_cast<uint64_t*>(&call.arguments[i]);
    cuda::FaultParameter faults;
    if (number_ != 0) {
      auto* channel = dynamic_cast<CudaFaultChannel*>(call.faults);
      if (channel == nullptr) throw ir::InternalError("a launch with checks needs a CUDA fault channel");
      faults = channel->mailbox.parameter(shared_->faults, number_);
      parameters[argument_count_] = &faults;
    }
    function_->launch(call.grid, parameters.data(), call.stream);
  }

 private:
  std::shared_ptr<Shared> shared_;
  std::shared_ptr<const cuda::Function> function_;
  size_t argument_count_;
  int64_t number_ = 0;  // on the fault board, if it has checks
};

class CudaBackend final : public Backend {
 public:
  CudaBackend(int ordinal, const CompileOptions& options) : ordinal_(ordinal), allocator_(options.allocator) {
    if (!options.arch.empty()) named_gpu_ = known_gpu(options.arch);
  }

  void describe(ir::Options& options) const override {
    options.backend = ir::Backend::Cuda;
    options.gpu = assumed_gpu();
  }

  std::string source(std::span<const ir::Launch> launches, std::string_view stage) const override {
    if (!stage.empty() && stage != "ptx") {
      throw ir::UserError(ir::ErrorKind::Argument, {},
                          fmt::format("CUDA has no stage '{}'; its last is 'ptx'", stage));
    }
    cuda::Compilation compilation{codegen::cuda::generate(launches).text, "kernels"};
    if (stage.empty()) return compilation.source;
    const bool is_here = !named_gpu_ && cuda::device_obstacle(ordinal_).empty();
    compilation.destination =
        is_here ? destination_of(ordinal_) : cuda::Destination{assumed_gpu().architecture};
    if (const cuda::Nvrtc& nvrtc = cuda::nvrtc_for(compilation.destination);
        named_gpu_ && !nvrtc.knows(named_gpu_->architecture)) {
      throw ir::UserError(
          ir::ErrorKind::Unavailable, {},
          fmt::format("{} is too old to compile for {}", nvrtc.name(), architecture_name(*named_gpu_)));
    }
    return cuda::compile_ptx(compilation);
  }

  std::shared_ptr<const Executable> load(const ir::Launch& launch) override {
    return load_together({&launch, 1})[0];
  }

  int64_t nodes_worth_a_compilation() const override { return kNodesWorthACompilation; }

  std::vector<std::shared_ptr<const Executable>> load_together(
      std::span<const ir::Launch> launches) override {
    for (const ir::Launch& launch : launches) require_few_arguments(launch);
    const std::shared_ptr<Shared>& state = shared();
    const codegen::cuda::Source source = codegen::cuda::generate(launches);
    const std::vector<codegen::cuda::Entry>& entries = source.entries;
    for (size_t at = 0; at < launches.size(); ++at)
      require_room(launches[at], entries[at], state->context->device().machine);
    const cuda::Compilation compilation{source.text, entries[0].symbol, destination_of(ordinal_)};
    // The source states each block's shape, so the key covers those.
    const auto functions = state->modules.find_or_make(cuda::key_of(compilation), [&] {
      const std::shared_ptr<void> module = cuda::load_module(
          state->context, cuda::cached_image(compilation, runtime::DiskCache::from_environment()));
      auto made = std::make_shared<std::vector<cuda::Function>>();
      for (size_t at = 0; at < launches.size(); ++at)
        made->emplace_back(state->context, module, entries[at].symbol, launches[at].block,
                           entries[at].dynamic_shared_bytes);
      return made;
    });
    std::vector<std::shared_ptr<const Executable>> loaded;
    loaded.reserve(launches.size());
    for (size_t at = 0; at < launches.size(); ++at)
      loaded.push_back(std::make_shared<CudaExecutable>(
          state, std::shared_ptr<const cuda::Function>(functions, &(*functions)[at]), launches[at]));
    return loaded;
  }

  std::unique_ptr<FaultChannel> make_fault_channel() override { return std::make_unique<CudaFaultChannel>(); }

  std::shared_ptr<void> allocate(size_t bytes, Stream stream, bool in_stream_order) override {
    if (allocator_.allocate) return allocate_from_host(bytes, stream);
    return in_stream_order ? context().allocate_in_stream_order(bytes, stream) : context().allocate(bytes);
  }
  std::shared_ptr<void> allocate_result(size_t bytes, Stream stream) override {
    return allocator_.allocate ? allocate_from_host(bytes, stream) : shared()->results->allocate(bytes);
  }
  void zero(void* memory, size_t bytes, Stream stream) override { context().zero(memory, bytes, stream); }
  bool is_capturing(Stream stream) override { return context().is_capturing(stream); }
  void copy(void* target, const void* source, size_t bytes, Stream stream) override {
    context().copy(target, source, bytes, stream);
  }
  void upload(void* target, const void* host, size_t bytes, Stream stream) override {
    context().upload(target, host, bytes, stream);
  }
  void download(void* host, const void* source, size_t bytes, Stream stream) override {
    context().download(host, source, bytes, stream);
  }
  void synchronize(Stream stream) override { context().synchronize(stream); }

  double measure(const std::function<void(Stream)>& work) override {
    return cuda::median_seconds(context(), work);
  }

  std::string identity() override {
    const cuda::Device& device = cuda::device(ordinal_);
    return fmt::format("{} (sm_{}, {} multiprocessors), {}", device.name, device.architecture,
                       device.machine.multiprocessors, cuda::nvrtc_for(destination_of(ordinal_)).name());
  }

 private:
  ir::GpuMachine assumed_gpu() const {
    if (named_gpu_) return *named_gpu_;
    return cuda::device_obstacle(ordinal_).empty() ? cuda::device(ordinal_).machine : ir::GpuMachine();
  }

  // The first use of the GPU settles the context.
  const std::shared_ptr<Shared>& shared() {
    cuda::driver();
    if (!is_open_.load(std::memory_order_acquire)) {
      const std::lock_guard lock(mutex_);
      if (!shared_) shared_ = Shared::for_device(ordinal_);
      is_open_.store(true, std::memory_order_release);
    }
    return shared_;
  }
  cuda::Context& context() { return *shared()->context; }

  std::shared_ptr<void> allocate_from_host(size_t bytes, Stream stream) const {
    void* memory = allocator_.allocate(std::max<size_t>(bytes, 1), stream);
    if (memory == nullptr) {
      throw ir::UserError(ir::ErrorKind::OutOfMemory, {},
                          fmt::format("out of memory: the allocator has no room for {} more bytes", bytes));
    }
    std::shared_ptr<void> held(memory, [release = allocator_.release, stream](void* taken) {
      if (release) release(taken, stream);
    });
    if (cuda::address_of(memory) % kAlignment != 0) {
      throw ir::UserError(ir::ErrorKind::Argument, {},
                          "the allocator gave memory that is not aligned to 64 bytes");
    }
    return held;
  }

  int ordinal_;
  Allocator allocator_;
  std::optional<ir::GpuMachine> named_gpu_;
  std::mutex mutex_;
  std::atomic<bool> is_open_ = false;
  std::shared_ptr<Shared> shared_;
};

}  // namespace

std::shared_ptr<Backend> make_cuda_backend(int ordinal, const CompileOptions& options) {
  return std::make_shared<CudaBackend>(ordinal, options);
}

std::string cuda_obstacle() {
  const std::string obstacle = cuda::device_obstacle(0);
  return obstacle.empty() ? cuda::compiler_obstacle(destination_of(0)) : obstacle;
}

}  // namespace sparloom::backend
