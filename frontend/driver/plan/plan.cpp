#include "frontend/driver/plan/plan.h"

#include <fmt/format.h>

#include <algorithm>

#include "frontend/driver/call/facts.h"
#include "frontend/driver/call/transfer.h"
#include "frontend/driver/compile/stopwatch.h"
#include "frontend/driver/plan/shared_tables.h"
#include "frontend/driver/tune/tuner.h"
#include "frontend/errors/errors.h"
#include "runtime/process/fork.h"

namespace sparloom::driver {

// One thread's use of the plan.
class PlanCore::Turn {
 public:
  explicit Turn(PlanCore& plan) : plan_(plan) {
    const unsigned generation = runtime::process_generation();
    const unsigned earlier = plan.busy_in_.exchange(generation, std::memory_order_acquire);
    if (earlier == generation) {
      throw ir::UserError(ir::ErrorKind::Argument, {},
                          "another thread is using this plan; give each thread its own, or take turns");
    }
    if (earlier != 0) take_over(earlier);
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    plan_.is_changing_values_ = false;
    plan_.busy_in_.store(0, std::memory_order_release);
  }

 private:
  // The process forked during the turn of a thread that this child does not have.
  void take_over(unsigned earlier) {
    try {
      if (plan_.is_changing_values_) {
        throw ir::UserError(
            ir::ErrorKind::Argument, {},
            "the process forked while another thread was setting this plan's values; make a new plan");
      }
      plan_.clear_workspaces(nullptr);
    } catch (...) {
      plan_.busy_in_ = earlier;
      throw;
    }
  }

