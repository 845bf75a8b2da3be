#pragma once

#include "inputs.h"
#include "sparloom/tools.h"

namespace sparloom::cli {

// The inputs that come from files. Each is read only once, since it may be a pipe. A sparse one then waits
// for the others, which may fix its shape.
class InputFiles {
 public:
  InputFiles(Kernel kernel, const Request& request, const std::vector<std::string>& names, Sizes sizes);

  // Its kernel has the types that the files fix.
  Inputs result() && { return {std::move(kernel_), std::move(sizes_), std::move(values_)}; }

 private:
  const Parameter& parameter(const std::string& name) const;
  const Binding& input(const std::string& name) const { return *find(request_.inputs, name); }

  void read_file(const Parameter& declared);
  void set_type(const Parameter& declared);
  int64_t largest_need(const std::vector<std::string>& extent) const;
  Extents settled_shape(const std::string& name) const;
  void finish_sparse(const Parameter& declared);
  void warn_of_sorted_outputs(const std::string& matrix) const;

  Kernel kernel_;
  const Request& request_;
  Sizes sizes_;
  Values values_;
  std::vector<Argument> stored_types_;  // views with only a type, for `Kernel::instance`
  std::map<std::string, tools::SparseFile> waiting_;
};

// The one element of an array.
Value scalar_of(const Parameter& parameter, const Array& array);

}  // namespace sparloom::cli
