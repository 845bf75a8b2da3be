#pragma once

#include <map>

#include "request.h"
#include "sparloom/array.h"
#include "sparloom/program.h"

namespace sparloom::cli {

using Value = std::variant<Array, SparseMatrix, int64_t, double>;

// The arguments of one call of a kernel, as a command line gives them. They start on the host.
class Call {
 public:
  // Reads the files and makes the random inputs.
  Call(const Program& program, Kernel kernel, const Request& request);

  void allocate_outputs();
  void move_to(Device device);

  // The sizes and every value. Each borrows from this object.
  std::vector<Argument> arguments() const;
  // The pure input tensors that no dynamic size shapes, and the arguments that are left for a plan's runs.
  std::vector<std::string> constants() const;
  std::vector<Argument> run_arguments() const;
  const Value& value(const std::string& name) const { return values_.at(name); }

 private:
  void choose_types(const Request& request);
  void read(const Parameter& parameter, const std::string& word);
  // Gives the type that the file has, unless it is text.
  std::optional<Type> read_file(const Parameter& parameter, const std::string& path,
                                std::optional<Type> type);
  void refuse_rearranged_patterns(const Request& request) const;

  bool is_constant(const Parameter& parameter) const;

  Kernel kernel_;
  std::vector<std::string> dynamic_;
  std::map<std::string, int64_t> sizes_;
  std::map<std::string, Value> values_;
  std::vector<std::string> rearranged_;
};

// Throws a UsageError unless the names are the kernel's. `missing_input` is empty if every input is given.
void check_names(const Kernel& kernel, const Request& request);
std::string missing_input(const Kernel& kernel, const Request& request);

constexpr bool is_float(Type type) { return type == f16 || type == bf16 || type == f32 || type == f64; }
inline bool is_matrix(const Parameter& parameter) {
  return parameter.kind == Parameter::Kind::sparse || parameter.kind == Parameter::Kind::pattern;
}

}  // namespace sparloom::cli
