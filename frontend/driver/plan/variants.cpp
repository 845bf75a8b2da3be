#include "frontend/driver/plan/variants.h"

#include <algorithm>

#include "frontend/driver/plan/shared_tables.h"
#include "frontend/driver/run/planner.h"
#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/simplify.h"
#include "runtime/process/fork.h"

namespace sparloom::driver {
namespace {

// The bytes of an array when a size is 1 and no extent is 0.
ir::Expr bytes_at_one(const ir::Buffer& array, const ir::Var& size) {
  ir::Expr bytes = ir::integer(ir::size_in_bytes(array->type));
  for (const ir::Expr& extent : array->shape) {
    bytes = bytes * ir::maximum(ir::substitute(extent, {{size, ir::integer(1, size->type)}}), ir::integer(1));
  }
  return ir::rewrite_exprs(bytes, passes::fold_constants);
}

// After a failed check, a GPU goes on with index 0. If a dynamic size is 0 there is no such element, so the
// empty arrays get this memory in its place. Null if the module has no need of it.
ir::Buffer make_stand_in(const ir::Module& module) {
  const auto launches = [&] { return ir::steps_of<ir::Launch>(module.run); };
  if (std::ranges::all_of(launches(),
                          [](const ir::Launch& launch) { return ir::check_sites(launch).checks.empty(); }))
    return {};
  std::vector<ir::Expr> needs;
  for (const ir::ScalarBinding& size : module.scalars) {
    const auto uses_size = [&](const ir::Expr& extent) {
      return size.var->dynamic && ir::uses(extent, size.var);
    };
    for (const ir::Launch& launch : launches()) {
      for (const ir::LaunchBuffer& argument : launch.buffers) {
        if (std::ranges::none_of(argument.buffer->shape, uses_size)) continue;
        const ir::Expr need = bytes_at_one(argument.buffer, size.var);
        if (std::ranges::none_of(needs, [&](const ir::Expr& known) { return ir::same_expr(known, need); }))
          needs.push_back(need);
      }
    }
  }
  if (needs.empty()) return {};
  ir::Expr bytes = ir::integer(kPlaceholderBytes);
  for (const ir::Expr& need : needs) bytes = passes::fold_constants(ir::maximum(bytes, need));
  return ir::make_buffer({.name = "stand_in", .type = ir::Type::U8, .shape = {bytes}});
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
  scratch_.adopt(scratch_of(first->module), resources);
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
    variant.workspaces = scratch_of(module);
    if (shapes_ != nullptr && compiler_.ir_options().backend == ir::Backend::Cuda)
      variant.stand_in = make_stand_in(module);
    if (variant.stand_in) variant.workspaces.push_back({variant.stand_in});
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
  if (variant.stand_in)
    variant.launcher->set_placeholder(variant.resources.memory[variant.stand_in].data.get());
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
