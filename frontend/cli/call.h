#pragma once

#include "request.h"
#include "sparloom/program.h"
#include "value.h"

namespace sparloom::cli {

// The arguments of one call of a kernel, as a command line gives them. They start on the host.
class Call {
 public:
  // Reads the files and makes the random inputs.
  Call(const Program& program, Kernel kernel, const Request& request);

  void allocate_outputs();
  // After a run: makes the sparse outputs values like any other.
  void take_results();
  void move_to(Device device);

  // The sizes and every value. Each borrows from this object.
  std::vector<Argument> arguments() const;
  // The pure inputs that no dynamic size shapes, and the arguments that are left for a plan's runs.
  std::vector<std::string> constants() const;
  std::vector<Argument> run_arguments() const;
  const Value& value(const std::string& name) const { return values_.at(name); }

 private:
  bool is_constant(const Parameter& parameter) const;

  Kernel kernel_;
  std::vector<std::string> dynamic_;
  Sizes sizes_;
  Values values_;
  std::map<std::string, std::unique_ptr<SparseMatrix>> results_;  // that a run fills in
};

// Throws a UsageError unless the names are the kernel's. `missing_input` is empty if every input is given.
void check_names(const Kernel& kernel, const Request& request);
std::string missing_input(const Kernel& kernel, const Request& request);

}  // namespace sparloom::cli
