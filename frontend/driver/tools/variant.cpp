// tools::Variant, which shows the source and the schedule of a call or a plan without running it.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "frontend/driver/call/dynamic.h"
#include "frontend/driver/call/facts.h"
#include "frontend/driver/call/layout.h"
#include "frontend/driver/call/sizes.h"
#include "frontend/driver/expand/answers.h"
#include "frontend/driver/plan/plan.h"
#include "frontend/driver/tools/explain.h"
#include "frontend/errors/errors.h"
#include "ir/text/print.h"
#include "passes/pipeline.h"
#include "runtime/process/fork.h"

namespace sparloom::tools {
namespace {

// Whether a plan could be made from these arguments, were they on the right device.
bool suffices_for_a_plan(const driver::Signature& signature, const driver::Binding& binding) {
  for (int at = 0; at < signature.count(); ++at) {
    if (!binding.parameters[at].given && (signature.is_matrix(at) || signature.is_extent[at])) return false;
  }
  return std::ranges::count(binding.sizes, std::optional<int64_t>()) == 0;
}

bool can_inspect(const driver::Signature& signature, const driver::Binding& binding,
                 const driver::Compiled& compiled) {
  for (int at = 0; at < signature.count(); ++at) {
    if (compiled.facts.tensors[at].constant && !binding.parameters[at].given) return false;
  }
  return suffices_for_a_plan(signature, binding) &&
         std::ranges::all_of(driver::scalars_fixed_by(signature, compiled.module),
                             [&](int at) { return binding.parameters[at].given; });
}

// The sizes alone may show that a tensor needs 64-bit offsets.
void assume_dense_layouts(const driver::Signature& signature, driver::Binding& binding) {
  const auto is_known = [&](const ir::Expr& extent) { return driver::is_known(extent, binding.environment); };
  for (int at = 0; at < signature.count(); ++at) {
    driver::Bound& bound = binding.parameters[at];
    if (bound.given || signature.parameters[at].kind != Parameter::Kind::dense ||
        !std::ranges::all_of(signature.program.parameters[at].tensor->shape, is_known))
      continue;
    bound.values = driver::row_major(signature.parameters[at].type,
                                     driver::view_shape(signature, binding, at), Device::host());
    bound.shaped = true;
  }
}

// Inspections run where they can, since grids and workspaces depend on what they count.
driver::Report preview(const driver::Compiler& compiler, const ir::Facts& facts,
                       const driver::Binding& binding, driver::Survey& survey) {
  driver::Report report = {std::make_shared<driver::Compiled>(compiler.lower(facts)), compiler.ir_options()};
  const ir::Module& module = report.compiled->module;
  report.environment = survey.environment(module);
  driver::add_bound_scalars(module, binding, report.environment);
  if (can_inspect(compiler.signature(), binding, *report.compiled)) {
    for (const inspect::Finding& finding : inspect::Inspector(survey).run(module.setup, report.environment)) {
      report.table_bytes[finding.buffer] = finding.table->bytes();
    }
  }
  report.environment.load = nullptr;
  return report;
}

Variant variant_of(const Kernel& kernel, driver::Report report) {
  return Variant(std::make_shared<Variant::State>(Variant::State{kernel, std::move(report)}));
}

// With the variants that its stages would use.
Variant with_stages(const Variant& values, const driver::Expanded& expanded,
                    const driver::SharedArguments* arguments) {
  auto state = std::make_shared<Variant::State>(values.state());
  for (const driver::Expanded::Stage& stage : expanded.stages) {
    for (const std::optional<Kernel>& kernel : {stage.prelude, stage.count, stage.fill}) {
      if (!kernel) continue;
      const std::vector<Argument> given =
          arguments != nullptr ? arguments->of(*kernel) : std::vector<Argument>();
      state->stages.push_back(Variant::direct(*kernel, given).state().report);
    }
  }
  const passes::coiteration::Expansion& expansion = expanded.expansion;
  state->needs_library = !expansion.stages.empty() || !expansion.parts.empty() || !expansion.answers.empty();
  return Variant(std::move(state));
}

// With no options, of a direct call.
Variant expanded_variant(driver::Compiler& compiler, Arguments arguments, const PlanOptions* options) {
  const driver::Signature& signature = compiler.signature();
  const driver::Binding binding = driver::bind_arguments(signature, arguments, std::nullopt);
  const driver::Expanded& expanded =
      driver::expansion_for(compiler, binding, options != nullptr ? options->stream : nullptr);
  const driver::SharedArguments shared(signature, binding, arguments, expanded.expansion);
  const std::vector<Argument> plain = shared.of(expanded.values);
  return with_stages(options != nullptr
                         ? Variant::planned(expanded.values, plain,
                                            driver::plain_options(signature, binding, expanded, *options))
                         : Variant::direct(expanded.values, plain),
                     expanded, &shared);
}

std::string after_pass(const driver::Report& report, std::string_view stage) {
  const std::vector<std::string> known = stages();
  if (std::ranges::count(known, stage) == 0) {
    throw ir::UserError(ir::ErrorKind::Argument, {},
                        fmt::format("there is no stage '{}'{}", stage, ir::did_you_mean(stage, known)),
                        {{{}, fmt::format("the stages are {}", fmt::join(known, ", "))}});
  }
  const runtime::ForkGuard guard;
  const driver::Compiled& compiled = *report.compiled;
  if (stage == known.front()) return ir::print(compiled.program);
  return ir::print(passes::compile(compiled.program, compiled.facts, report.options, stage));
}

}  // namespace

void Variant::State::require_no_library(std::string_view verb) const {
  if (!needs_library) return;
  const ir::Program& program = report.compiled->program;
  throw ir::UserError(
      ir::ErrorKind::Argument, program.span,
      fmt::format("'{}' cannot be {}: it takes the library to find a new pattern, to check that one is "
                  "sorted, or to pass blocks or a COO tensor",
                  program.name, verb));
}

std::vector<std::string> stages() {
  const runtime::ForkGuard guard;
  std::vector<std::string> names = passes::stage_names();
  names.insert(names.end(), {"ptx", "asm"});
  return names;
}

Variant Variant::direct(const Kernel& kernel, Arguments arguments) {
  const Kernel typed = kernel.instance(arguments);
  return guarded([&] {
    driver::Compiler& compiler = typed.state().compiler;
    if (compiler.expansions() != nullptr) return expanded_variant(compiler, arguments, nullptr);
    const driver::Signature& signature = compiler.signature();
    driver::Binding binding = driver::bind_arguments(signature, arguments, std::nullopt);
    driver::Survey survey(signature, binding, compiler.backend(), nullptr);
    assume_dense_layouts(signature, binding);
    ir::Facts facts = driver::direct_facts(signature, binding);
    if (passes::needs_inspection(signature.program, facts, compiler.ir_options())) {
      facts = driver::one_call_facts(signature, binding, survey);
    }
    driver::Report report = preview(compiler, facts, binding, survey);
    report.for_one_call = true;
    return variant_of(typed, std::move(report));
  });
}

Variant Variant::planned(const Kernel& kernel, Arguments arguments, const PlanOptions& options) {
  const Kernel typed = kernel.instance(arguments);
  return guarded([&] {
    driver::Compiler& compiler = typed.state().compiler;
    if (compiler.expansions() != nullptr) return expanded_variant(compiler, arguments, &options);
    const driver::Signature& signature = compiler.signature();
    driver::Binding binding = driver::bind_arguments(signature, arguments, std::nullopt);
    driver::Survey survey(signature, binding, compiler.backend(), options.stream);
    driver::mark_constants(signature, options.constant, binding);
    const driver::DynamicSizes dynamic = driver::dynamic_sizes(signature, options.dynamic, binding);
    if (suffices_for_a_plan(signature, binding)) {
      driver::assume_layouts(signature, survey, compiler.target().device(), binding);
    }
    const ir::Facts facts =
        driver::dynamic_facts(signature, binding, dynamic, driver::plan_facts(signature, binding, survey))
            .usual;
    return variant_of(typed, preview(compiler, facts, binding, survey));
  });
}

Variant Variant::of(const Plan& plan) {
  return guarded([&] {
    const driver::PlanCore& core = driver::core_of(plan);
    driver::Report report = {.compiled = core.compiled(),
                             .options = core.kernel()->compiler.ir_options(),
                             .environment = core.resources().environment,
                             .memory_bytes = plan.memory_bytes(),
                             .tuned = core.is_tuned(),
                             .warnings = core.warnings()};
    for (const auto& [buffer, memory] : core.resources().memory) report.table_bytes[buffer] = memory.bytes;
    const Variant values = variant_of(Kernel(core.kernel()), std::move(report));
    return plan.state().expanded ? with_stages(values, plan.state().expanded->expanded(), nullptr) : values;
  });
}

std::string Variant::source(std::string_view stage) const {
  return guarded([&] {
    std::vector<driver::Report> reports = state_->stages;
    reports.push_back(state_->report);
    if (!stage.empty() && stage != "ptx" && stage != "asm") {
      std::string text = driver::assumed_gpu_line(state_->report, "# ");
      for (const driver::Report& report : reports) text += after_pass(report, stage);
      return text;
    }
    std::vector<ir::Launch> launches;
    for (const driver::Report& report : reports)
      std::ranges::copy(report.compiled->module.launches(), std::back_inserter(launches));
    return driver::opening_comments(state_->report) +
           state_->kernel.state().compiler.backend().source(launches, stage);
  });
}

std::string Variant::explain() const {
  return guarded([&] {
    std::string text;
    for (const driver::Report& stage : state_->stages) text += driver::explain_as_text(stage) + "\n";
    return text + driver::explain_as_text(state_->report);
  });
}

std::string Variant::explain_json() const {
  return guarded([&] { return driver::explain_as_json(state_->report, state_->stages); });
}

std::vector<std::string> Variant::warnings() const {
  return guarded([&] {
    std::vector<std::string> reports;
    for (const ir::Note& note : driver::warnings_of(state_->report)) {
      reports.push_back(ir::render("warning", note.span, note.message));
    }
    return reports;
  });
}

}  // namespace sparloom::tools
