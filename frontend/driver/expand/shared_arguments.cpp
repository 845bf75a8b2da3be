#include "frontend/driver/expand/shared_arguments.h"

#include <algorithm>

#include "frontend/driver/call/layout.h"

namespace sparloom::driver {

using coiteration::Part;

std::optional<Argument> part_of(const Part& part, const Argument& argument, const Parameter& declared) {
  const auto* blocks = std::get_if<SparseView>(&argument.value);
  const auto* list = std::get_if<CooView>(&argument.value);
  if (blocks == nullptr && list == nullptr)
    return part.kind == Part::Kind::Values ? std::optional(argument) : std::nullopt;
  if (part.kind == Part::Kind::Values)
    return Argument(part.name, blocks != nullptr ? blocks->values : list->values);
  if (blocks != nullptr) {
    return Argument(part.name,
                    SparseView{Format::csr, blocks->rows / declared.block[0],
                               blocks->columns / declared.block[1], blocks->offsets, blocks->indices});
  }
  DenseView axis = normalized(list->coordinates);
  if (axis.shape[1] > 0)
    axis.data = static_cast<const char*>(axis.data) + part.axis * axis.strides[0] * size_in_bytes(axis.type);
  axis.shape = {axis.shape[1]};
  axis.strides = {axis.strides[1]};
  return Argument(part.name, axis);
}

SharedArguments::SharedArguments(const Signature& signature, const Binding& binding, Arguments arguments,
                                 const coiteration::Expansion& expansion) {
  for (const Argument& argument : arguments) {
    const int parameter = signature.find_parameter(argument.name);
    if (parameter < 0 || signature.is_new(parameter)) continue;
    set(argument);
    for (const Part& part : expansion.parts) {
      if (part.parameter == parameter) set(part_of(part, argument, signature.parameters[parameter]).value());
    }
  }
  for (size_t at = 0; at < binding.sizes.size(); ++at) {
    if (const std::optional<int64_t> size = binding.sizes[at])
      set({signature.program.sizes[at]->name, *size});
  }
}

void SharedArguments::set(const Argument& argument) {
  values_.insert_or_assign(std::string(argument.name), argument.value);
}

void SharedArguments::hold(const std::string& name, const Array& array) {
  set({name, arrays_.emplace_back(array).view()});
}

void SharedArguments::hold(const std::string& name, const SparseMatrix& matrix) {
  set({name, (matrices_[name] = matrix).view()});
}

std::vector<Argument> SharedArguments::of(const Kernel& kernel) const {
  std::vector<Argument> arguments;
  const auto add = [&](const std::string& name) {
    if (const auto found = values_.find(name); found != values_.end())
      arguments.emplace_back(name, 0).value = found->second;
  };
  const ir::Program& program = program_of(kernel);
  arguments.reserve(program.parameters.size() + program.sizes.size());
  for (const ir::Parameter& parameter : program.parameters) add(parameter.name);
  for (const ir::Var& size : program.sizes) add(size->name);
  return arguments;
}

}  // namespace sparloom::driver
