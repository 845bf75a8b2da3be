// Joins the LLVM code generator to the thread pool.
#include "frontend/backend/host_backend.h"

#ifdef SPARLOOM_WITH_LLVM

#include <fmt/format.h>

#include <cstdlib>

#include "codegen/llvm/translation.h"
#include "runtime/cache/weak_cache.h"
#include "runtime/cpu/loaded_object.h"
#include "runtime/cpu/pool.h"
#include "runtime/cpu/tasks.h"
#include "runtime/process/fork.h"

namespace sparloom::backend {
namespace {

using codegen::cpu::Translation;
using runtime::cpu::LoadedObject;

struct Code {
  std::shared_ptr<const LoadedObject> object;
  int64_t scratch_bytes = 0;
};

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(const ir::Launch& launch, Code code, runtime::cpu::Threads threads)
      : code_(std::move(code)),
        function_(reinterpret_cast<runtime::cpu::TaskFunction*>(code_.object->entry())),
        threads_(std::move(threads)),
        checks_(ir::check_sites(launch).checks),
        takes_runs_(launch.block_vars[1]) {}

  void run(const Call& call) const override {
    const runtime::cpu::Tasks tasks = {function_, call.arguments.data(), call.grid[0], code_.scratch_bytes,
                                       takes_runs_};
    const auto warn = [&call](const std::string& message) {
      if (call.warnings != nullptr) call.warnings->add({{}, message});
    };
    if (const auto failed = runtime::cpu::run_tasks(tasks, threads_, warn)) {
      throw ir::fault_error(checks_.at(failed->index), failed->fault);
    }
  }

 private:
  Code code_;
  runtime::cpu::TaskFunction* function_;
  runtime::cpu::Threads threads_;
  std::vector<ir::Expr> checks_;
  bool takes_runs_;
};

codegen::cpu::Target chosen_target() {
  const runtime::ForkGuard guard;
  const char* level = std::getenv("SPARLOOM_CPU");
  return codegen::cpu::host_target(level != nullptr ? level : "");
}

class CpuBackend final : public HostBackend {
 public:
  explicit CpuBackend(const CompileOptions& options)
      : HostBackend(options.allocator),
        threads_{runtime::cpu::thread_count(options.threads), options.parallel_for} {}

  void describe(ir::Options& options) const override {
    options.backend = ir::Backend::Cpu;
    options.cpu = target_.machine;
  }

  std::string source(std::span<const ir::Launch> launches, std::string_view stage) const override {
    const runtime::ForkGuard guard;
    if (stage.empty()) return Translation(launches, target_).optimized_ir();
    if (stage == "asm") return Translation(launches, target_).assembly();
    throw ir::UserError(ir::ErrorKind::Argument, {},
                        fmt::format("the CPU has no stage '{}'; its machine code is 'asm'", stage));
  }

  std::shared_ptr<const Executable> load(const ir::Launch& launch) override {
    return std::make_shared<CpuExecutable>(launch, load_code(launch), threads_);
  }

  int threads() const override { return threads_.count; }

  void for_each_task(int64_t count, const std::function<void(int64_t)>& task) const override {
    runtime::cpu::for_each_task(count, threads_, task);
  }

  std::string identity() override {
    return fmt::format("{}, {}-bit vectors, LLVM {}", target_.name, 8 * target_.machine.vector_bytes,
                       codegen::cpu::llvm_version());
  }

 private:
  Code load_code(const ir::Launch& launch) {
    const runtime::ForkGuard guard;
    Translation translation({&launch, 1}, target_);
    const codegen::cpu::EntryPoint entry = translation.entries().front();
    const runtime::CacheKey key("cpu", {SPARLOOM_VERSION, translation.fingerprint()});
    auto object = loaded_.find_or_make(key, [&] {
      std::optional<std::string> object_file = disk_.read(key);
      if (!object_file) {
        object_file = std::move(translation).object_file();
        disk_.write(key, launch.name, *object_file);
      }
      return std::make_shared<const LoadedObject>(*object_file, entry.name);
    });
    return {std::move(object), entry.scratch_bytes};
  }

  codegen::cpu::Target target_ = chosen_target();
  runtime::cpu::Threads threads_;
  runtime::DiskCache disk_ = runtime::DiskCache::from_environment();
  runtime::WeakCache<const LoadedObject> loaded_;
};

}  // namespace

std::shared_ptr<Backend> make_cpu_backend(const CompileOptions& options) {
  return std::make_shared<CpuBackend>(options);
}

}  // namespace sparloom::backend

#else

namespace sparloom::backend {

std::shared_ptr<Backend> make_cpu_backend(const CompileOptions&) {
  throw ir::UserError(
      ir::ErrorKind::Unavailable, {},
      "this build of Sparloom has no CPU back end: it was configured with SPARLOOM_WITH_LLVM=OFF");
}

}  // namespace sparloom::backend

#endif
