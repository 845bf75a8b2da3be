#pragma once

#include "frontend/driver/call/survey.h"
#include "frontend/driver/run/launcher.h"

namespace sparloom::driver {

// Builds what planned variants need for one set of arguments. Variants share the tables that they have in
// common.
class Planner {
 public:
  // A plan for one call takes its memory in stream order.
  enum class Life : uint8_t { OneCall, Lasting };

  Planner(Compiler& compiler, const Binding& arguments, Stream stream, Life life);
  Planner(const Planner&) = delete;
  Planner& operator=(const Planner&) = delete;

  Survey& survey() { return survey_; }
  // Runs the inspections, uploads the tables that launches read, and allocates the workspaces.
  Resources prepare(const ir::Module& module, const Binding& binding);
  // Spent on kernels that check large patterns where they are.
  double seconds_compiling() const { return seconds_compiling_; }

 private:
  bool passes_on_device(const DenseView& indices, int64_t limit);
  Memory upload(const std::shared_ptr<const inspect::Table>& table);

  Compiler& compiler_;
  Stream stream_;
  Life life_;
  Survey survey_;
  inspect::Inspector inspector_;
  std::map<std::shared_ptr<const inspect::Table>, Memory> uploaded_;
  double seconds_compiling_ = 0;
};

// The scalar parameters that the module's inspections and workspaces depend on.
std::vector<int> scalars_fixed_by(const Signature& signature, const ir::Module& module);

// Whether any of the launches takes the buffer.
bool takes(const std::vector<ir::Step>& steps, const ir::Buffer& buffer);

// Marks the constants and the extents, and gives each the layout that its snapshot will have.
void mark_constants(const Signature& signature, const std::vector<std::string>& names, Binding& binding);
// Takes each tensor that has no argument to be row-major.
void assume_layouts(const Signature& signature, Survey& survey, Device device, Binding& binding);

}  // namespace sparloom::driver
