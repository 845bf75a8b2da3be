// A generic kernel is one plain kernel for each choice of its types.
#pragma once

#include <array>
#include <map>
#include <mutex>

#include "frontend/driver/compile/compiler.h"
#include "frontend/lang/limits.h"
#include "frontend/lang/syntax.h"
#include "sparloom/program.h"

namespace sparloom::driver {

// Thread-safe.
class Instances {
 public:
  // Takes the program as it stands now.
  Instances(const Program& program, Target target, CompileOptions options);

  // Whether the options leave a type for the arguments to fix.
  bool is_generic() const;
  // Checked, with typical types.
  ir::Program typical_program() const;
  // The typical program's, marked with their type parameters.
  const std::vector<Parameter>& parameters() const { return parameters_; }

  // A type that no argument fixes is the typical one.
  Kernel find(Arguments arguments);
  std::vector<Kernel> made_so_far();

 private:
  using Choice = std::array<std::optional<ir::Type>, lang::kMaxTypeParameters>;  // by type parameter

  size_t place_of(std::string_view type_parameter) const;
  Choice choice_for(Arguments arguments) const;
  // Fills in the rest of the choice.
  ir::Program check(Choice& choice) const;

  lang::syntax::Kernel written_;
  std::vector<ir::Note> recording_warnings_;
  Target target_;
  CompileOptions options_;
  Choice fixed_;
  std::vector<Parameter> parameters_;

  std::mutex mutex_;
  std::map<Choice, Kernel> kernels_;
};

}  // namespace sparloom::driver
