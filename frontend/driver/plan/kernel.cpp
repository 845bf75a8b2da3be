#include "sparloom/kernel.h"

#include "frontend/driver/compile/instances.h"
#include "frontend/driver/expand/stages.h"
#include "frontend/driver/plan/plan.h"
#include "frontend/driver/run/direct_call.h"
#include "frontend/dsl/access.h"
#include "frontend/errors/errors.h"

namespace sparloom {

Kernel::Kernel(std::shared_ptr<State> state) : state_(std::move(state)) {}

void Kernel::run(Arguments arguments, Stream stream) const {
  if (state_->instances) return instance(arguments).run(arguments, stream);
  guarded([&] {
    driver::Compiler& compiler = state_->compiler;
    (compiler.expansions() != nullptr ? driver::call_expanded : driver::call_directly)(compiler, arguments,
                                                                                       stream);
  });
}

void Kernel::check(Stream stream) const {
  guarded([&] {
    runtime::FaultChannel& faults = *state_->compiler.device_state().faults;
    state_->compiler.backend().synchronize(stream);
    faults.throw_if_faulted(stream);
    if (driver::Expansions* expansions = state_->compiler.expansions()) {
      for (const driver::Expanded* made : expansions->made_so_far()) made->values.check(stream);
    }
    if (!state_->instances) return;
    for (const Kernel& made : state_->instances->made_so_far()) made.check(stream);
  });
}

Plan Kernel::plan(Arguments arguments, const PlanOptions& options) const {
  if (state_->instances) return instance(arguments).plan(arguments, options);
  return guarded([&] {
    if (state_->compiler.expansions() == nullptr)
      return Plan(
          std::unique_ptr<Plan::State>(new Plan::State{driver::PlanCore(state_, arguments, options)}));
    auto expanded = std::make_unique<driver::ExpandedPlan>(state_, arguments, options);
    Plan plan = expanded->plan_values();
    plan.state().expanded = std::move(expanded);
    return plan;
  });
}

std::string Kernel::source(Arguments arguments) const {
  return tools::Variant::direct(*this, arguments).source();
}

std::string Kernel::explain(Arguments arguments) const {
  return tools::Variant::direct(*this, arguments).explain();
}

const std::string& Kernel::name() const { return state_->compiler.signature().program.name; }

Target Kernel::target() const { return state_->compiler.target(); }

const std::vector<Parameter>& Kernel::parameters() const {
  return state_->instances ? state_->instances->parameters() : state_->compiler.signature().parameters;
}

Extents Kernel::shape_of(std::string_view parameter, Arguments arguments, Stream stream) const {
  if (state_->instances) return instance(arguments).shape_of(parameter, arguments, stream);
  return guarded([&] {
    driver::Compiler& compiler = state_->compiler;
    return driver::shape_in_call(compiler, compiler.signature().require_parameter(parameter), arguments,
                                 stream);
  });
}

Kernel Kernel::instance(Arguments arguments) const {
  return state_->instances ? guarded([&] { return state_->instances->find(arguments); }) : *this;
}

Kernel compile(const Program& program, Target target, const CompileOptions& options) {
  const auto kernel_of = [&](ir::Program checked, std::shared_ptr<driver::Instances> instances) {
    return Kernel(std::shared_ptr<Kernel::State>(
        new Kernel::State{driver::Compiler(std::move(checked), target, options), std::move(instances)}));
  };
  return guarded([&] {
    if (written_kernel(program).type_parameters.empty() && options.types.empty())
      return kernel_of(checked_program(program), nullptr);
    const auto instances = std::make_shared<driver::Instances>(program, target, options);
    return kernel_of(instances->typical_program(), instances->is_generic() ? instances : nullptr);
  });
}

}  // namespace sparloom
