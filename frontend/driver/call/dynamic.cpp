#include "frontend/driver/call/dynamic.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "frontend/driver/call/facts.h"
#include "frontend/driver/call/layout.h"
#include "frontend/driver/call/sizes.h"
#include "ir/traverse.h"
#include "runtime/inspect/tables.h"

namespace sparloom::driver {
namespace {

constexpr int64_t kLikelySize = 128;  // for one that is planned at 0
constexpr int64_t kLargestNarrowSize = int64_t{1} << 30;
constexpr int64_t kLargestWideSize = int64_t{1} << 40;

[[noreturn]] void refuse_name(const Signature& signature, const std::string& name) {
  std::vector<std::string> sizes;
  sizes.reserve(signature.program.sizes.size());
  for (const ir::Var& size : signature.program.sizes) sizes.push_back(size->name);
  const int parameter = signature.find_parameter(name);
  if (parameter >= 0) signature.refuse(parameter, "is a parameter, and only a size can be dynamic");
  throw ir::UserError(ir::ErrorKind::Argument, signature.program.span,
                      fmt::format("'{}' has no size named '{}' to make dynamic{}", signature.program.name,
                                  name, ir::did_you_mean(name, sizes)));
}

// What a plan keeps of the parameter, as the rest of a sentence about it; else null.
const char* kept_part(const Signature& signature, const Binding& binding, int parameter) {
  if (signature.is_matrix(parameter)) return "has a pattern that depends";
  if (signature.parameters[parameter].kind == Parameter::Kind::ragged)
    return "has ragged extents that depend";
  if (signature.is_extent[parameter]) return "holds ragged extents, and its shape depends";
  return binding.parameters[parameter].constant ? "is constant, and its shape depends" : nullptr;
}

bool is_resized(const Signature& signature, const DynamicSizes& sizes, int parameter) {
  return std::ranges::any_of(sizes, [&](int size) { return signature.shape_uses(parameter, size); });
}

// For each axis of the view.
std::vector<bool> dynamic_axes(const Signature& signature, const DynamicSizes& sizes, int parameter) {
  std::vector<bool> axes(signature.parameters[parameter].rank);
  for (size_t axis = 0; axis < axes.size(); ++axis)
    axes[axis] = !sizes_on_axis(signature, sizes, parameter, axis).empty();
  return axes;
}

// A slice of a larger array is row-major only at its full size, so a stride that follows from a dynamic size
// is an argument.
std::vector<ir::StrideFacts> strides_of_row_major(const DenseView& view,
                                                  const std::vector<bool>& is_dynamic) {
  if (std::find(is_dynamic.begin() + 1, is_dynamic.end(), true) == is_dynamic.end()) return {};
  std::vector<ir::StrideFacts> strides(view.shape.size());
  int64_t fixed_part = 1;
  bool is_fixed = true;
  for (size_t axis = strides.size(); axis-- > 0;) {
    strides[axis] = {is_fixed && fixed_part == 1, vector_multiple_in(fixed_part, view.type)};
    is_fixed = is_fixed && !is_dynamic[axis];
    fixed_part *= is_dynamic[axis] ? 1 : view.shape[axis];
  }
  return strides;
}

// Facts that hold for the view, and for one with the same order of axes at any other sizes.
std::vector<ir::StrideFacts> strides_at_any_size(const DenseView& view, const std::vector<bool>& is_dynamic) {
  if (is_row_major(view)) return strides_of_row_major(view, is_dynamic);
  // A stride that is longer than a dynamic axis's may be that one times the size.
  int64_t shortest_dynamic = kLargestCount;
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (is_dynamic[axis])
      shortest_dynamic = std::min(shortest_dynamic, std::max<int64_t>(std::abs(view.strides[axis]), 1));
  }
  const bool has_unit = std::ranges::count(view.strides, 1) > 0;
  std::vector<ir::StrideFacts> strides;
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    const int64_t stride = view.strides[axis];
    if (is_dynamic[axis] && view.shape[axis] == 1) {  // which does not show its stride
      strides.push_back({!has_unit && axis + 1 == view.shape.size(), 1});
    } else {
      const int64_t factor = std::abs(stride) > shortest_dynamic ? shortest_dynamic : 0;
      strides.push_back({stride == 1, vector_multiple_in(stride | factor, view.type)});
    }
  }
  return strides;
}

