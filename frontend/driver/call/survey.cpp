#include "frontend/driver/call/survey.h"

#include <fmt/format.h>

#include <algorithm>

#include "frontend/driver/call/layout.h"
#include "frontend/driver/call/sizes.h"
#include "frontend/driver/call/transfer.h"
#include "ir/effects.h"
#include "ir/traverse.h"

namespace sparloom::driver {
namespace {

// A ragged tensor without the axes that are the same in every block, and the product of their extents.
struct UnevenPart {
  ir::BufferNode tensor;
  int64_t factor = 1;
};

std::optional<UnevenPart> uneven_part(const ir::BufferNode& tensor, const ir::Environment& known) {
  const auto* ragged = std::get_if<ir::Ragged>(&tensor.storage);
  if (ragged == nullptr) return {};
  UnevenPart part = {tensor};
  part.tensor.shape.resize(1);
  for (const ir::Expr& extent : std::span(tensor.shape).subspan(1)) {
    if (ir::uses(extent, ragged->group) || !ir::effects_of(extent).reads.empty() ||
        !is_known(extent, known)) {
      part.tensor.shape.push_back(extent);
    } else if (__builtin_mul_overflow(part.factor, ir::evaluate(extent, known), &part.factor) ||
               part.factor <= 0) {
      return {};
    }
  }
  return part;
}

// The length of a ragged tensor, if that of another implies it. The run checks both against the extents.
std::optional<int64_t> implied_length(const ir::BufferNode& wanted, const ir::BufferNode& given,
                                      int64_t length, const ir::Environment& known) {
  if (ir::have_same_blocks(wanted, given)) return length;
  const auto ours = uneven_part(wanted, known);
  const auto theirs = uneven_part(given, known);
  if (!ours || !theirs || !ir::have_same_blocks(ours->tensor, theirs->tensor) ||
      length % theirs->factor != 0 || __builtin_mul_overflow(length / theirs->factor, ours->factor, &length))
    return {};
  return layout_fault({.type = public_type(wanted.type), .shape = {length}}).empty() ? std::optional(length)
                                                                                     : std::nullopt;
}

// Of an array with one axis and no gaps.
DenseView part_of(DenseView array, int64_t begin, int64_t end) {
  if (end > begin) array.data = static_cast<const char*>(array.data) + begin * size_in_bytes(array.type);
  array.shape = {end - begin};
  return array;
}

}  // namespace

inspect::Integers Survey::fetch_integers(const DenseView& view) {
  const Array array = fetch(backend_, view, stream_);
  return {ir_type(view.type), element_count(view.shape), array.data(),
          view.device.is_host() ? nullptr : std::make_shared<Array>(array)};
}

inspect::Pattern& Survey::pattern(int parameter) {
  if (const auto found = patterns_.find(parameter); found != patterns_.end()) return found->second;
  const Bound& bound = binding_.parameters[parameter];
  if (!bound.given) signature_.refuse(parameter, "has no argument, and a plan needs its pattern");

  const ir::Parameter& declared = signature_.program.parameters[parameter];
  inspect::Pattern pattern(
      {declared.name, declared.span, std::get<ir::Sparse>(declared.tensor->storage).format, bound.rows,
       bound.columns, bound.indices.shape[0]},
      fetch_integers(bound.offsets), [this, &bound](int64_t begin, int64_t end) {
        return fetch_integers(part_of(bound.indices, begin, end));
      });
  pattern.validate_offsets();

  const int axis = pattern.index_axis();
  const bool stays_on_device = passes_on_device_ && !bound.indices.device.is_host() &&
                               pattern.is_compressed() &&
                               !signature_.walked_axes[parameter][ir::axis_across(axis)];
  if (!stays_on_device ||
      !passes_on_device_(part_of(bound.indices, pattern.begin(), pattern.end()), pattern.extent(axis)))
    pattern.validate_indices();
  return patterns_.emplace(parameter, std::move(pattern)).first->second;
}

const void* Survey::original_of(const inspect::Integers& table) const {
  for (const auto& [parameter, pattern] : patterns_) {
    if (pattern.offsets().data() == table.data() && pattern.offsets().bytes() == table.bytes())
      return binding_.parameters[parameter].offsets.data;
  }
  return nullptr;
}

ir::Type Survey::index_type(int parameter) const {
  return ir_type(binding_.parameters[parameter].indices.type);
}

int Survey::parameter_of(const ir::Buffer& tensor) const {
  for (int at = 0; at < signature_.count(); ++at) {
    if (signature_.program.parameters[at].tensor == tensor) return at;
  }
  if (const auto found = module_arrays_.find(tensor); found != module_arrays_.end()) return found->second;
  // A pass may have remade the buffer with what the facts say of it. Parameters' names are unique.
  const int named = signature_.find_parameter(tensor->name);
  if (named < 0) throw ir::InternalError("the host cannot read '" + tensor->name + "'");
  return named;
}

const DenseView& Survey::on_host(int parameter) {
  auto found = host_copies_.find(parameter);
  if (found == host_copies_.end()) {
    const Bound& bound = binding_.parameters[parameter];
    if (!bound.given) signature_.refuse(parameter, "has no argument, and a shape depends on it");
    found = host_copies_.emplace(parameter, fetch(backend_, bound.values, stream_)).first;
  }
  return found->second.view();
}

std::optional<inspect::Integers> Survey::flat_elements(const ir::Buffer& tensor) {
  const DenseView& view = on_host(parameter_of(tensor));
  if (!is_row_major(view)) return {};
  const int64_t count = element_count(view.shape);
  if (view.type == Type::i32 || view.type == Type::i64)
    return inspect::Integers(ir_type(view.type), count, view.data, nullptr);
  inspect::Integers widened(ir::Type::I64, count);
  for (int64_t at = 0; at < count; ++at) widened.set(at, integer_at(view, at));
  return widened;
}

int64_t Survey::load(const ir::Buffer& tensor, std::span<const int64_t> indices) {
  const int parameter = parameter_of(tensor);
  const DenseView& view = on_host(parameter);
  if (indices.size() != view.shape.size()) throw ir::InternalError("the host reads dense tensors alone");
  int64_t offset = 0;
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    if (indices[axis] < 0 || indices[axis] >= view.shape[axis]) {
      throw ir::UserError(ir::ErrorKind::Data, signature_.program.parameters[parameter].span,
                          fmt::format("index {} is out of range for axis {} of '{}', which has extent {}",
                                      indices[axis], axis, tensor->name, view.shape[axis]));
    }
    offset += indices[axis] * view.strides[axis];
  }
  return integer_at(view, offset);
}

