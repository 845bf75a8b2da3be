#pragma once

#include "ir/facts.h"
#include "ir/module.h"
#include "ir/program.h"
#include "passes/strategy/scheduler.h"

namespace sparloom::passes {

// In order. After the first, "check", there is a Program, and after each of the others a Module.
std::vector<std::string> stage_names();

// The whole way from a checked program to finished launches, or to the end of the stage `last`.
ir::Module compile(const ir::Program& program, const ir::Facts& facts, const ir::Options& options,
                   std::string_view last = {});

// Takes a module as it stands after the stage `done` through those that follow.
ir::Module resume(ir::Module module, const ir::Options& options, std::string_view done,
                  std::string_view last = {});

// Whether the program cannot be compiled for `facts` without inspections, so that a direct call has to make
// a plan for that one call: ragged tensors, and walks and scatters that atomics cannot serve.
bool needs_inspection(const ir::Program& program, const ir::Facts& facts, const ir::Options& options);

// For each parameter, by Walk::axis, whether the program walks it that way.
std::vector<std::array<bool, 2>> walked_axes(const ir::Program& program);

// The schedules that the tuner may try for each nest.
std::vector<NestCandidates> candidates(const ir::Program& program, const ir::Facts& facts,
                                       const ir::Options& options);

}  // namespace sparloom::passes
