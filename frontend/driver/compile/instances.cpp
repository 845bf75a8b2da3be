#include "frontend/driver/compile/instances.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "frontend/driver/call/layout.h"
#include "frontend/dsl/access.h"
#include "frontend/lang/checker.h"
#include "runtime/process/fork.h"

namespace sparloom::driver {
namespace {

// Nothing for a number, and for what binding will refuse.
std::optional<ir::Type> element_type(const Argument& argument) {
  const auto* matrix = std::get_if<SparseView>(&argument.value);
  const DenseView* view = matrix != nullptr ? &matrix->values : std::get_if<DenseView>(&argument.value);
  if (const auto* list = std::get_if<CooView>(&argument.value)) view = &list->values;
  return view != nullptr && is_element_type(view->type) ? std::optional(ir_type(view->type)) : std::nullopt;
}

}  // namespace

Instances::Instances(const Program& program, Target target, CompileOptions options)
    : written_(written_kernel(program)),
      recording_warnings_(recording_warnings(program)),
      target_(target),
      options_(std::move(options)) {
  options_.on_warning = without_repeats(options_.on_warning);
  for (const auto& [name, type] : options_.types) {
    const size_t place = place_of(name);
    const char* fault = place == written_.type_parameters.size() ? "is not a type parameter of this kernel"
                        : fixed_[place]                          ? "is given twice"
                        : !is_element_type(type)                 ? "is given an unknown type"
                                                                 : nullptr;
    if (fault != nullptr)
      throw ir::UserError(ir::ErrorKind::Argument, written_.name.span, fmt::format("'{}' {}", name, fault));
    fixed_[place] = ir_type(type);
  }
  parameters_ = Signature(typical_program()).parameters;
  for (size_t at = 0; at < parameters_.size(); ++at) {
    const std::optional<lang::syntax::Name>& name = written_.parameters[at].type.parameter;
    if (name && !fixed_[place_of(name->text)]) parameters_[at].type_parameter = name->text;
  }
}

bool Instances::is_generic() const { return options_.types.size() < written_.type_parameters.size(); }

ir::Program Instances::typical_program() const {
  Choice choice = fixed_;
  return check(choice);
}

size_t Instances::place_of(std::string_view type_parameter) const {
  const std::vector<lang::syntax::Name>& names = written_.type_parameters;
  return std::ranges::find(names, type_parameter, &lang::syntax::Name::text) - names.begin();
}

ir::Program Instances::check(Choice& choice) const {
  const std::vector<lang::syntax::Name>& names = written_.type_parameters;
  lang::syntax::TypeArguments types;
  std::string given;
  for (size_t at = 0; at < names.size(); ++at) {
    const std::optional<ir::Type> type = choice[at];
    if (!type) continue;
    types[names[at].text] = *type;
    given += fmt::format("{}{} = {}", given.empty() ? "" : ", ", names[at].text, ir::name_of(*type));
  }
  try {
    ir::Program program = lang::check_with_typical_types(written_, types);
    std::ranges::copy(recording_warnings_, std::back_inserter(program.warnings));
    for (size_t at = 0; at < names.size(); ++at) choice[at] = types.at(names[at].text);
    return program;
  } catch (const ir::UserError& error) {
    if (given.empty()) throw;
    std::vector<ir::Note> notes = error.notes;
    notes.push_back({written_.name.span, "with " + given});
    ir::kernel_error(error.span, error.message, std::move(notes));
  }
}

Instances::Choice Instances::choice_for(Arguments arguments) const {
  Choice choice = fixed_;
  std::array<std::string_view, lang::kMaxTypeParameters> sources;
  for (const Argument& argument : arguments) {
    const auto parameter = std::ranges::find(parameters_, argument.name, &Parameter::name);
    const std::optional<ir::Type> type = element_type(argument);
    if (!type || parameter == parameters_.end() || parameter->type_parameter.empty() ||
        parameter->kind == Parameter::Kind::scalar)
      continue;
    const size_t place = place_of(parameter->type_parameter);
    if (const ir::Type earlier = choice[place].value_or(*type); earlier != *type) {
      throw ir::UserError(
          ir::ErrorKind::Argument, written_.parameters[parameter - parameters_.begin()].name.span,
          fmt::format("'{}' holds {} and '{}' holds {}, but both are declared {}", sources[place],
                      ir::name_of(earlier), argument.name, ir::name_of(*type), parameter->type_parameter));
    }
    choice[place] = type;
    sources[place] = argument.name;
  }
  return choice;
}

Kernel Instances::find(Arguments arguments) {
  const Choice asked = choice_for(arguments);
  const runtime::ForkSafeLock lock(mutex_);
  if (const auto known = kernels_.find(asked); known != kernels_.end()) return known->second;
  Choice whole = asked;
  ir::Program program = check(whole);
  if (!kernels_.contains(whole)) {
    kernels_.emplace(whole, std::shared_ptr<Kernel::State>(
                                new Kernel::State{Compiler(std::move(program), target_, options_)}));
  }
  return kernels_.emplace(asked, kernels_.at(whole)).first->second;
}

std::vector<Kernel> Instances::made_so_far() {
  const runtime::ForkSafeLock lock(mutex_);
  std::vector<Kernel> kernels;
  for (const auto& [choice, kernel] : kernels_) {
    // One that was found by a part of its types is also listed under all of them.
    if (std::cmp_equal(std::ranges::count(choice, std::optional<ir::Type>()),
                       choice.size() - written_.type_parameters.size()))
      kernels.push_back(kernel);
  }
  return kernels;
}

}  // namespace sparloom::driver
