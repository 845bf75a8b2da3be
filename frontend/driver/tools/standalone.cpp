// Gathers the arguments, tables and workspaces of one call, for a CUDA program that repeats it.
#include "codegen/cuda/standalone.h"

#include <fmt/format.h>

#include "frontend/driver/call/layout.h"
#include "frontend/driver/call/transfer.h"
#include "frontend/driver/run/planner.h"
#include "frontend/driver/tools/explain.h"
#include "frontend/errors/errors.h"
#include "ir/build.h"

namespace sparloom::driver {
namespace {

using codegen::cuda::Sample;
using codegen::cuda::SampleArray;
using Fill = SampleArray::Fill;

// nvcc takes minutes and gigabytes over more.
constexpr int64_t kMostEmbedded = int64_t{1} << 22;

class Sampler {
 public:
  Sampler(const Compiler& compiler, const Compiled& compiled, Arguments arguments)
      : signature_(compiler.signature()),
        backend_(compiler.backend()),
        compiled_(compiled),
        binding_(bind_arguments(signature_, arguments, std::nullopt)),
        survey_(signature_, binding_, backend_, nullptr) {}

  Sample take() {
    const ir::Module& module = compiled_.module;
    complete_binding();
    ir::Environment environment = survey_.environment(module);
    add_bound_scalars(module, binding_, environment);
    for (const inspect::Finding& finding : inspect::Inspector(survey_).run(module.setup, environment)) {
      if (is_used(finding.buffer)) sample_.arrays[finding.buffer] = table_of(*finding.table);
    }
    for (const ir::ArrayBinding& array : module.arrays) add_argument(array);
    for (const ir::Workspace& workspace : ir::steps_of<ir::Workspace>(module.setup)) {
      sample_.arrays[workspace.buffer] = {{0, runtime::elements_in(workspace.buffer, environment) - 1}};
    }
    add_scalars(environment);
    return std::move(sample_);
  }

 private:
  bool is_used(const ir::Buffer& buffer) const {
    return takes(compiled_.module.setup, buffer) || takes(compiled_.module.run, buffer);
  }

  void complete_binding() {
    require_sizes(signature_, binding_);
    for (int at = 0; at < signature_.count(); ++at) {
      Bound& bound = binding_.parameters[at];
      if (!bound.given && !tools::can_be_left_out(signature_.parameters[at])) {
        signature_.refuse(at, "has no argument, and a standalone program makes up only tensors of floats");
      }
      // A plan would read its own snapshot, which has no gaps.
      if (bound.given && compiled_.facts.tensors[at].constant && signature_.has_values(at) &&
          snapshot_layout(bound.values).strides != bound.values.strides) {
        bound.values = normalized(copies_.emplace_back(packed(fetch(backend_, bound.values, nullptr))));
      }
    }
    assume_layouts(signature_, survey_, Device::host(), binding_);
  }

  void count_embedded(int64_t elements) {
    embedded_ += elements;
    if (embedded_ <= kMostEmbedded) return;
    throw ir::UserError(
        ir::ErrorKind::Argument, {},
        fmt::format("a standalone program can hold {} numbers, and this one needs more", kMostEmbedded),
        {{{}, "leave out the tensors of floats, which it can make up, or give smaller inputs"}});
  }

  SampleArray embedded(const DenseView& view) {
    SampleArray array = {offsets_of(view), Fill::Given};
    count_embedded(array.offsets.high - array.offsets.low + 1);
    const Array host = fetch(backend_, view, nullptr);
    const Stretch stretch = stretch_of(host);
    // With negative strides, padding keeps the first element aligned.
    const int64_t padding = array.offsets.low & 15;
    array.offsets.low -= padding;
    array.bytes.assign(padding * size_in_bytes(view.type), '\0').append(stretch.start, stretch.bytes);
    return array;
  }

  SampleArray table_of(const inspect::Table& table) {
    if (!table.indices_of) {
      return embedded(
          row_major(public_type(table.type), {table.size}, Device::host(), table.elements.data()));
    }
    return embedded(binding_.parameters[*table.indices_of].indices);
  }

  void add_argument(const ir::ArrayBinding& array) {
    using Part = ir::ArrayBinding::Part;
    const Bound& bound = binding_.parameters[array.parameter];
    const bool is_output = array.part == Part::Values && signature_.is_written(array.parameter);
    if (!is_output && !is_used(array.buffer)) return;
    SampleArray& made = sample_.arrays[array.buffer];
    if (array.part != Part::Values) {
      made = embedded(array.part == Part::Offsets ? bound.offsets : bound.indices);
    } else if (signature_.parameters[array.parameter].role == Parameter::Role::output) {
      made = {offsets_of(bound.values)};
      made.offsets.low &= ~int64_t{15};
    } else {
      made = bound.given ? embedded(bound.values) : SampleArray{offsets_of(bound.values), Fill::Pattern};
    }
    made.is_output = is_output;
  }

  void add_scalars(const ir::Environment& environment) {
    for (const auto& [var, value] : environment.values) sample_.scalars[var] = ir::integer(value, var->type);
    for (const ir::ScalarBinding& scalar : compiled_.module.scalars) {
      const ir::Type type = scalar.var->type;
      if (!ir::is_float(type)) continue;
      const double value = ir::round_to(type, binding_.parameters[scalar.index].scalar.real);
      sample_.scalars[scalar.var] = ir::make_expr(ir::FloatConst{value}, type);
    }
  }

  const Signature& signature_;
  backend::Backend& backend_;
  const Compiled& compiled_;
  Binding binding_;
  Survey survey_;
  std::vector<Array> copies_;
  Sample sample_;
  int64_t embedded_ = 0;
};

}  // namespace
}  // namespace sparloom::driver

namespace sparloom::tools {

std::string Variant::standalone(Arguments arguments) const {
  return guarded([&] {
    if (state_->report.options.backend != ir::Backend::Cuda) {
      throw ir::UserError(ir::ErrorKind::Argument, {}, "only the CUDA target has a standalone program");
    }
    state_->require_no_library("a standalone program");
    const driver::Compiled& compiled = *state_->report.compiled;
    driver::Sampler sampler(state_->kernel.state().compiler, compiled, arguments);
    return driver::opening_comments(state_->report) +
           codegen::cuda::generate_standalone(compiled.module, sampler.take());
  });
}

bool can_be_left_out(const Parameter& parameter) {
  using Kind = Parameter::Kind;
  const bool is_tensor =
      parameter.kind == Kind::dense || parameter.kind == Kind::like || parameter.kind == Kind::ragged;
  return parameter.role == Parameter::Role::output ||
         (is_tensor && ir::is_float(driver::ir_type(parameter.type)));
}

}  // namespace sparloom::tools
