#pragma once

#include <functional>

#include "ir/facts.h"
#include "ir/module.h"
#include "ir/program.h"

namespace sparloom::passes {

// Sees the IR after each pass, for `emit --stage` and for tests. Early passes show one tree for the whole
// program, later ones each launch.
struct Observer {
  std::function<void(std::string_view pass, const ir::Stmt& body)> on_tree;
  std::function<void(std::string_view pass, const ir::Launch& launch)> on_launch;
};

// The names that an observer may see, in order.
const std::vector<std::string>& pass_names();

// Whether the program cannot be compiled for `facts` without inspections, so that a direct call has to make
// a plan for that one call: ragged tensors, and walks and scatters that atomics cannot serve.
bool needs_inspection(const ir::Program& program, const ir::Facts& facts, const ir::Options& options);

// For each parameter, by Walk::axis, whether the program walks it that way.
std::vector<std::array<bool, 2>> walked_axes(const ir::Program& program);

// The whole way from a checked program to finished launches.
ir::Module compile(const ir::Program& program, const ir::Facts& facts, const ir::Options& options,
                   const Observer& observer = {});

// What the tuner may try for one nest: the rewrites that would follow `nest(name)` in a schedule, likeliest
// first. The first is the automatic choice.
struct NestCandidates {
  std::string nest;
  std::vector<ir::Schedule> schedules;
};
std::vector<NestCandidates> candidates(const ir::Program& program, const ir::Facts& facts,
                                       const ir::Options& options);

}  // namespace sparloom::passes
