#pragma once

#include "frontend/driver/call/binding.h"
#include "frontend/driver/compile/compiler.h"
#include "runtime/launch/launcher.h"

namespace sparloom::driver {

using runtime::Launcher;
using runtime::Memory;
using runtime::Resources;

Launcher make_launcher(Compiler& compiler, const Compiled& compiled, Launcher::Phase phase,
                       const Binding& binding, const Resources& resources);
// Gives a launcher of the same variant other arrays and workspaces, of the same layouts.
void rebind_launcher(Launcher& launcher, const Compiled& compiled, const Binding& binding,
                     const Resources& resources);
// Gives a launcher of the same variant other sizes, strides and workspaces. Allocates nothing.
void resize_launcher(Launcher& launcher, const Compiled& compiled, const Binding& binding,
                     const Resources& resources);

}  // namespace sparloom::driver