bool has_strides(const DenseView& view, const std::vector<ir::StrideFacts>& strides) {
  if (strides.empty() || element_count(view.shape) == 0) return is_row_major(view);
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    const int64_t stride = view.strides[axis];
    if (view.shape[axis] > 1 && (strides[axis].unit ? stride != 1 : stride % strides[axis].multiple_of != 0))
      return false;
  }
  return true;
}

ir::Interval wide_range_for(int64_t size) {
  return {0, size <= kLargestWideSize ? kLargestWideSize : kLargestCount};
}

// An extent that the environment leaves open counts as 1.
double elements_in(const Signature& signature, const ir::Facts& facts, int parameter,
                   const ir::Environment& environment) {
  const bool is_like = signature.pattern_of[parameter] >= 0;
  double count = is_like ? static_cast<double>(facts.tensors[parameter].entries.estimate) : 1;
  for (int axis = is_like ? 1 : 0; axis < signature.parameters[parameter].rank; ++axis) {
    const ir::Expr& extent = declared_extent(signature, parameter, axis);
    if (is_known(extent, environment))
      count *= static_cast<double>(inspect::evaluate_exactly(extent, environment).value_or(kLargestCount));
  }
  return count;
}

// The largest power of two at which the size alone leaves each tensor's offsets within 32 bits.
int64_t narrow_limit(const Signature& signature, const Binding& binding, const DynamicSizes& sizes,
                     const ir::Facts& facts, int size) {
  ir::Environment environment = binding.environment;
  for (const int other : sizes) environment.values[signature.program.sizes[other]] = 1;
  int64_t& limit = environment.values[signature.program.sizes[size]] = kLargestNarrowSize;
  for (int at = 0; at < signature.count(); ++at) {
    if (!signature.shape_uses(at, size)) continue;
    while (limit > 1 && elements_in(signature, facts, at, environment) >= INT32_MAX) limit /= 2;
  }
  return limit;
}

// As much of the size's planned multiple as makes accesses along a contiguous axis wider.
int64_t useful_multiple(const Signature& signature, const Binding& binding, const ir::Facts& facts,
                        int size) {
  const int64_t planned = binding.sizes[size].value_or(0);
  int64_t multiple = 1;
  for (int at = 0; at < signature.count() && planned > 0; ++at) {
    if (!signature.shape_uses(at, size)) continue;
    const std::vector<ir::StrideFacts>& strides = facts.tensors[at].strides;
    const Parameter& parameter = signature.parameters[at];
    for (int axis = 0; axis < parameter.rank; ++axis) {
      const bool is_contiguous = strides.empty() ? axis + 1 == parameter.rank : strides[axis].unit;
      if (is_contiguous && !sizes_on_axis(signature, {size}, at, axis).empty())
        multiple = std::max(multiple, vector_multiple_in(planned, parameter.type));
    }
  }
  return multiple;
}

}  // namespace

DynamicSizes dynamic_sizes(const Signature& signature, const std::vector<std::string>& names,
                           const Binding& binding) {
  DynamicSizes sizes;
  for (const std::string& name : names) {
    const int size = signature.find_size(name);
    if (size < 0) refuse_name(signature, name);
    for (int at = 0; at < signature.count(); ++at) {
      const char* kept = signature.shape_uses(at, size) ? kept_part(signature, binding, at) : nullptr;
      if (kept != nullptr)
        signature.refuse(at, fmt::format("{0} on {1}, so {1} cannot be dynamic", kept, name));
    }
    if (std::ranges::count(sizes, size) == 0) sizes.push_back(size);
  }
  return sizes;
}

