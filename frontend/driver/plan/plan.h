#pragma once

#include "frontend/driver/expand/expanded_plan.h"
#include "frontend/driver/plan/run_validator.h"
#include "frontend/driver/plan/structure.h"
#include "frontend/driver/plan/variants.h"
#include "frontend/driver/run/planner.h"
#include "sparloom/tools.h"

namespace sparloom::driver {

// What a Plan does.
class PlanCore {
 public:
  PlanCore(std::shared_ptr<Kernel::State> kernel, Arguments arguments, const PlanOptions& options);

  void run(Arguments arguments, Stream stream);
  void check(Stream stream);
  void check_finished(Stream stream);
  void set_values(std::string_view name, const DenseView& values, Stream stream);
  Extents shape_of(std::string_view name, Arguments arguments);
  size_t memory_bytes() const;

  const std::shared_ptr<Kernel::State>& kernel() const { return kernel_; }
  const std::shared_ptr<const Compiled>& compiled() const { return compiled_; }
  size_t variant_count() const { return variants_->count(); }
  const Resources& resources() const { return resources_; }
  const Binding& binding() const { return binding_; }
  const std::vector<ir::Note>& warnings() const { return warnings_; }
  bool is_tuned() const { return tuned_; }
  const tools::SetUpTimes& times() const { return times_; }

 private:
  class Turn;

  void take_snapshots(const Binding& given, Stream stream);
  void choose_variant(Planner& planner, const ir::Facts& facts, const PlanOptions& options);
  // Gives the one that serves any size, which may be the first.
  std::shared_ptr<const Compiled> choose_variants(Planner& planner, const DynamicSizes& dynamic,
                                                  const PlanOptions& options);
  void remember_structures(Survey& survey, const PlanOptions& options);
  void release_unneeded();
  void clear_workspaces(Stream stream);
  // Leaves the plan fit to run again if `work` throws.
  template <class Work>
  void recovering(Stream stream, const Work& work);

  std::shared_ptr<Kernel::State> kernel_;
  Compiler& compiler_;
  std::unique_ptr<runtime::FaultChannel> faults_;
  Binding binding_;  // constants are their snapshots; other addresses are stale
  std::vector<std::optional<Array>> snapshots_;
  std::shared_ptr<const Compiled> compiled_;  // the first variant, whose set-up serves them all
  Resources resources_;                       // what that set-up makes
  std::optional<Launcher> setup_;
  std::optional<RunShapes> shapes_;  // if any size is dynamic
  std::optional<PlanVariants> variants_;
  std::optional<RunValidator> validator_;
  std::vector<PlannedStructure> structures_;
  std::atomic<unsigned> busy_in_ = 0;  // the generation of the process in which a thread is using the plan
  bool is_changing_values_ = false;
  bool tuned_ = false;
  std::vector<ir::Note> warnings_;
  tools::SetUpTimes times_;
};

// Throws if the plan was moved from.
PlanCore& core_of(const Plan& plan);

}  // namespace sparloom::driver

struct sparloom::Plan::State {
  driver::PlanCore core;
  std::unique_ptr<driver::ExpandedPlan> expanded;  // if the core is that of an expansion's plain kernel
};
