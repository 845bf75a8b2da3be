// A variant as files that a team can check in and build without the library.
#include "codegen/cuda/export.h"

#include <fmt/format.h>

#include "frontend/driver/tools/explain.h"
#include "frontend/errors/errors.h"

namespace sparloom::tools {
namespace {

void require_exportable(const driver::Report& report, const std::string& name) {
  const ir::Program& program = report.compiled->program;
  const auto refuse = [&](const std::string& message, const std::string& advice) {
    throw ir::UserError(ir::ErrorKind::Argument, program.span, message, {{{}, advice}});
  };
  if (report.options.backend != ir::Backend::Cuda)
    refuse("only CUDA can be exported", "compile it for a GPU");
  if (!codegen::cuda::is_export_name(name)) {
    refuse(fmt::format("'{}' cannot name exported functions", name),
           "a name is a C identifier that starts with a letter, and not with 'sl_'");
  }
  if (report.compiled->facts.planned) {
    refuse(
        fmt::format("'{}' cannot be exported, since a plan must build its tables on the host", program.name),
        report.for_one_call ? "'explain' lists them under Inspections" : "export its direct variant");
  }
}

}  // namespace

Exported Variant::exported(std::string name) const {
  return guarded([&] {
    const driver::Compiled& compiled = *state_->report.compiled;
    if (name.empty()) name = compiled.program.name;
    state_->require_no_library("exported");
    require_exportable(state_->report, name);
    ir::Module module = compiled.module;
    const ir::Buffer stand_in = driver::add_stand_ins(module).run;
    codegen::cuda::ExportedFiles files = codegen::cuda::generate_export(
        name, driver::assumed_gpu_line(state_->report, "// "),
        codegen::cuda::interface_of(compiled.program, compiled.facts, module), module, stand_in);
    return Exported{name, std::move(files.header), std::move(files.source)};
  });
}

}  // namespace sparloom::tools
