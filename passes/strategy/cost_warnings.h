// Tells the user where a call will cost far more than its job: in time, by serial or repeated work, or in
// memory.
#pragma once

#include "passes/strategy/repeated_work.h"
#include "passes/strategy/serial_work.h"

namespace sparloom::passes {

// Goes through a module's run as it is scheduled, and adds to the module's warnings.
class CostWarnings {
 public:
  // Before any of its nests is scheduled.
  CostWarnings(ir::Module& module, const ir::Options& options);

  // For each step that is not a nest.
  void follow(const ir::Step& step);
  // For a nest before and after its schedule. What is not worth a warning goes into `remarks`.
  void judge(const Draft& blank, const Draft& scheduled, bool by_user, std::vector<ir::Note>& remarks);

 private:
  // All the launches of the outermost loop on the host.
  struct LoopOfLaunches {
    Pace pace;
    double longest_chain = 0;
    ir::Note warning;      // at the nest that has that chain
    bool is_told = false;  // one of its nests has a warning already, or was asked to run as it does
  };

  void add_to_loop(const Pace& pace, const ir::Span& span);

  ir::Module& module_;
  const ir::Options& options_;
  std::map<ir::Var, HostLoop> host_loops_;
  std::vector<HostLoop> open_;
  LoopOfLaunches loop_;
};

// For a scheduled module.
void warn_of_huge_workspaces(ir::Module& module);

}  // namespace sparloom::passes
