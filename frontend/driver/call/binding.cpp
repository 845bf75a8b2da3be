#include "frontend/driver/call/binding.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "frontend/driver/call/layout.h"
#include "frontend/driver/call/sizes.h"

namespace sparloom::driver {
namespace {

std::string_view name_of(Format format) {
  return format > Format::bsr ? "of no known format"
                              : ir::kFormats[static_cast<ir::SparseFormat>(format)].word;
}

// What is wrong with one array whatever it is for, as the rest of a sentence; else nothing.
std::string array_fault(const DenseView& view, int rank, std::optional<Device> device) {
  if (std::string fault = layout_fault(view); !fault.empty()) return fault;
  if (std::ssize(view.shape) != rank) {
    return fmt::format("must have rank {}, but its shape is {}", rank, to_text(view.shape));
  }
  if (element_count(view.shape) == 0) return {};
  if (device && view.device != *device) {
    return fmt::format("is on {}, but the kernel's arguments must be on {}", to_text(view.device),
                       to_text(*device));
  }
  if (view.data == nullptr) return fmt::format("has shape {} but no data", to_text(view.shape));
  if (reinterpret_cast<uintptr_t>(view.data) % size_in_bytes(view.type) != 0) {
    return fmt::format("is not aligned to its {}-byte elements", size_in_bytes(view.type));
  }
  return {};
}

DenseView checked_index_array(const Signature& signature, int parameter, const DenseView& view,
                              std::string_view array, std::optional<Device> device) {
  std::string fault = array_fault(view, 1, device);
  if (fault.empty() && view.type != Type::i32 && view.type != Type::i64) {
    // An array that was left unset has no type to speak of.
    if (view.shape[0] == 0) return row_major(Type::i32, {0}, view.device);
    fault = fmt::format("must be i32 or i64, not {}", sparloom::name_of(view.type));
  }
  if (!fault.empty()) signature.refuse(parameter, fmt::format("has an array of {} that {}", array, fault));
  return normalized(view);
}

std::string_view offsets_name(Format format) { return format == Format::coo ? "rows" : "offsets"; }

void bind_entry_values(const Signature& signature, int parameter, const DenseView& values,
                       std::optional<Device> device, Bound& bound) {
  bound.values = checked_values(signature, parameter, values, device);
  const Extents& shape = bound.values.shape;
  const Extents& block = signature.parameters[parameter].block;
  if (shape[0] != bound.indices.shape[0]) {
    signature.refuse(parameter, fmt::format("has {} indices but {} {}", bound.indices.shape[0], shape[0],
                                            block.empty() ? "values" : "blocks"));
  }
}

void bind_matrix(const Signature& signature, int parameter, const SparseView& matrix,
                 std::optional<Device> device, Bound& bound) {
  const Parameter& declared = signature.parameters[parameter];
  const SparseView checked = checked_pattern(signature, parameter, matrix, device);
  for (const DenseView* array : {&checked.offsets, &checked.indices}) {
    if (is_row_major(*array)) continue;
    signature.refuse(parameter,
                     fmt::format("has an array of {} that must have stride 1",
                                 array == &checked.offsets ? offsets_name(matrix.format) : "indices"));
  }
  bound.shape = {matrix.rows, matrix.columns};
  bound.rows = matrix.rows;
  bound.columns = matrix.columns;
  bound.offsets = checked.offsets;
  bound.indices = checked.indices;
  const int64_t entries = bound.indices.shape[0];
  if (declared.kind == Parameter::Kind::pattern) {
    bound.values = row_major(declared.type, {entries}, bound.indices.device);
    return;
  }
  bind_entry_values(signature, parameter, matrix.values, device, bound);
}

void check_list(const Signature& signature, int parameter, const CooView& list,
                std::optional<Device> device) {
  const int axes = signature.parameters[parameter].axes;
  if (std::ssize(list.shape) != axes || std::ranges::min(list.shape) < 0 ||
      std::ranges::max(list.shape) > kLargestCount)
    signature.refuse(parameter,
                     fmt::format("has {} axes, so it cannot have the shape {}", axes, to_text(list.shape)));
  std::string fault = array_fault(list.coordinates, 2, device);
  if (fault.empty() && list.coordinates.type != Type::i32 && list.coordinates.type != Type::i64)
    fault = fmt::format("must be i32 or i64, not {}", sparloom::name_of(list.coordinates.type));
  if (fault.empty() && list.coordinates.shape[0] != axes)
    fault = fmt::format("must have a row for each of its {} axes, but its shape is {}", axes,
                        to_text(list.coordinates.shape));
  if (!fault.empty()) signature.refuse(parameter, "has an array of coordinates that " + fault);
}

void bind_sparse(const Signature& signature, int parameter, const Argument& argument,
                 std::optional<Device> device, Binding& binding) {
  Bound& bound = binding.parameters[parameter];
  if (signature.is_new(parameter)) {
    SparseMatrix* const* result = std::get_if<SparseMatrix*>(&argument.value);
    if (result == nullptr || *result == nullptr)
      signature.refuse(parameter,
                       "gets a new pattern, so its argument is the address of a matrix to fill in");
    if (std::ranges::count(binding.parameters, *result, &Bound::result) > 0)
      signature.refuse(parameter, "is given the same matrix as another output");
    bound.result = *result;
    return;
  }
  const auto* matrix = std::get_if<SparseView>(&argument.value);
  if (matrix != nullptr && signature.parameters[parameter].axes == 2)
    return bind_matrix(signature, parameter, *matrix, device, bound);
  bound.shape = checked_layout(signature, parameter, argument, device);
  const auto& list = std::get<CooView>(argument.value);
  bound.offsets = normalized(list.coordinates);
  bound.indices = row_major(list.coordinates.type, {list.coordinates.shape[1]}, list.coordinates.device);
  bind_entry_values(signature, parameter, list.values, device, bound);
}

void bind_parameter(const Signature& signature, int parameter, const Argument& argument,
                    std::optional<Device> device, Binding& binding) {
  Bound& bound = binding.parameters[parameter];
  if (bound.given) signature.refuse(parameter, "is given twice");
  bound.given = bound.shaped = true;
  if (const ir::Var& var = signature.program.parameters[parameter].scalar) {
    bound.scalar = checked_scalar(signature, parameter, argument);
    if (!ir::is_float(var->type)) binding.environment.values[var] = bound.scalar.integer;
  } else if (signature.is_matrix(parameter)) {
    bind_sparse(signature, parameter, argument, device, binding);
  } else {
    const auto* view = std::get_if<DenseView>(&argument.value);
    if (view == nullptr) signature.refuse(parameter, "must be a dense tensor");
    bound.values = checked_values(signature, parameter, *view, device);
  }
}

void bind_size(const Signature& signature, const Argument& argument, Binding& binding) {
  const int size = signature.find_size(argument.name);
  if (size < 0) signature.unknown_name(argument.name);
  binding.sizes[size] = checked_size(signature, argument, binding.sizes[size].has_value());
}

}  // namespace

int64_t checked_size(const Signature& signature, const Argument& argument, bool is_repeated) {
  const auto* value = std::get_if<int64_t>(&argument.value);
  const char* fault = value == nullptr                       ? "must be an integer"
                      : *value < 0 || *value > kLargestCount ? "must be from 0 to 2^60"
                      : is_repeated                          ? "is given twice"
                                                             : nullptr;
  if (fault != nullptr) {
    throw ir::UserError(ir::ErrorKind::Argument, signature.program.span,
                        fmt::format("the size {} {}", argument.name, fault));
  }
  return *value;
}

Scalar checked_scalar(const Signature& signature, int parameter, const Argument& argument) {
  const ir::Type type = ir_type(signature.parameters[parameter].type);
  const auto* integer = std::get_if<int64_t>(&argument.value);
  const auto* real = std::get_if<double>(&argument.value);
  if (integer == nullptr && real == nullptr) signature.refuse(parameter, "must be a number, not a tensor");
  if (ir::is_float(type)) {
    const double value = real != nullptr ? *real : static_cast<double>(*integer);
    const double rounded = ir::round_to(type, value);
    if (std::isinf(rounded) && !std::isinf(value)) {
      signature.refuse(parameter, fmt::format("is {}, which does not fit {}", value, ir::name_of(type)));
    }
    return {0, rounded};
  }
  if (real != nullptr) {
    signature.refuse(parameter,
                     fmt::format("is {}, but it must be an integer of type {}", *real, ir::name_of(type)));
  }
  if (!ir::range_of(type).contains({*integer, *integer})) {
    signature.refuse(parameter, fmt::format("is {}, which does not fit {}", *integer, ir::name_of(type)));
  }
  return {*integer, static_cast<double>(*integer)};
}

SparseView checked_pattern(const Signature& signature, int parameter, const SparseView& matrix,
                           std::optional<Device> device) {
  const Format format = signature.parameters[parameter].format;
  if (matrix.format != format) {
    signature.refuse(parameter, fmt::format("is declared {}, but the argument is {}", name_of(format),
                                            name_of(matrix.format)));
  }
  if (std::min(matrix.rows, matrix.columns) < 0 || std::max(matrix.rows, matrix.columns) > kLargestCount) {
    signature.refuse(parameter,
                     fmt::format("cannot have {} rows and {} columns", matrix.rows, matrix.columns));
  }
  SparseView checked = matrix;
  checked.offsets = checked_index_array(signature, parameter, matrix.offsets, offsets_name(format), device);
  checked.indices = checked_index_array(signature, parameter, matrix.indices, "indices", device);
  const int64_t entries = checked.indices.shape[0];
  const Extents& block = signature.parameters[parameter].block;
  if (const Extents& given = matrix.values.shape;
      !block.empty() && given.size() == 3 && (given[1] != block[0] || given[2] != block[1])) {
    signature.refuse(parameter,
                     fmt::format("is declared with blocks of {} by {}, but the argument's are {} by {}",
                                 block[0], block[1], given[1], given[2]));
  }
  if (!block.empty() && (matrix.rows % block[0] != 0 || matrix.columns % block[1] != 0)) {
    signature.refuse(parameter, fmt::format("is {} by {}, which blocks of {} by {} do not fill", matrix.rows,
                                            matrix.columns, block[0], block[1]));
  }
  const int64_t lines = format == Format::csc ? matrix.columns : matrix.rows / (block.empty() ? 1 : block[0]);
  const int64_t needed = format == Format::coo ? entries : lines + 1;
  if (checked.offsets.shape[0] != needed) {
    signature.refuse(parameter, fmt::format("is {} by {} with {} indices, so it needs {} {}, not {}",
                                            matrix.rows, matrix.columns, entries, needed,
                                            offsets_name(format), checked.offsets.shape[0]));
  }
  return checked;
}

Extents checked_layout(const Signature& signature, int parameter, const Argument& argument,
                       std::optional<Device> device) {
  if (signature.parameters[parameter].axes == 2) {
    const auto* matrix = std::get_if<SparseView>(&argument.value);
    if (matrix == nullptr) signature.refuse(parameter, "must be a sparse matrix");
    checked_pattern(signature, parameter, *matrix, device);
    return {matrix->rows, matrix->columns};
  }
  const auto* list = std::get_if<CooView>(&argument.value);
  if (list == nullptr)
    signature.refuse(parameter,
                     fmt::format("must be a COO tensor with {} axes", signature.parameters[parameter].axes));
  check_list(signature, parameter, *list, device);
  return list->shape;
}

DenseView checked_values(const Signature& signature, int parameter, const DenseView& view,
                         std::optional<Device> device) {
  const Parameter& declared = signature.parameters[parameter];
  if (const std::string fault = array_fault(view, declared.rank, device); !fault.empty()) {
    signature.refuse(parameter,
                     signature.is_matrix(parameter) ? "has an array of values that " + fault : fault);
  }
  if (view.type != declared.type) {
    signature.refuse(parameter, fmt::format("is declared {}, but the argument holds {}",
                                            sparloom::name_of(declared.type), sparloom::name_of(view.type)));
  }
  DenseView result = normalized(view);
  if (device) result.device = *device;
  if (signature.is_matrix(parameter) && declared.block.empty() && !is_row_major(result)) {
    signature.refuse(parameter, "has an array of values that must have stride 1");
  }
  if (signature.is_written(parameter)) {
    if (view.read_only)
      signature.refuse(parameter, "is written by the kernel, but the argument is read-only");
    if (overlaps_itself(result)) {
      signature.refuse(parameter,
                       fmt::format("is written by the kernel, but with strides {} its elements overlap",
                                   to_text(view.strides)));
    }
  }
  return result;
}

Binding bind_arguments(const Signature& signature, Arguments arguments, std::optional<Device> device) {
  Binding binding;
  binding.parameters.resize(signature.parameters.size());
  binding.sizes.resize(signature.program.sizes.size());
  for (const Argument& argument : arguments) {
    if (const int parameter = signature.find_parameter(argument.name); parameter >= 0) {
      bind_parameter(signature, parameter, argument, device, binding);
    } else {
      bind_size(signature, argument, binding);
    }
  }
  solve_sizes(signature, binding);
  return binding;
}

void require_parameters(const Signature& signature, const Binding& binding) {
  for (int at = 0; at < signature.count(); ++at) {
    if (!binding.parameters[at].given) signature.refuse(at, "has no argument");
  }
}

void require_structures(const Signature& signature, const Binding& binding) {
  for (int at = 0; at < signature.count(); ++at) {
    if (!binding.parameters[at].given && (signature.is_matrix(at) || signature.is_extent[at]) &&
        !signature.is_new(at))
      signature.refuse(at, "has no argument, and a plan needs every pattern and extent");
  }
}

void require_sizes(const Signature& signature, const Binding& binding) {
  for (size_t at = 0; at < binding.sizes.size(); ++at) {
    if (!binding.sizes[at]) refuse_open_size(signature, signature.program.sizes[at]);
  }
}

void refuse_overlap(const Signature& signature, int written, int other) {
  signature.refuse(written, fmt::format("is written by the kernel, but it overlaps '{}' in memory",
                                        signature.parameters[other].name));
}

void require_no_overlap(const Signature& signature, const Binding& binding) {
  for (int written = 0; written < signature.count(); ++written) {
    if (!signature.is_written(written) || !signature.has_values(written)) continue;
    const DenseView& target = binding.parameters[written].values;
    const Footprint footprint(target);
    const auto meets = [&](const DenseView& view) {
      return overlap(target.data, footprint, view.data, Footprint(view));
    };
    for (int other = 0; other < signature.count(); ++other) {
      const Bound& bound = binding.parameters[other];
      if ((other != written && signature.has_values(other) && meets(bound.values)) ||
          (signature.is_matrix(other) && (meets(bound.offsets) || meets(bound.indices)))) {
        refuse_overlap(signature, written, other);
      }
    }
  }
}

}  // namespace sparloom::driver
