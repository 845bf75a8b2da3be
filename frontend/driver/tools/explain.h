#pragma once

#include "frontend/driver/compile/compiler.h"
#include "ir/evaluate.h"
#include "sparloom/tools.h"

namespace sparloom::driver {

// A variant, and what is known of the call that it is for.
struct Report {
  std::shared_ptr<const Compiled> compiled;
  ir::Options options;
  ir::Environment environment;
  std::map<ir::Buffer, size_t> table_bytes;
  std::optional<size_t> memory_bytes;  // of a plan
  bool for_one_call = false;
  bool tuned = false;
  std::vector<ir::Note> warnings;  // beside the module's own
};

// A line that says which GPU the variant was scheduled for, after `prefix`. Empty for a CPU.
std::string assumed_gpu_line(const Report& report, std::string_view prefix = {});
// That line, what the CUDA code assumes, and the size of each workspace. Empty for a CPU.
std::string opening_comments(const Report& report);

std::string explain_as_text(const Report& report);
std::string explain_as_json(const Report& report, const std::vector<Report>& stages);
// With no repeats.
std::vector<ir::Note> warnings_of(const Report& report);

}  // namespace sparloom::driver

struct sparloom::tools::Variant::State {
  Kernel kernel;
  driver::Report report;
  std::vector<driver::Report> stages;  // that find its new patterns
  bool needs_library = false;          // to take its arguments apart, or to look at them

  // Throws if it does. `verb` is as in "exported".
  void require_no_library(std::string_view verb) const;
};
