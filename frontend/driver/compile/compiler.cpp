#include "frontend/driver/compile/compiler.h"

#include <fmt/format.h>

#include <algorithm>

#include "frontend/driver/call/facts.h"
#include "frontend/driver/compile/loading.h"
#include "frontend/driver/compile/module_cache.h"
#include "frontend/driver/compile/stopwatch.h"
#include "frontend/lang/lang.h"
#include "passes/pipeline.h"
#include "runtime/process/fork.h"

namespace sparloom::driver {
namespace {

constexpr size_t kMostRecentCode = 512;

std::shared_ptr<backend::Backend> make_backend(Target target, const CompileOptions& options) {
  const auto refuse = [](const std::string& message) {
    throw ir::UserError(ir::ErrorKind::Argument, {}, message);
  };
  if (options.threads < 0) refuse(fmt::format("the number of threads cannot be {}", options.threads));
  if (target.ordinal < 0) refuse(fmt::format("a GPU's ordinal cannot be {}", target.ordinal));
  if (!options.allocator.allocate != !options.allocator.release) {
    refuse("an allocator needs both `allocate` and `release`");
  }
  if (target.kind == Target::Kind::cpu && !options.arch.empty()) {
    refuse(fmt::format("the architecture '{}' is for a GPU, but the target is the CPU", options.arch));
  }
  switch (target.kind) {
    case Target::Kind::cpu:
      return backend::make_cpu_backend(options);
    case Target::Kind::cuda:
      return backend::make_cuda_backend(target.ordinal, options);
    case Target::Kind::sim:
      return backend::make_sim_backend(options);
  }
  throw ir::UserError(ir::ErrorKind::Argument, {}, "unknown target");
}

}  // namespace

Compiler::Compiler(ir::Program program, Target target, const CompileOptions& options,
                   std::shared_ptr<backend::Backend> backend)
    : signature_(std::move(program)),
      target_(target),
      options_(options),
      backend_(backend ? std::move(backend) : make_backend(target, options)),
      ir_options_{.barriers = static_cast<ir::BarrierMode>(options.barriers),
                  .checked = !options.unchecked,
                  .deterministic = options.deterministic,
                  .tf32 = options.tf32,
                  .verify_passes = std::getenv("SPARLOOM_VERIFY") != nullptr},
      warnings_(options.on_warning) {
  backend_->describe(ir_options_);
  if (coiteration::reason_to_expand(signature_.program))
    expansions_ = std::make_unique<Expansions>(target, options, backend_);
}

size_t Compiler::FactsHash::operator()(const ir::Facts& facts) const { return hash_of(facts); }

const std::optional<ir::Schedule>& Compiler::own_schedule() const {
  const ir::Program& program = signature_.program;
  return ir_options_.backend == ir::Backend::Cuda ? program.cuda_schedule : program.cpu_schedule;
}

Compiled Compiler::lower(const ir::Facts& facts) const {
  const runtime::ForkGuard guard;
  return {signature_.program, facts, passes::compile(signature_.program, facts, ir_options_)};
}

std::shared_ptr<const Compiled> Compiler::compile(const ir::Facts& facts,
                                                  const std::optional<ir::Schedule>& schedule) {
  const auto compiled = std::make_shared<Compiled>(Compiled{.program = signature_.program, .facts = facts});
  ir::Program& program = compiled->program;
  if (schedule)
    (ir_options_.backend == ir::Backend::Cuda ? program.cuda_schedule : program.cpu_schedule) = schedule;
  compiled->module = cached_module(program, facts, ir_options_);
  if (ir_options_.backend == ir::Backend::Cuda) compiled->stand_ins = add_stand_ins(compiled->module);
  const ir::Module& module = compiled->module;
  const Executables all = load_all(*backend_, module.launches(), warnings_);
  const auto first_of_run = all.begin() + std::ranges::distance(ir::steps_of<ir::Launch>(module.setup));
  compiled->setup.assign(all.begin(), first_of_run);
  compiled->run.assign(first_of_run, all.end());
  keep_alive(all);
  return compiled;
}

void Compiler::keep_alive(const Executables& executables) {
  const runtime::ForkSafeLock lock(mutex_);
  for (const auto& executable : executables) {
    std::erase(recent_code_, executable);
    recent_code_.push_back(executable);
    if (recent_code_.size() > kMostRecentCode) recent_code_.pop_front();
  }
}

const Compiled* Compiler::variant_for_call(const ir::Facts& facts) {
  {
    const runtime::ForkSafeLock lock(mutex_);
    if (const auto found = variants_.find(facts); found != variants_.end()) return found->second.get();
  }
  // With no lock held, so that calls whose variants are ready do not wait.
  const Stopwatch stopwatch;
  std::shared_ptr<const Compiled> compiled;
  if (facts.planned || !passes::needs_inspection(signature_.program, facts, ir_options_))
    compiled = compile(facts);
  seconds_compiling_ += stopwatch.seconds();
  if (compiled) warnings_.add_all(compiled->module.warnings);
  const runtime::ForkSafeLock lock(mutex_);
  return variants_.emplace(facts, std::move(compiled)).first->second.get();
}

const DeviceState& Compiler::device_state() {
  if (has_device_state_.load(std::memory_order_acquire)) return device_state_;
  // With no lock held, since this may call the host's allocator.
  DeviceState made = {backend_->make_fault_channel(), backend_->allocate(kPlaceholderBytes, nullptr, false)};
  const runtime::ForkSafeLock lock(mutex_);
  if (!has_device_state_) device_state_ = std::move(made);
  has_device_state_.store(true, std::memory_order_release);
  return device_state_;
}

Compiler& Compiler::helper(const std::string& text) {
  return helper(text, [&] { return lang::parse_program(text, "<plan>"); });
}

Compiler& Compiler::helper(const std::string& name, const std::function<ir::Program()>& make_program,
                           bool unchecked) {
  const runtime::ForkSafeLock lock(mutex_);
  std::unique_ptr<Compiler>& helper = helpers_[name];
  if (!helper) {
    // It shares the back end, and with that the allocator and the GPU's context.
    helper = std::make_unique<Compiler>(
        make_program(), target_,
        CompileOptions{.unchecked = unchecked, .on_warning = [](const std::string&) {}}, backend_);
  }
  return *helper;
}

ir::Schedule schedule_of(const std::vector<ir::NestSchedule>& nests) {
  ir::Schedule schedule;
  for (const ir::NestSchedule& nest : nests) {
    schedule.push_back({"nest", {nest.nest}});
    schedule.insert(schedule.end(), nest.rewrites.begin(), nest.rewrites.end());
  }
  return schedule;
}

}  // namespace sparloom::driver
