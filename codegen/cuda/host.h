// The host's side of a module, for CUDA's runtime: functions that queue its launches and report its faults.
// An exported kernel and a standalone program each add their own entry points.
#pragma once

#include <functional>

#include "codegen/cuda/expressions.h"
#include "codegen/cuda/kernels.h"
#include "codegen/cuda/lines.h"
#include "codegen/cuda/requirements.h"

namespace sparloom::codegen::cuda {

// The launches' arguments, and the variables of their grids and loops.
struct Needs {
  explicit Needs(const std::vector<ir::Step>& steps);

  std::map<ir::Buffer, bool> buffers;  // whether each is written
  std::set<ir::Var> scalars;
};

// Whether the host reads a loop's flag from the GPU between launches.
bool waits_for_stream(const std::vector<ir::Step>& steps);

class Host {
 public:
  explicit Host(const ir::Module& module);

  // Each of these names a thing for all the host's functions. A count is a `long long` there.
  void define(const ir::Buffer& buffer) { names_.define(buffer); }
  void define_count(const ir::Var& count);
  void define_scalar(const ir::Var& scalar) { names_.define(scalar); }
  std::string fresh(const std::string& hint) { return names_.fresh(hint); }

  const std::string& name(const ir::Buffer& buffer) const { return names_[buffer]; }
  const std::string& name(const ir::Var& var) const { return names_[on_host(var)]; }
  std::string type(ir::Type type) { return helpers_.type(type); }
  // "long long M"
  std::string declaration(const ir::Var& var) { return type(on_host(var)->type) + " " + name(var); }
  // Its requirements must have been tested.
  std::string text(const ir::Expr& expr);
  // Between a float and the bits of a half.
  std::string from_float(ir::Type type, const std::string& value);
  std::string to_float(ir::Type type, const std::string& value);

  // Into a function that returns an sl_status.
  void write_tests(const Requirements& requirements);
  // A function that queues the steps. Those of the setup must come first.
  void write_function(const std::string& function, const std::vector<ir::Step>& steps);

  // For a call of that function, where there is an sl_queue named `sl_launches`.
  static std::vector<std::string> arguments_for(const std::vector<ir::Step>& steps,
                                                const std::function<std::string(const ir::Buffer&)>& address,
                                                const std::function<std::string(const ir::Var&)>& value);
  // The call that opens that queue.
  std::string opening(const std::string& stream) const;

  // What comes after the fixed parts.
  Lines& lines() { return lines_; }

  // A comment on each kernel.
  const std::string& summary() const { return kernels_.summary; }
  std::string includes() const;
  // The device code and all that has been written.
  std::string definitions();

 private:
  const ir::Var& on_host(const ir::Var& var) const;
  void write_failure(Lines& lines, const std::string& head, bool is_of_data, const std::string& message,
                     const std::function<std::optional<std::string>(const std::string&)>& field);
  void open_loop(const ir::Repeat& repeat);
  void write_launch(const ir::Launch& launch);
  std::string fault_reporter();

  Helpers helpers_{Helpers::Side::HostAndDevice};
  Kernels kernels_;
  int64_t shared_bytes_ = 0;
  Names names_;
  std::map<ir::Var, ir::Var> wide_counts_;
  ir::Launch no_launch_;
  Expressions expressions_;
  Lines lines_;
  size_t launches_written_ = 0;
  std::vector<ir::Expr> checks_;  // of those launches; they are numbered from 1
  bool needs_halves_ = false;
};

}  // namespace sparloom::codegen::cuda
