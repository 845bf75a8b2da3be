#include "call.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "inputs.h"
#include "sparloom/tools.h"

namespace sparloom::cli {
namespace {

using Kind = Parameter::Kind;
using Role = Parameter::Role;

void check_name(const Kernel& kernel, const std::string& name, bool is_output) {
  std::vector<std::string> names;
  for (const Parameter& parameter : kernel.parameters()) {
    const bool fits = parameter.role != (is_output ? Role::input : Role::output);
    if (parameter.name == name && fits) return;
    if (parameter.name == name) {
      throw UsageError(is_output ? fmt::format("'{}' is an input, so -o cannot save it", name)
                                 : fmt::format("'{0}' is an output; save it with -o {0}=FILE", name));
    }
    if (fits) names.push_back(parameter.name);
  }
  const std::string list = names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", "));
  const std::string hint = tools::did_you_mean(name, names);
  throw UsageError(fmt::format("'{}' has no {} '{}'{}\nnote: it has {}{}", kernel.name(),
                               is_output ? "output" : "input", name, hint, list,
                               is_output ? "" : "; a size is given as --size NAME=N"));
}

}  // namespace

void check_names(const Kernel& kernel, const Request& request) {
  for (const Binding& input : request.inputs) check_name(kernel, input.name, false);
  for (const Binding& size : request.sizes) {
    if (std::ranges::count(kernel.parameters(), size.name, &Parameter::name) > 0) {
      throw UsageError(fmt::format("'{}' is a parameter, so it is given without --size", size.name));
    }
  }
  for (const Binding& output : request.outputs) {
    check_name(kernel, output.name, true);
    if (output.value != "/dev/null" &&
        std::ranges::count(request.outputs, output.value, &Binding::value) > 1) {
      throw UsageError(fmt::format("two outputs are saved to '{}'", output.value));
    }
  }
}

std::string missing_input(const Kernel& kernel, const Request& request) {
  for (const Parameter& parameter : kernel.parameters()) {
    if (parameter.role != Role::output && find(request.inputs, parameter.name) == nullptr)
      return parameter.name;
  }
  return {};
}

Call::Call(const Program& program, Kernel kernel, const Request& request)
    : kernel_(std::move(kernel)), dynamic_(request.plan.dynamic) {
  Inputs inputs = load_inputs(program, kernel_, request);
  kernel_ = std::move(inputs.kernel);
  sizes_ = std::move(inputs.sizes);
  values_ = std::move(inputs.values);
}

void Call::allocate_outputs() {
  for (const Parameter& parameter : kernel_.parameters()) {
    if (parameter.role != Role::output) continue;
    if (is_sparse(parameter)) {
      results_[parameter.name] = std::make_unique<SparseMatrix>();
    } else {
      values_[parameter.name] = Array(parameter.type, kernel_.shape_of(parameter.name, arguments()));
    }
  }
}

void Call::take_results() {
  for (const auto& [name, matrix] : results_) values_[name] = *matrix;
  results_.clear();
}

void Call::move_to(Device device) {
  for (auto& [name, value] : values_) {
    if (auto* array = std::get_if<Array>(&value); array != nullptr && array->view().device != device) {
      *array = array->to(device);
    }
    if (auto* matrix = std::get_if<SparseMatrix>(&value);
        matrix != nullptr && matrix->offsets.view().device != device) {
      *matrix = matrix->to(device);
    }
    if (auto* tensor = std::get_if<CooTensor>(&value);
        tensor != nullptr && tensor->coordinates.view().device != device) {
      *tensor = tensor->to(device);
    }
  }
}

std::vector<Argument> Call::arguments() const {
  std::vector<Argument> list = arguments_of(sizes_, values_);
  for (const auto& [name, matrix] : results_) list.emplace_back(name, matrix.get());
  return list;
}

bool Call::is_constant(const Parameter& parameter) const {
  const auto shapes_it = [&](const std::string& size) {
    return tools::shape_uses(kernel_, parameter.name, size);
  };
  // A scalar may decide a pattern.
  return parameter.role == Role::input && (parameter.kind != Kind::scalar || tools::is_expanded(kernel_)) &&
         std::ranges::none_of(dynamic_, shapes_it);
}

std::vector<std::string> Call::constants() const {
  std::vector<std::string> names;
  for (const Parameter& parameter : kernel_.parameters()) {
    if (is_constant(parameter) && values_.contains(parameter.name)) names.push_back(parameter.name);
  }
  return names;
}

std::vector<Argument> Call::run_arguments() const {
  std::vector<Argument> list;
  for (const Parameter& parameter : kernel_.parameters()) {
    if (!is_constant(parameter) && values_.contains(parameter.name))
      list.push_back(argument_of(parameter.name, value(parameter.name)));
  }
  for (const auto& [name, matrix] : results_) list.emplace_back(name, matrix.get());
  for (const auto& [name, size] : sizes_) {
    if (std::ranges::count(dynamic_, name) > 0) list.emplace_back(name, size);
  }
  return list;
}

}  // namespace sparloom::cli
