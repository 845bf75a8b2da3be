#include "frontend/driver/plan/variants.h"

#include <algorithm>

#include "frontend/driver/plan/shared_tables.h"
#include "frontend/driver/run/planner.h"
#include "runtime/process/fork.h"

namespace sparloom::driver {
namespace {

std::vector<ir::Workspace> workspaces_of_runs(const Compiled& compiled) {
  std::vector<ir::Workspace> workspaces = scratch_of(compiled.module);
  if (compiled.stand_ins.run) workspaces.push_back({compiled.stand_ins.run});
  return workspaces;
}

}  // namespace

PlanVariants::PlanVariants(Compiler& compiler, const std::shared_ptr<const Compiled>& first,
                           const std::shared_ptr<const Compiled>& any_size, const Binding& planned,
                           const RunShapes* shapes, Resources& resources, Stream stream)
    : compiler_(compiler),
      planned_(planned),
      shapes_(shapes),
      first_(first),
      any_size_(any_size->facts),
      scratch_(compiler.backend()),
      largest_(planned.sizes.size()) {
  scratch_.adopt(workspaces_of_runs(*first), resources);
  add(first, resources, false, stream);
  if (any_size != first) add(any_size, resources, false, stream);
  if (shapes_ != nullptr) reserve_for_largest(stream);
}

PlanVariants::Variant& PlanVariants::add(const std::shared_ptr<const Compiled>& compiled,
                                         const Resources& resources, bool takes_misaligned, Stream stream) {
  const ir::Module& module = compiled->module;
  compiler_.warnings().add_all(module.warnings);
  Variant variant = {.compiled = compiled, .takes_misaligned = takes_misaligned};
  {
    const runtime::ForkGuard guard;
    variant.workspaces = workspaces_of_runs(*compiled);
    variant.resources = tables_for(module, first_->module, resources);
  }
  add_bound_scalars(module, binding(), variant.resources.environment);
  scratch_.lend(variant.workspaces, variant.resources, stream);
  const runtime::ForkGuard guard;  // a child must find the variant whole, or not at all
  variant.launcher.emplace(
      make_launcher(compiler_, *compiled, Launcher::Phase::Run, binding(), variant.resources));
  return variants_.emplace_back(std::move(variant));
}

PlanVariants::Variant& PlanVariants::compile_another(bool aligned, Stream stream) {
  const Signature& signature = compiler_.signature();
  ir::Facts facts =
      shapes_ != nullptr ? widened_for(any_size_, signature, shapes_->sizes(), binding()) : any_size_;
  for (int at = 0; at < signature.count() && !aligned; ++at) {
    if (signature.has_values(at) && !planned_.parameters[at].constant)
      facts.tensors[at].alignment = size_in_bytes(signature.parameters[at].type);
  }
  const std::shared_ptr<const Compiled> compiled = compile_for_same_tables(compiler_, *first_, facts);
  if (!compiled) {
    throw ir::UserError(ir::ErrorKind::Argument, signature.program.span,
                        "the plan's schedule and tables cannot serve the sizes, strides or alignment of this "
                        "run; make a plan with these arguments");
  }
  return add(compiled, variants_.front().resources, !aligned, stream);
}

// Makes room for all the dynamic sizes at their largest together, so that no later run below those allocates.
void PlanVariants::reserve_for_largest(Stream stream) {
  const auto largest = [&](int size) {
    return std::max({largest_[size], binding().sizes[size].value_or(0), int64_t{1}});
  };
  if (std::ranges::all_of(shapes_->sizes(), [&](int size) { return largest(size) == largest_[size]; }))
    return;
  if (compiler_.backend().is_capturing(stream)) return;
  try {
    for (Variant& variant : variants_) {
      for (const ir::ScalarBinding& scalar : variant.compiled->module.scalars) {
        if (scalar.var->dynamic) variant.resources.environment.values[scalar.var] = largest(scalar.index);
      }
      scratch_.lend(variant.workspaces, variant.resources, stream);
    }
  } catch (const ir::UserError& error) {
    // The run itself may need far less.
    if (error.kind == ir::ErrorKind::OutOfMemory) return;
    throw;
  }
  for (const int size : shapes_->sizes()) largest_[size] = largest(size);
}

void PlanVariants::resize(Variant& variant, Stream stream) {
  if (shapes_ != nullptr) reserve_for_largest(stream);
  add_bound_scalars(variant.compiled->module, binding(), variant.resources.environment);
  scratch_.lend(variant.workspaces, variant.resources, stream);
  resize_launcher(*variant.launcher, *variant.compiled, binding(), variant.resources);
  variant.sized_at = changes();
}

Launcher& PlanVariants::choose_launcher(bool aligned, Stream stream) {
  const auto found = std::ranges::find_if(variants_, [&](const Variant& variant) {
    return (aligned || variant.takes_misaligned) &&
           (shapes_ == nullptr ||
            holds_for(variant.compiled->facts, shapes_->sizes(), shapes_->resized(), binding()));
  });
  Variant& variant = found != variants_.end() ? *found : compile_another(aligned, stream);
  if (variant.sized_at != changes()) resize(variant, stream);
  if (shapes_ != nullptr) scratch_.note_run(stream);
  if (compiler_.target().device().is_host()) release_outgrown(stream);
  return *variant.launcher;
}

// With no dynamic size, the first launcher keeps the blocks that it was made with.
void PlanVariants::release_outgrown(Stream stream) {
  if (shapes_ != nullptr) scratch_.release_outgrown(stream);
}

}  // namespace sparloom::driver