  PlanCore& plan_;
};

PlanCore::PlanCore(std::shared_ptr<Kernel::State> kernel, Arguments arguments, const PlanOptions& options)
    : kernel_(std::move(kernel)), compiler_(kernel_->compiler) {
  const Signature& signature = compiler_.signature();
  compiler_.device_state();
  const Stopwatch stopwatch;
  faults_ = compiler_.backend().make_fault_channel();
  const Binding given = bind_arguments(signature, arguments, compiler_.target().device());
  require_structures(signature, given);
  require_sizes(signature, given);

  binding_ = given;
  mark_constants(signature, options.constant, binding_);
  const DynamicSizes dynamic = dynamic_sizes(signature, options.dynamic, binding_);
  Planner planner(compiler_, given, options.stream, Planner::Life::Lasting);
  assume_layouts(signature, planner.survey(), compiler_.target().device(), binding_);
  take_snapshots(given, options.stream);
  const std::shared_ptr<const Compiled> any_size = choose_variants(planner, dynamic, options);
  RunShapes* shapes = nullptr;
  if (!dynamic.empty()) {
    require_fixed_setup(compiled_->module);
    shapes = &shapes_.emplace(signature, binding_, dynamic);
  }
  compiler_.warnings().add_all(compiled_->module.warnings);
  compiler_.warnings().add_all(warnings_);
  compiler_.warnings().deliver();

  resources_ = planner.prepare(compiled_->module, binding_);
  setup_.emplace(make_launcher(compiler_, *compiled_, Launcher::Phase::Setup, binding_, resources_));
  variants_.emplace(compiler_, compiled_, any_size, binding_, shapes, resources_, options.stream);
  validator_.emplace(signature, compiler_.target().device(), binding_, compiled_->facts, options.constant,
                     scalars_fixed_by(signature, compiled_->module), shapes);
  remember_structures(planner.survey(), options);
  setup_->run(*faults_, options.stream);
  // The caller may now change its arrays, and run on any stream.
  check(options.stream);
  release_unneeded();
  times_.compile += planner.seconds_compiling();
  times_.plan = stopwatch.seconds() - times_.compile - times_.tune;
  compiler_.warnings().deliver();
}

void PlanCore::take_snapshots(const Binding& given, Stream stream) {
  snapshots_.resize(binding_.parameters.size());
  for (int at = 0; at < compiler_.signature().count(); ++at) {
    if (!binding_.parameters[at].constant || !compiler_.signature().has_values(at)) continue;
    binding_.parameters[at].values =
        snapshots_[at].emplace(snapshot(compiler_.backend(), given.parameters[at].values, stream)).view();
  }
}

void PlanCore::choose_variant(Planner& planner, const ir::Facts& facts, const PlanOptions& options) {
  const Stopwatch stopwatch;
  if (options.tune && !compiler_.own_schedule()) {
    Tuning tuning = tune(compiler_, planner, binding_, facts, options);
    compiled_ = std::move(tuning.chosen);
    warnings_ = std::move(tuning.warnings);
    tuned_ = tuning.measured;
    times_.compile += tuning.first_compile_seconds;
    times_.tune += stopwatch.seconds() - tuning.first_compile_seconds;
  } else {
    compiled_ = compiler_.compile(facts);
    times_.compile += stopwatch.seconds();
  }
}

std::shared_ptr<const Compiled> PlanCore::choose_variants(Planner& planner, const DynamicSizes& dynamic,
                                                          const PlanOptions& options) {
  const Signature& signature = compiler_.signature();
  const DynamicFacts facts =
      dynamic_facts(signature, binding_, dynamic, plan_facts(signature, binding_, planner.survey()));
  choose_variant(planner, facts.usual, options);
  if (facts.any_size == facts.usual) return compiled_;
  const Stopwatch stopwatch;
  std::shared_ptr<const Compiled> any_size = compile_for_same_tables(compiler_, *compiled_, facts.any_size);
  times_.compile += stopwatch.seconds();
  if (any_size) return any_size;
  choose_variant(planner, facts.any_size, options);
  return compiled_;
}

void PlanCore::remember_structures(Survey& survey, const PlanOptions& options) {
  const Signature& signature = compiler_.signature();
  for (int at = 0; at < signature.count(); ++at) {
    const bool runs_may_pass_it = std::ranges::count(options.constant, signature.parameters[at].name) == 0;
    const bool is_structure =
        signature.is_matrix(at) || (signature.is_extent[at] && signature.has_values(at));
    if (runs_may_pass_it && is_structure) {
      times_.compile +=
          structures_.emplace_back(compiler_, survey, at, *faults_, options.stream).seconds_compiling();
    }
  }
}

void PlanCore::release_unneeded() {
  const Signature& signature = compiler_.signature();
  const auto feeds_setup = [&](int at) {
    return signature.is_matrix(at) && snapshots_[at] && setup_->reads(at);
  };
  int matrices = 0;  // whose new values would make setup run again
  for (int at = 0; at < signature.count(); ++at) matrices += feeds_setup(at) ? 1 : 0;

  for (int at = 0; at < signature.count(); ++at) {
    // A lone matrix needs no copy: setup runs again only when it has just been given new values.
    const bool rereads = setup_->reads(at) && matrices > (feeds_setup(at) ? 1 : 0);
    if (!variants_->first_launcher().reads(at) && !rereads) snapshots_[at].reset();
  }
  if (matrices > 0) return;
  setup_.reset();
  std::erase_if(resources_.memory,
                [&](const auto& entry) { return !takes(compiled_->module.run, entry.first); });
}

void PlanCore::clear_workspaces(Stream stream) {
  runtime::zero_workspaces(compiler_.backend(), compiled_->module, resources_, stream);
  variants_->clear_workspaces(stream);
}

template <class Work>
void PlanCore::recovering(Stream stream, const Work& work) {
  try {
    work();
  } catch (const ir::UserError& error) {
    if (error.kind != ir::ErrorKind::Device && error.kind != ir::ErrorKind::Unavailable) {
      clear_workspaces(stream);
    }
    throw;
  } catch (...) {
    clear_workspaces(stream);
    throw;
  }
}

void PlanCore::run(Arguments arguments, Stream stream) {
  const Turn turn(*this);
  Launcher& launcher = variants_->launcher_for(validator_->admit(arguments), stream);
  validator_->pass_to(launcher);
  compiler_.warnings().deliver();
  recovering(stream, [&] {
    faults_->throw_if_faulted(stream);
    for (PlannedStructure& structure : structures_) {
      if (const Argument* given = validator_->structure_of(structure.parameter()))
        structure.compare(*given, *faults_, stream);
    }
    launcher.run(*faults_, stream);
  });
  compiler_.warnings().deliver();
}

void PlanCore::check(Stream stream) {
  const Turn turn(*this);
  compiler_.backend().synchronize(stream);
  variants_->release_outgrown(stream);
  recovering(stream, [&] { faults_->throw_if_faulted(stream); });
}

void PlanCore::check_finished(Stream stream) {
  const Turn turn(*this);
  recovering(stream, [&] { faults_->throw_if_faulted(stream); });
}

void PlanCore::set_values(std::string_view name, const DenseView& values, Stream stream) {
  const Turn turn(*this);
  const Signature& signature = compiler_.signature();
  const int parameter = signature.require_parameter(name);
  const Bound& bound = binding_.parameters[parameter];
  if (signature.parameters[parameter].kind != Parameter::Kind::sparse || !bound.constant) {
    signature.refuse(parameter, "is not a constant sparse matrix with values");
  }
  const DenseView source = checked_values(signature, parameter, values, compiler_.target().device());
  if (source.shape != bound.values.shape) {
    signature.refuse(parameter, fmt::format("has {} entries, so it cannot take {} values",
                                            bound.values.shape[0], source.shape[0]));
  }
  const bool repacked = setup_ && setup_->reads(parameter);
  if (source.shape[0] == 0 || (!repacked && !snapshots_[parameter])) return;

  backend::Backend& backend = compiler_.backend();
  const Array copy =
      snapshots_[parameter] ? *snapshots_[parameter] : allocate_like(backend, source, stream, true);
  is_changing_values_ = true;
  backend.copy(copy.data(), source.data, stretch_of(source).bytes, stream);
  if (!repacked) return;
  setup_->set_values(parameter, copy.data());
  recovering(stream, [&] { setup_->run(*faults_, stream); });
}

Extents PlanCore::shape_of(std::string_view name, Arguments arguments) {
  const Turn turn(*this);
  const Signature& signature = compiler_.signature();
  const int parameter = signature.require_parameter(name);
  signature.require_shape(parameter);
  return shapes_ ? shapes_->shape_of(parameter, arguments) : binding_.parameters[parameter].values.shape;
}

size_t PlanCore::memory_bytes() const {
  std::map<const void*, size_t> blocks;  // equal tables are one block
  for (const auto& [buffer, memory] : resources_.memory) blocks[memory.data.get()] = memory.bytes;
  size_t total = variants_->workspace_bytes();
  for (const auto& [data, bytes] : blocks) total += bytes;
  for (const std::optional<Array>& snapshot : snapshots_) total += snapshot ? stretch_of(*snapshot).bytes : 0;
  return total;
}

PlanCore& core_of(const Plan& plan) {
  if (!plan) throw Error(Error::Kind::argument, "error: this plan was moved from");
  return plan.state().core;
}

}  // namespace sparloom::driver

