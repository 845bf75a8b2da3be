#include "frontend/driver/run/planner.h"

#include <fmt/format.h>

#include <algorithm>

#include "frontend/driver/call/facts.h"
#include "frontend/driver/call/layout.h"
#include "frontend/driver/call/transfer.h"
#include "frontend/driver/compile/stopwatch.h"
#include "frontend/driver/run/direct_call.h"
#include "ir/traverse.h"

namespace sparloom::driver {
namespace {

// Fewer indices than this are quicker to download than to check with a kernel.
constexpr int64_t kFewestCheckedOnDevice = 1 << 21;

}  // namespace

Planner::Planner(Compiler& compiler, const Binding& arguments, Stream stream, Life life)
    : compiler_(compiler),
      stream_(stream),
      life_(life),
      survey_(compiler.signature(), arguments, compiler.backend(), stream,
              [this](const DenseView& indices, int64_t limit) { return passes_on_device(indices, limit); }),
      inspector_(survey_) {}

bool Planner::passes_on_device(const DenseView& indices, int64_t limit) {
  if (indices.shape[0] < kFewestCheckedOnDevice) return false;
  Compiler& checker =
      compiler_.helper(fmt::format("kernel count_bad_indices(indices: {}[Z], limit: i64) -> (bad: i64[]) {{\n"
                                   "  bad[] = sum(indices[p] < 0 or indices[p] >= limit for p)\n"
                                   "}}\n",
                                   name_of(indices.type)));
  const Array bad =
      allocate_like(compiler_.backend(), row_major(Type::i64, {}, indices.device), stream_, true);
  const std::vector<Argument> arguments = {{"indices", indices}, {"limit", limit}, {"bad", bad.view()}};
  const Stopwatch compiling;
  checker.variant_for_call(
      direct_facts(checker.signature(), bind_arguments(checker.signature(), arguments, indices.device)));
  seconds_compiling_ += compiling.seconds();
  call_directly(checker, arguments, stream_);
  return integer_at(fetch(compiler_.backend(), bad, stream_), 0) == 0;
}

Memory Planner::upload(const std::shared_ptr<const inspect::Table>& table) {
  if (const auto found = uploaded_.find(table); found != uploaded_.end()) return found->second;
  Memory memory = {nullptr, table->size, table->bytes()};
  if (memory.bytes == 0) return memory;

  backend::Backend& backend = compiler_.backend();
  const bool usable_as_it_is = compiler_.target().device().is_host() &&
                               !compiler_.options().allocator.allocate && table->elements.owner();
  memory.data = usable_as_it_is ? table->elements.owner()
                                : backend.allocate(memory.bytes, stream_, life_ == Life::OneCall);
  if (table->indices_of) {
    const DenseView& indices = survey_.binding().parameters[*table->indices_of].indices;
    backend.copy(memory.data.get(), indices.data, memory.bytes, stream_);
  } else if (const void* original = survey_.original_of(table->elements);
             original != nullptr && !usable_as_it_is) {
    backend.copy(memory.data.get(), original, memory.bytes, stream_);
  } else if (!usable_as_it_is) {
    backend.upload(memory.data.get(), table->elements.data(), memory.bytes, stream_);
  }
  return uploaded_[table] = memory;
}

Resources Planner::prepare(const ir::Module& module, const Binding& binding) {
  for (const int parameter : scalars_fixed_by(compiler_.signature(), module)) {
    if (!survey_.binding().parameters[parameter].given) {
      compiler_.signature().refuse(parameter, "has no argument, and the plan's tables depend on it");
    }
  }
  Resources resources = {survey_.environment(module)};
  add_bound_scalars(module, binding, resources.environment);
  for (const inspect::Finding& finding : inspector_.run(module.setup, resources.environment)) {
    if (takes(module.setup, finding.buffer) || takes(module.run, finding.buffer)) {
      resources.memory[finding.buffer] = upload(finding.table);
    }
  }
  if (life_ == Life::OneCall) {
    runtime::WorkspaceBlock(module, resources).take(compiler_.backend(), stream_);
  } else {
    runtime::allocate_workspaces(compiler_.backend(), module, resources, stream_);
  }
  resources.environment.load = nullptr;  // the survey ends before the resources do
  return resources;
}

std::vector<int> scalars_fixed_by(const Signature& signature, const ir::Module& module) {
  std::set<ir::Var> used;
  for (const ir::Inspection& inspection : ir::steps_of<ir::Inspection>(module.setup)) {
    for (const ir::Expr& expr : inspect::exprs_of(inspection)) used.merge(ir::free_vars(expr));
  }
  for (const ir::Workspace& workspace : ir::steps_of<ir::Workspace>(module.setup)) {
    for (const ir::Expr& extent : workspace.buffer->shape) used.merge(ir::free_vars(extent));
  }
  std::vector<int> fixed;
  for (int at = 0; at < signature.count(); ++at) {
    if (used.contains(signature.program.parameters[at].scalar)) fixed.push_back(at);
  }
  for (const ir::ScalarBinding& scalar : module.scalars) {
    if (scalar.source == ir::ScalarBinding::Source::Scalar && used.contains(scalar.var)) {
      fixed.push_back(scalar.index);
    }
  }
  return fixed;
}

bool takes(const std::vector<ir::Step>& steps, const ir::Buffer& buffer) {
  return std::ranges::any_of(ir::steps_of<ir::Launch>(steps), [&](const ir::Launch& launch) {
    return std::ranges::count(launch.buffers, buffer, &ir::LaunchBuffer::buffer) > 0;
  });
}

void mark_constants(const Signature& signature, const std::vector<std::string>& names, Binding& binding) {
  for (const std::string& name : names) {
    const int parameter = signature.require_parameter(name);
    if (signature.is_written(parameter))
      signature.refuse(parameter, "is written by the kernel, so it cannot be constant");
    if (!binding.parameters[parameter].given)
      signature.refuse(parameter, "is constant, but it has no argument");
    binding.parameters[parameter].constant = true;
  }
  for (int at = 0; at < signature.count(); ++at) {
    Bound& bound = binding.parameters[at];
    bound.constant = bound.constant || (bound.given && signature.is_extent[at]);
    if (bound.constant && signature.has_values(at)) bound.values = snapshot_layout(bound.values);
  }
}

void assume_layouts(const Signature& signature, Survey& survey, Device device, Binding& binding) {
  for (int at = 0; at < signature.count(); ++at) {
    Bound& bound = binding.parameters[at];
    if (bound.given || signature.parameters[at].kind == Parameter::Kind::scalar) continue;
    bound.values = row_major(signature.parameters[at].type, survey.shape_of(at), device);
    bound.shaped = true;
  }
}

}  // namespace sparloom::driver
