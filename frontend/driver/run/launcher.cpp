#include "frontend/driver/run/launcher.h"

#include "frontend/driver/call/layout.h"

namespace sparloom::driver {
namespace {

runtime::Arguments arguments_of(const Binding& binding) {
  const auto array = [&binding](const ir::ArrayBinding& wanted) {
    using Part = ir::ArrayBinding::Part;
    const Bound& bound = binding.parameters[wanted.parameter];
    const DenseView& view = wanted.part == Part::Values    ? bound.values
                            : wanted.part == Part::Offsets ? bound.offsets
                                                           : bound.indices;
    return runtime::ArrayArgument{view.data, offsets_of(view)};
  };
  const auto scalar = [&binding](int parameter) { return binding.parameters[parameter].scalar; };
  return {binding.parameters.size(), array, scalar};
}

// Null if the device's placeholder is enough.
const void* memory_of(const ir::Buffer& stand_in, const Resources& resources) {
  if (!stand_in) return nullptr;
  const Memory& memory = resources.memory.at(stand_in);
  return memory.bytes > 0 ? memory.data.get() : nullptr;
}

}  // namespace

Launcher make_launcher(Compiler& compiler, const Compiled& compiled, Launcher::Phase phase,
                       const Binding& binding, const Resources& resources) {
  constexpr int64_t kMostSimulatedTurns = 1 << 14;
  const bool is_simulated = compiler.target().kind == Target::Kind::sim;
  const bool is_setup = phase == Launcher::Phase::Setup;
  const void* stand_in = memory_of(is_setup ? compiled.stand_ins.setup : compiled.stand_ins.run, resources);
  return {compiled.module,
          phase,
          is_setup ? compiled.setup : compiled.run,
          arguments_of(binding),
          resources,
          {stand_in != nullptr ? stand_in : compiler.device_state().placeholder.get(), &compiler.warnings(),
           is_simulated, &compiler.backend(), is_simulated ? kMostSimulatedTurns : INT64_MAX}};
}

void rebind_launcher(Launcher& launcher, const Compiled& compiled, const Binding& binding,
                     const Resources& resources) {
  if (const void* stand_in = memory_of(compiled.stand_ins.run, resources)) launcher.set_placeholder(stand_in);
  launcher.set_arrays(compiled.module, arguments_of(binding), resources);
}

void resize_launcher(Launcher& launcher, const Compiled& compiled, const Binding& binding,
                     const Resources& resources) {
  rebind_launcher(launcher, compiled, binding, resources);
  launcher.set_counts(compiled.module, resources);
}

}  // namespace sparloom::driver