namespace sparloom {

Plan::Plan(std::unique_ptr<State> state) : state_(std::move(state)) {}
Plan::Plan(Plan&&) noexcept = default;
Plan& Plan::operator=(Plan&&) noexcept = default;
Plan::~Plan() = default;

namespace {

// Calls `work` with the arguments that the plan's plain kernel takes.
template <class Work>
auto with_plain_arguments(const Plan& plan, Arguments arguments, Stream stream, bool gives_results,
                          const Work& work) {
  driver::PlanCore& core = driver::core_of(plan);
  if (!plan.state().expanded) return work(core, arguments);
  driver::PlainArguments plain;
  plan.state().expanded->translate(arguments, plain, stream, gives_results);
  return work(core, plain.list);
}

}  // namespace

void Plan::run(Arguments arguments, Stream stream) {
  guarded([&] {
    with_plain_arguments(*this, arguments, stream, true,
                         [&](driver::PlanCore& core, Arguments plain) { core.run(plain, stream); });
  });
}

void Plan::check(Stream stream) {
  guarded([&] { driver::core_of(*this).check(stream); });
}

void Plan::set_values(std::string_view name, const DenseView& values, Stream stream) {
  guarded([&] {
    driver::PlanCore& core = driver::core_of(*this);
    if (state_->expanded) state_->expanded->require_settable(name);
    core.set_values(name, values, stream);
  });
}

Extents Plan::shape_of(std::string_view parameter, Arguments arguments) {
  return guarded([&] {
    return with_plain_arguments(
        *this, arguments, nullptr, false,
        [&](driver::PlanCore& core, Arguments plain) { return core.shape_of(parameter, plain); });
  });
}

SparseMatrix Plan::pattern_of(std::string_view output) const {
  return guarded([&] {
    const driver::Signature& signature = driver::core_of(*this).kernel()->compiler.signature();
    if (!state_->expanded) signature.refuse(signature.require_parameter(output), "is not a sparse output");
    return state_->expanded->pattern_of(output);
  });
}

std::string Plan::source() const { return tools::Variant::of(*this).source(); }

std::string Plan::explain() const { return tools::Variant::of(*this).explain(); }

size_t Plan::memory_bytes() const {
  return guarded([&] {
    const size_t own = driver::core_of(*this).memory_bytes();
    return own + (state_->expanded ? state_->expanded->memory_bytes() : 0);
  });
}

}  // namespace sparloom
