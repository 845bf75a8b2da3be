#include "frontend/driver/expand/expanded_plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "frontend/driver/call/dynamic.h"
#include "frontend/driver/call/layout.h"
#include "frontend/driver/call/transfer.h"
#include "frontend/driver/expand/answers.h"
#include "frontend/driver/expand/stages.h"
#include "frontend/driver/run/planner.h"
#include "ir/effects.h"

namespace sparloom::driver {
namespace {

using coiteration::Part;

std::vector<const ir::Program*> programs_of(const coiteration::Stage& stage) {
  std::vector<const ir::Program*> programs;
  if (stage.prelude) programs.push_back(&*stage.prelude);
  if (const auto* pattern = std::get_if<coiteration::FindPattern>(&stage.work))
    programs.push_back(&pattern->list);
  if (const auto* table = std::get_if<coiteration::FillTable>(&stage.work)) programs.push_back(&table->fill);
  return programs;
}

// Whether the stage reads the values that the caller gives this parameter.
bool depends_on(const coiteration::Stage& stage, const Parameter& declared) {
  return declared.role != Parameter::Role::output &&
         std::ranges::any_of(programs_of(stage), [&](const ir::Program* program) {
           const auto found = std::ranges::find(program->parameters, declared.name, &ir::Parameter::name);
           return found != program->parameters.end() &&
                  (found->scalar || ir::effects_of(program->body).reads.contains(found->tensor));
         });
}

void require_fixed_pattern(const Signature& signature, const Binding& binding,
                           const coiteration::Stage& stage, const PlanOptions& options) {
  const auto refuse = [&](const std::string& reason) {
    throw ir::UserError(ir::ErrorKind::Argument, stage.subject->span,
                        fmt::format("the pattern of '{}' cannot be planned, since it depends on {}",
                                    stage.subject->name, reason));
  };
  for (int at = 0; at < signature.count(); ++at) {
    const Parameter& declared = signature.parameters[at];
    if (binding.parameters[at].constant || !depends_on(stage, declared)) continue;
    refuse(fmt::format("the value{} of '{}', which is not constant; {}call the kernel directly",
                       declared.kind == Parameter::Kind::scalar ? "" : "s", declared.name,
                       signature.is_written(at) ? "" : "make it constant, or "));
  }
  for (const ir::Program* program : programs_of(stage)) {
    for (const ir::Var& size : program->sizes) {
      if (std::ranges::count(options.dynamic, size->name) > 0)
        refuse(fmt::format("the dynamic size {}", size->name));
    }
  }
}

Binding with_constants(const Signature& signature, Binding binding, const PlanOptions& options) {
  mark_constants(signature, options.constant, binding);
  return binding;
}

thread_local std::vector<Argument> spare_list;

}  // namespace

PlainArguments::PlainArguments() : list(std::exchange(spare_list, {})) { list.clear(); }

PlainArguments::~PlainArguments() { spare_list = std::move(list); }

PlanOptions plain_options(const Signature& signature, const Binding& binding, const Expanded& expanded,
                          const PlanOptions& options) {
  const Binding marked = with_constants(signature, binding, options);
  dynamic_sizes(signature, options.dynamic, marked);
  for (const coiteration::Stage& stage : expanded.expansion.stages)
    require_fixed_pattern(signature, marked, stage, options);
  PlanOptions plain = options;
  for (const Part& part : expanded.expansion.parts) {
    if (part.kind != Part::Kind::Values && marked.parameters[part.parameter].constant)
      plain.constant.push_back(part.name);
  }
  return plain;
}

ExpandedPlan::ExpandedPlan(std::shared_ptr<Kernel::State> kernel, Arguments arguments,
                           const PlanOptions& options)
    : kernel_(std::move(kernel)),
      binding_(bind_arguments(signature(), arguments, kernel_->compiler.target().device())) {
  Compiler& compiler = kernel_->compiler;
  require_structures(signature(), binding_);
  require_sizes(signature(), binding_);
  compiler.device_state();
  expanded_ = &expansion_for(compiler, binding_, options.stream);
  options_ = plain_options(signature(), binding_, *expanded_, options);
  SharedArguments& shared = shared_.emplace(signature(), binding_, arguments, expanded_->expansion);
  run_stages(compiler, *expanded_, binding_, shared, options.stream, Lasting::All);

  for (const Parameter& plain : expanded_->values.parameters()) {
    const int parameter = signature().find_parameter(plain.name);
    const bool is_part = std::ranges::count(expanded_->expansion.parts, plain.name, &Part::name) > 0;
    if (parameter >= 0 && signature().is_new(parameter)) {
      patterns_[parameter] = as_declared(compiler, shared.matrices().at(plain.name),
                                         signature().parameters[parameter].format, options.stream);
      patterns_[parameter].values = {};
    } else if (parameter < 0 && plain.role != Parameter::Role::input) {
      temporaries_[plain.name] = shared.matrices().at(plain.name).values;
    } else if (parameter < 0 && !is_part) {
      options_.constant.push_back(plain.name);
    }
  }
}

Plan ExpandedPlan::plan_values() {
  Plan plan = expanded_->values.plan(shared_.value().of(expanded_->values), options_);
  shared_.reset();
  return plan;
}

void ExpandedPlan::require_planned_layout(int parameter, const Argument& argument) const {
  if (std::holds_alternative<DenseView>(argument.value)) return;
  const Bound& planned = binding_.parameters[parameter];
  const Extents shape = checked_layout(signature(), parameter, argument, kernel_->compiler.target().device());
  if (shape == planned.shape) return;
  signature().refuse(parameter, fmt::format("has shape {}, but the plan was made for {}", to_text(shape),
                                            to_text(planned.shape)));
}

Argument ExpandedPlan::output_of(int parameter, const Argument& argument, PlainArguments& plain,
                                 Stream stream) const {
  const SparseMatrix& pattern = patterns_.at(parameter);
  const auto has_pattern = [&](const SparseView& matrix) {
    return matrix.format == pattern.format && matrix.rows == pattern.rows &&
           matrix.columns == pattern.columns && matrix.offsets.data == pattern.offsets.data() &&
           matrix.indices.data == pattern.indices.data();
  };
  const auto* matrix = std::get_if<SparseView>(&argument.value);
  if (matrix != nullptr && has_pattern(*matrix)) return {argument.name, matrix->values};
  // The plain kernel compares any other pattern with its own, which is never COO.
  if (std::holds_alternative<DenseView>(argument.value) ||
      (matrix != nullptr && pattern.format != Format::coo))
    return argument;
  SparseMatrix* const* result = std::get_if<SparseMatrix*>(&argument.value);
  if (result == nullptr || *result == nullptr)
    signature().refuse(parameter,
                       "has the plan's own pattern, so a run takes its values alone, or a matrix to fill in");
  const Type type = signature().parameters[parameter].type;
  if (has_pattern(**result) && (*result)->values.shape() == pattern.indices.shape() &&
      (*result)->values.type() == type)
    return {argument.name, (*result)->values.view()};
  const Compiler& compiler = kernel_->compiler;
  const Array values = allocate_like(
      compiler.backend(), row_major(type, pattern.indices.shape(), compiler.target().device()), stream);
  plain.replaced.push_back(std::exchange(**result, pattern));
  (*result)->values = values;
  return {argument.name, values.view()};
}

void ExpandedPlan::translate(Arguments arguments, PlainArguments& run, Stream stream,
                             bool gives_results) const {
  std::vector<Argument>& plain = run.list;
  for (const Argument& argument : arguments) {
    const int parameter = signature().find_parameter(argument.name);
    if (parameter < 0 && signature().find_size(argument.name) < 0) signature().unknown_name(argument.name);
    if (parameter >= 0 && signature().is_new(parameter)) {
      if (gives_results) plain.push_back(output_of(parameter, argument, run, stream));
      continue;
    }
    const size_t before = plain.size();
    for (const Part& part : expanded_->expansion.parts) {
      if (part.parameter != parameter) continue;
      if (plain.size() == before) require_planned_layout(parameter, argument);
      if (const auto taken = part_of(part, argument, signature().parameters[parameter]))
        plain.push_back(*taken);
    }
    if (plain.size() == before) plain.push_back(argument);
  }
  for (const auto& [name, values] : temporaries_) plain.emplace_back(name, values.view());
}

SparseMatrix ExpandedPlan::pattern_of(std::string_view output) const {
  const int parameter = signature().require_parameter(output);
  if (!signature().is_new(parameter)) signature().refuse(parameter, "is not a sparse output");
  return patterns_.at(parameter);
}

void ExpandedPlan::require_settable(std::string_view name) const {
  const int parameter = signature().require_parameter(name);
  if (std::ranges::count(expanded_->expansion.parts, parameter, &Part::parameter) > 0)
    signature().refuse(
        parameter,
        "cannot be given new values as a constant; plan it as not constant, and pass its values to each run");
  for (const coiteration::Stage& stage : expanded_->expansion.stages) {
    if (!depends_on(stage, signature().parameters[parameter])) continue;
    signature().refuse(
        parameter,
        fmt::format("cannot be given new values, since the pattern of '{}' depends on them; make a new plan",
                    stage.subject->name));
  }
}

size_t ExpandedPlan::memory_bytes() const {
  size_t bytes = 0;
  for (const auto& [name, values] : temporaries_) bytes += stretch_of(values).bytes;
  for (const auto& [parameter, pattern] : patterns_)
    bytes += stretch_of(pattern.offsets).bytes + stretch_of(pattern.indices).bytes;
  return bytes;
}

}  // namespace sparloom::driver
