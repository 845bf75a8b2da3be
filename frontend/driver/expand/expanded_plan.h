// A plan of an expanded kernel finds the patterns once. It is then a plan of the plain kernel, whose
// arguments it makes of the user's.
#pragma once

#include <set>

#include "frontend/driver/compile/compiler.h"
#include "frontend/driver/expand/shared_arguments.h"

namespace sparloom::driver {

// The options for the plain kernel. Throws if a pattern depends on what may differ between runs.
PlanOptions plain_options(const Signature& signature, const Binding& binding, const Expanded& expanded,
                          const PlanOptions& options);

// Those of one run. Each thread reuses its list, so a run allocates nothing.
struct PlainArguments {
  PlainArguments();
  PlainArguments(const PlainArguments&) = delete;
  PlainArguments& operator=(const PlainArguments&) = delete;
  ~PlainArguments();

  std::vector<Argument> list;
  std::vector<SparseMatrix> replaced;  // by results; the run may still read them
};

class ExpandedPlan {
 public:
  ExpandedPlan(std::shared_ptr<Kernel::State> kernel, Arguments arguments, const PlanOptions& options);

  const Expanded& expanded() const { return *expanded_; }
  // Makes the plain kernel's plan, once.
  Plan plan_values();

  // Adds the plain kernel's arguments to `run`. With `gives_results`, fills in each sparse output's
  // pattern.
  void translate(Arguments arguments, PlainArguments& run, Stream stream, bool gives_results) const;
  SparseMatrix pattern_of(std::string_view output) const;
  // Throws unless the matrix may get new values.
  void require_settable(std::string_view name) const;
  size_t memory_bytes() const;

 private:
  const Signature& signature() const { return kernel_->compiler.signature(); }
  void require_planned_layout(int parameter, const Argument& argument) const;
  Argument output_of(int parameter, const Argument& argument, PlainArguments& plain, Stream stream) const;

  std::shared_ptr<Kernel::State> kernel_;
  Binding binding_;  // its addresses are stale
  const Expanded* expanded_;
  PlanOptions options_;
  std::optional<SharedArguments> shared_;  // until the values are planned
  std::map<int, SparseMatrix> patterns_;   // of the outputs
  std::map<std::string, Array> temporaries_;
};

}  // namespace sparloom::driver