bool Survey::knows_blocks(int parameter) const {
  const ir::Buffer& tensor = signature_.program.parameters[parameter].tensor;
  ir::Environment known = binding_.environment;
  known.values[std::get<ir::Ragged>(tensor->storage).group] = 0;
  return std::ranges::all_of(tensor->shape, [&](const ir::Expr& extent) {
    return is_known(extent, known) &&
           std::ranges::all_of(ir::effects_of(extent).reads, [&](const ir::Buffer& read) {
             return binding_.parameters[parameter_of(read)].given;
           });
  });
}

const inspect::Blocks& Survey::blocks(int parameter) {
  if (const auto found = blocks_.find(parameter); found != blocks_.end()) return found->second;
  const ir::Parameter& declared = signature_.program.parameters[parameter];
  const std::vector<ir::Expr>& shape = declared.tensor->shape;
  const ir::Var& group = std::get<ir::Ragged>(declared.tensor->storage).group;
  for (const ir::Expr& extent : shape) {
    for (const ir::Var& var : ir::free_vars(extent)) {
      if (var != group && !binding_.environment.values.contains(var)) refuse_open_size(signature_, var);
    }
  }
  inspect::Blocks blocks = inspect::sum_extents({group, shape[0], {shape.begin() + 1, shape.end()}},
                                                environment(), declared.name, declared.span);
  const int64_t total = blocks.offsets[blocks.offsets.size() - 1];
  const Bound& bound = binding_.parameters[parameter];
  if (bound.given && bound.values.shape[0] != total) {
    signature_.refuse(
        parameter, fmt::format("has {} elements, but its blocks add up to {}", bound.values.shape[0], total));
  }
  if (const std::string fault = layout_fault({.type = public_type(declared.tensor->type), .shape = {total}});
      !fault.empty()) {
    signature_.refuse(parameter, fault);
  }
  return blocks_.emplace(parameter, std::move(blocks)).first->second;
}

Extents Survey::shape_of(int parameter) {
  signature_.require_shape(parameter);
  const Parameter::Kind kind = signature_.parameters[parameter].kind;
  if (kind != Parameter::Kind::ragged) return view_shape(signature_, binding_, parameter);
  // Another ragged argument's length is tried first, because reading the extents would wait for a GPU.
  for (int other = 0; other < signature_.count(); ++other) {
    const Bound& bound = binding_.parameters[other];
    const ir::Buffer& tensor = signature_.program.parameters[other].tensor;
    if (other == parameter || !bound.given || signature_.parameters[other].kind != kind) continue;
    if (const auto length = implied_length(*signature_.program.parameters[parameter].tensor, *tensor,
                                           bound.values.shape[0], binding_.environment))
      return {*length};
  }
  const inspect::Integers& offsets = blocks(parameter).offsets;
  return {offsets[offsets.size() - 1]};
}

ir::Environment Survey::environment() {
  return {binding_.environment.values, [this](const ir::Buffer& tensor, std::span<const int64_t> indices) {
            return load(tensor, indices);
          }};
}

ir::Environment Survey::environment(const ir::Module& module) {
  for (const ir::ArrayBinding& array : module.arrays) {
    if (array.part == ir::ArrayBinding::Part::Values) module_arrays_[array.buffer] = array.parameter;
  }
  return environment();
}

void add_bound_scalars(const ir::Module& module, const Binding& binding, ir::Environment& environment) {
  using Source = ir::ScalarBinding::Source;
  for (const ir::ScalarBinding& scalar : module.scalars) {
    if (scalar.source == Source::Size) {
      if (const auto& size = binding.sizes[scalar.index]) environment.values[scalar.var] = *size;
      continue;
    }
    const Bound& bound = binding.parameters[scalar.index];
    if (!bound.shaped || ir::is_float(scalar.var->type)) continue;
    environment.values[scalar.var] = scalar.source == Source::Scalar   ? bound.scalar.integer
                                     : scalar.source == Source::Stride ? bound.values.strides[scalar.axis]
                                                                       : bound.values.shape[0];
  }
}

}  // namespace sparloom::driver
