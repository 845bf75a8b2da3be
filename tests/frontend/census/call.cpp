#include "tests/frontend/census/call.h"

#include <algorithm>

#include "frontend/driver/call/facts.h"
#include "frontend/lang/lang.h"
#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/pipeline.h"

namespace sparloom::census {
namespace {

bool is_ragged(const ir::Buffer& tensor) { return std::holds_alternative<ir::Ragged>(tensor->storage); }

// The arguments' shapes, with no memory behind them.
driver::Binding binding_of(const Call& call) {
  driver::Binding binding;
  for (const ir::Var& size : call.signature.program.sizes)
    binding.sizes.emplace_back(call.sizes.at(size->name));
  for (const ir::Parameter& parameter : call.signature.program.parameters) {
    driver::Bound& bound = binding.parameters.emplace_back(driver::Bound{.given = true});
    const ir::Buffer& tensor = parameter.tensor;
    if (!tensor || (!ir::pattern_of(tensor) && !is_ragged(tensor))) continue;
    bound.values = bound.offsets = bound.indices = {nullptr, i32, {call.entries(tensor)}, {1}};
    bound.shaped = is_ragged(tensor);
    bound.rows = call.extent(tensor->shape[0]);
  }
  return binding;
}

void add_what_a_plan_sees(const Call& call, ir::Facts& facts) {
  facts.planned = true;
  for (int at = 0; at < call.signature.count(); ++at) {
    const ir::Buffer& tensor = call.signature.program.parameters[at].tensor;
    for (int axis = 0; axis < 2 && call.signature.is_matrix(at); ++axis) {
      const int64_t lines = call.extent(tensor->shape[ir::axis_across(axis)]);
      facts.tensors[at].lines[axis] = {.longest = call.entries(tensor) / lines + 1, .cover_all = true};
    }
    if (!tensor || !is_ragged(tensor)) continue;
    for (const ir::Expr& extent : tensor->shape)
      facts.tensors[at].largest_extents.push_back(call.extent(extent));
  }
}

}  // namespace

Call::Call(std::string kernel, std::map<std::string, int64_t> sizes)
    : text(std::move(kernel)), signature(lang::parse_program(text, "census.loom")), sizes(std::move(sizes)) {}

int64_t Call::extent(const ir::Expr& expr) const {
  ir::Environment environment = {.load = [](const ir::Buffer&, auto) { return kLineLength; }};
  for (const ir::Var& var : ir::free_vars(expr)) environment.values[var] = 0;
  for (const ir::Var& size : signature.program.sizes) environment.values[size] = sizes.at(size->name);
  return ir::evaluate(expr, environment);
}

int64_t Call::entries(const ir::Buffer& tensor) const {
  if (is_ragged(tensor)) return static_cast<int64_t>(elements(tensor));
  const auto [fewer, more] = std::minmax({extent(tensor->shape[0]), extent(tensor->shape[1])});
  return std::min(fewer, kLineLength) * more;
}

double Call::elements(const ir::Buffer& tensor) const {
  const bool by_entries = static_cast<bool>(ir::pattern_of(tensor));
  double count = by_entries ? static_cast<double>(entries(tensor)) : 1;
  for (size_t axis = by_entries ? 2 : 0; axis < tensor->shape.size(); ++axis)
    count *= static_cast<double>(extent(tensor->shape[axis]));
  return count;
}

ir::Facts Call::facts(bool planned, const ir::Options& options) const {
  const ir::Program& program = signature.program;
  ir::Facts facts = driver::direct_facts(signature, binding_of(*this));
  if (!planned && !passes::needs_inspection(program, facts, options)) return facts;
  add_what_a_plan_sees(*this, facts);
  for (int at = 0; at < signature.count(); ++at) {
    const ir::Buffer& tensor = program.parameters[at].tensor;
    if (!tensor || signature.is_written(at)) continue;
    // A plan for one call may take any integers as constants.
    const bool holds_integers =
        std::holds_alternative<ir::Dense>(tensor->storage) && !ir::is_float(tensor->type);
    facts.tensors[at].constant =
        planned ? constant.contains(tensor->name) || signature.is_extent[at] : holds_integers;
  }
  if (!planned) return facts;
  constexpr int64_t kLargestExactSize = 4096;
  for (size_t at = 0; at < facts.sizes.size(); ++at) {
    const int64_t size = facts.sizes[at].estimate = sizes.at(program.sizes[at]->name);
    if (size <= kLargestExactSize && !signature.is_sparse_dimension[at]) facts.sizes[at].range = {size, size};
  }
  for (int at = 0; at < signature.count(); ++at) {
    const ir::Buffer& tensor = program.parameters[at].tensor;
    if (tensor && (ir::pattern_of(tensor) || is_ragged(tensor)))
      facts.tensors[at].entries.estimate = entries(tensor);
  }
  return facts;
}

}  // namespace sparloom::census