DynamicSizes sizes_on_axis(const Signature& signature, const DynamicSizes& sizes, int parameter,
                           size_t axis) {
  if (!is_resized(signature, sizes, parameter) || (signature.pattern_of[parameter] >= 0 && axis == 0))
    return {};
  DynamicSizes used = sizes;
  std::erase_if(used, [&](int size) {
    return !ir::uses(declared_extent(signature, parameter, axis), signature.program.sizes[size]);
  });
  return used;
}

DynamicFacts dynamic_facts(const Signature& signature, const Binding& binding, const DynamicSizes& sizes,
                           ir::Facts planned) {
  for (const int size : sizes) {
    const int64_t limit = narrow_limit(signature, binding, sizes, planned, size);
    const int64_t given = planned.sizes[size].estimate;
    const int64_t estimate = given > 0 ? given : std::min(kLikelySize, limit);
    planned.sizes[size] = {.range = estimate <= limit ? ir::Interval{0, limit} : wide_range_for(estimate),
                           .estimate = estimate,
                           .dynamic = true};
  }
  DynamicFacts facts = {planned, planned};
  for (int at = 0; at < signature.count(); ++at) {
    const Bound& bound = binding.parameters[at];
    if (!bound.shaped || !is_resized(signature, sizes, at)) continue;
    const std::vector<bool> is_dynamic = dynamic_axes(signature, sizes, at);
    facts.any_size.tensors[at].strides = strides_at_any_size(bound.values, is_dynamic);
    for (size_t axis = 0; axis < is_dynamic.size(); ++axis) {
      if (is_dynamic[axis] && bound.values.shape[axis] <= 1)
        facts.usual.tensors[at].strides = facts.any_size.tensors[at].strides;
    }
  }
  for (const int size : sizes)
    facts.usual.sizes[size].multiple_of = useful_multiple(signature, binding, facts.usual, size);
  return facts;
}

bool holds_for(const ir::Facts& facts, const DynamicSizes& sizes, const std::vector<int>& resized,
               const Binding& run) {
  const auto size_holds = [&](int size) {
    const int64_t value = run.sizes[size].value_or(0);
    return value <= facts.sizes[size].range.high && value % facts.sizes[size].multiple_of == 0;
  };
  const auto layout_holds = [&](int parameter) {
    const DenseView& view = run.parameters[parameter].values;
    const ir::TensorFacts& tensor = facts.tensors[parameter];
    return (!tensor.small || has_small_offsets(view)) && has_strides(view, tensor.strides);
  };
  return std::ranges::all_of(sizes, size_holds) && std::ranges::all_of(resized, layout_holds);
}

ir::Facts widened_for(ir::Facts any_size, const Signature& signature, const DynamicSizes& sizes,
                      const Binding& run) {
  for (const int size : sizes) {
    const int64_t value = run.sizes[size].value_or(0);
    if (value > any_size.sizes[size].range.high) any_size.sizes[size].range = wide_range_for(value);
  }
  bool is_small = true;
  const std::vector<int> resized = resized_tensors(signature, sizes);
  for (const int at : resized) {
    const DenseView& view = run.parameters[at].values;
    is_small = is_small && has_small_offsets(view);
    if (!has_strides(view, any_size.tensors[at].strides))
      any_size.tensors[at].strides = strides_at_any_size(view, dynamic_axes(signature, sizes, at));
  }
  for (const int at : resized) any_size.tensors[at].small = any_size.tensors[at].small && is_small;
  return any_size;
}

std::vector<int> resized_tensors(const Signature& signature, const DynamicSizes& sizes) {
  std::vector<int> resized;
  for (int at = 0; at < signature.count(); ++at) {
    if (is_resized(signature, sizes, at)) resized.push_back(at);
  }
  return resized;
}

}  // namespace sparloom::driver
