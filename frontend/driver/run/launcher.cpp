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

}  // namespace

Launcher make_launcher(Compiler& compiler, const Compiled& compiled, Launcher::Phase phase,
                       const Binding& binding, const Resources& resources) {
  return {compiled.module,
          phase,
          phase == Launcher::Phase::Setup ? compiled.setup : compiled.run,
          arguments_of(binding),
          resources,
          {compiler.device_state().placeholder.get(), &compiler.warnings(),
           compiler.target().kind == Target::Kind::sim}};
}

void resize_launcher(Launcher& launcher, const Compiled& compiled, const Binding& binding,
                     const Resources& resources) {
  launcher.resize(compiled.module, arguments_of(binding), resources);
}

}  // namespace sparloom::driver
