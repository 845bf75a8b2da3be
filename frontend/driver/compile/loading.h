// Compiles a module's launches on as many threads as help.
#pragma once

#include "frontend/backend/backend.h"
#include "frontend/driver/compile/warnings.h"
#include "runtime/launch/launcher.h"

namespace sparloom::driver {

// Gives them in the launches' order.
runtime::Executables load_all(backend::Backend& backend, const std::vector<ir::Launch>& launches,
                              Warnings& warnings);

// Calls `task` for each number below `count`, on threads that end with the call. Throws the first exception.
void in_parallel(size_t count, const std::function<void(size_t)>& task, Warnings* warnings = nullptr);

}  // namespace sparloom::driver
