// What a kernel declares, for a host that works out shapes by itself or stores the kernel.
#include <algorithm>

#include "frontend/driver/call/sizes.h"
#include "frontend/driver/plan/plan.h"
#include "frontend/dsl/access.h"
#include "frontend/dsl/state.h"
#include "frontend/errors/errors.h"
#include "ir/build.h"
#include "ir/traverse.h"
#include "runtime/inspect/tables.h"
#include "sparloom/tools.h"

namespace sparloom::tools {
namespace {

void add_in_postfix(const ir::Expr& extent, std::vector<std::string>& words) {
  ir::for_each_child(extent, [&](const ir::Expr& child) { add_in_postfix(child, words); });
  if (const auto value = ir::as_integer(extent)) words.push_back(std::to_string(*value));
  if (const ir::Var size = ir::as_var(extent)) words.push_back(size->name);
  if (const auto* node = extent.as<ir::Binary>())
    words.push_back(std::string(ir::kBinaryOps[node->op].word) + "()");
}

}  // namespace

std::pair<std::string, std::string> source_of(const Program& program) {
  const std::shared_ptr<const ir::Source>& source = written_kernel(program).name.span.source;
  return source ? std::pair(source->text, source->name) : std::pair<std::string, std::string>();
}

Program with_edge_lists(const Program& program, const std::vector<std::string>& matrices) {
  auto state = std::make_shared<Program::State>(program.state());
  for (lang::syntax::Parameter& parameter : state->kernel.parameters) {
    if (std::ranges::count(matrices, parameter.name.text) > 0)
      parameter.sparse.format = ir::SparseFormat::Coo;
  }
  state->checked.reset();
  return Program(std::move(state));
}

std::vector<std::pair<std::string, int64_t>> sizes_of(const Plan& plan) {
  return guarded([&] {
    const driver::PlanCore& core = driver::core_of(plan);
    std::vector<std::pair<std::string, int64_t>> sizes;
    for (const ir::Var& size : core.kernel()->compiler.signature().program.sizes)
      sizes.emplace_back(size->name, core.binding().sizes.at(sizes.size()).value_or(0));
    return sizes;
  });
}

std::vector<std::vector<std::string>> declared_extents(const Kernel& kernel, std::string_view parameter) {
  return guarded([&] {
    const driver::Signature& signature = kernel.state().compiler.signature();
    const ir::Buffer& tensor = signature.program.parameters[signature.require_parameter(parameter)].tensor;
    std::vector<std::vector<std::string>> extents;
    if (!tensor || std::holds_alternative<ir::Ragged>(tensor->storage)) return extents;
    for (size_t axis =
             std::holds_alternative<ir::Like>(tensor->storage) ? ir::pattern_of(tensor)->shape.size() : 0;
         axis < tensor->shape.size(); ++axis)
      add_in_postfix(tensor->shape[axis], extents.emplace_back());
    return extents;
  });
}

bool shape_uses(const Kernel& kernel, std::string_view parameter, std::string_view size) {
  return guarded([&] {
    const driver::Signature& signature = kernel.state().compiler.signature();
    const int found = signature.find_size(size);
    return found >= 0 && signature.shape_uses(signature.require_parameter(parameter), found);
  });
}

Extents declared_shape(const Kernel& kernel, std::string_view parameter, Arguments arguments) {
  return guarded([&] {
    const driver::Signature& signature = kernel.instance(arguments).state().compiler.signature();
    const int found = signature.require_parameter(parameter);
    signature.require_shape(found);
    return driver::declared_shape(signature, driver::bind_arguments(signature, arguments, std::nullopt),
                                  found);
  });
}

Extents known_extents(const Kernel& kernel, std::string_view parameter, Arguments arguments) {
  return guarded([&] {
    const driver::Signature& signature = kernel.instance(arguments).state().compiler.signature();
    const driver::Binding binding = driver::bind_arguments(signature, arguments, std::nullopt);
    const int found = signature.require_parameter(parameter);
    signature.require_shape(found);
    Extents extents;
    for (const ir::Expr& declared : signature.program.parameters[found].tensor->shape) {
      const bool is_known = driver::is_known(declared, binding.environment);
      extents.push_back(is_known ? inspect::evaluate_exactly(declared, binding.environment).value_or(-1)
                                 : -1);
    }
    return extents;
  });
}

std::optional<std::string> first_open_size(const Kernel& kernel, Arguments arguments) {
  return guarded([&]() -> std::optional<std::string> {
    const driver::Signature& signature = kernel.instance(arguments).state().compiler.signature();
    const driver::Binding binding = driver::bind_arguments(signature, arguments, std::nullopt);
    for (size_t at = 0; at < binding.sizes.size(); ++at) {
      if (!binding.sizes[at]) return signature.program.sizes[at]->name;
    }
    return std::nullopt;
  });
}

}  // namespace sparloom::tools
