#pragma once

#include "frontend/lang/syntax.h"
#include "sparloom/program.h"

namespace sparloom {

struct Program::State {
  lang::syntax::Kernel kernel;
  std::optional<ir::Program> checked;  // while `kernel` is as it was parsed
};

}  // namespace sparloom
