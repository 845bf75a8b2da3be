#include "frontend/driver/run/direct_call.h"

#include "frontend/driver/call/facts.h"
#include "frontend/driver/run/planner.h"

namespace sparloom::driver {
namespace {

void call_with_plan(Compiler& compiler, const Binding& binding, Stream stream) {
  Planner planner(compiler, binding, stream, Planner::Life::OneCall);
  const Compiled& compiled =
      *compiler.variant_for_call(one_call_facts(compiler.signature(), binding, planner.survey()));
  compiler.warnings().deliver();
  const Resources resources = planner.prepare(compiled.module, binding);
  for (const Launcher::Phase phase : {Launcher::Phase::Setup, Launcher::Phase::Run}) {
    make_launcher(compiler, compiled, phase, binding, resources).run(*compiler.device_state().faults, stream);
  }
}

void prepare(Compiler& compiler, Arguments arguments, PreparedCall& call) {
  const Signature& signature = compiler.signature();
  call.binding = bind_arguments(signature, arguments, compiler.target().device());
  require_parameters(signature, call.binding);
  require_sizes(signature, call.binding);
  require_no_overlap(signature, call.binding);
  call.compiled = compiler.variant_for_call(direct_facts(signature, call.binding));
  if (call.compiled == nullptr) return;
  compiler.warnings().deliver();
  call.resources = {call.binding.environment};
  add_bound_scalars(call.compiled->module, call.binding, call.resources.environment);
  call.workspaces = runtime::WorkspaceBlock(call.compiled->module, call.resources);
}

void launch(Compiler& compiler, PreparedCall& call, Stream stream) {
  call.workspaces.take(compiler.backend(), stream);
  if (call.launcher) {
    rebind_launcher(*call.launcher, *call.compiled, call.binding, call.resources);
  } else {
    call.launcher =
        make_launcher(compiler, *call.compiled, Launcher::Phase::Run, call.binding, call.resources);
  }
  call.launcher->run(*compiler.device_state().faults, stream);
  call.workspaces.drop();
}

}  // namespace

void call_directly(Compiler& compiler, Arguments arguments, Stream stream) {
  const Signature& signature = compiler.signature();
  compiler.device_state().faults->throw_if_faulted(stream);
  auto loan = compiler.recent_calls().take(key_of(signature, arguments));
  std::optional<PreparedCall>& call = loan.front().value;
  if (call) {
    rebind_arrays(signature, arguments, call->binding);
    require_no_overlap(signature, call->binding);
  } else {
    prepare(compiler, arguments, call.emplace());
  }
  if (call->compiled != nullptr) {
    launch(compiler, *call, stream);
  } else {
    call_with_plan(compiler, call->binding, stream);
  }
  compiler.recent_calls().give_back(std::move(loan));
  compiler.warnings().deliver();
}

Extents shape_in_call(Compiler& compiler, int parameter, Arguments arguments, Stream stream) {
  const Signature& signature = compiler.signature();
  const auto find = [&] {
    return Survey(signature, bind_arguments(signature, arguments, std::nullopt), compiler.backend(), stream)
        .shape_of(parameter);
  };
  // A ragged tensor's length may follow from what the arrays hold, which no key covers.
  if (signature.parameters[parameter].kind == Parameter::Kind::ragged) return find();
  CallKey key = key_of(signature, arguments);
  key.push_back(parameter);
  auto loan = compiler.recent_shapes().take(std::move(key));
  std::optional<Extents>& known = loan.front().value;
  const Extents shape = known ? *known : known.emplace(find());
  compiler.recent_shapes().give_back(std::move(loan));
  return shape;
}

}  // namespace sparloom::driver
