#include "frontend/driver/plan/run_shapes.h"

#include <fmt/format.h>

#include <algorithm>

#include "frontend/driver/call/layout.h"
#include "frontend/driver/call/sizes.h"
#include "runtime/inspect/tables.h"

namespace sparloom::driver {

RunShapes::RunShapes(const Signature& signature, const Binding& planned, DynamicSizes sizes)
    : signature_(signature),
      sizes_(std::move(sizes)),
      resized_(resized_tensors(signature, sizes_)),
      binding_(planned),
      origins_(planned.sizes.size()) {
  for (const int at : resized_) {
    const Extents& shape = planned.parameters[at].values.shape;
    for (size_t number = 0; number < shape.size(); ++number) {
      Axis axis = {.parameter = at,
                   .number = number,
                   .sizes = sizes_on_axis(signature, sizes_, at, number),
                   .planned = shape[number]};
      for (const int size : axis.sizes) {
        axis.declared = &declared_extent(signature, at, number);
        if (is_linear(*axis.declared, signature.program.sizes[size])) axis.solvable.push_back(size);
      }
      axes_.push_back(std::move(axis));
    }
  }
}

void RunShapes::start() {
  for (const int size : sizes_) origins_[size] = Origin::Open;
  for (const int at : resized_) binding_.parameters[at].given = false;
}

void RunShapes::fix(int size, int64_t value, Origin origin) {
  if (binding_.sizes[size] != value) ++changes_;
  binding_.sizes[size] = value;
  binding_.environment.values[signature_.program.sizes[size]] = value;
  origins_[size] = origin;
}

bool RunShapes::take_size(const Argument& argument) {
  const int size = signature_.find_size(argument.name);
  if (std::ranges::count(sizes_, size) == 0) return false;
  fix(size, checked_size(signature_, argument, origins_[size] == Origin::Named), Origin::Named);
  return true;
}

void RunShapes::take_tensor(int parameter, const DenseView& view) {
  Bound& bound = binding_.parameters[parameter];
  bound.given = true;
  if (view.shape == bound.values.shape && view.strides == bound.values.strides) return;
  ++changes_;
  bound.values = view;
}

// Solves for the axis's one open size, if it has just one.
bool RunShapes::invert(const Axis& axis) {
  const auto is_open = [&](int size) { return origins_[size] == Origin::Open; };
  const Bound& bound = binding_.parameters[axis.parameter];
  const auto open = std::ranges::find_if(axis.solvable, is_open);
  if (!bound.given || open == axis.solvable.end() || std::ranges::count_if(axis.sizes, is_open) > 1)
    return false;
  const std::optional<int64_t> value = solve_linear(
      signature_, axis.parameter, axis.number, bound.values.shape[axis.number], *open, binding_.environment);
  if (value) fix(*open, *value, Origin::Solved);
  return value.has_value();
}

void RunShapes::solve_what_is_given() {
  while (std::ranges::any_of(axes_, [&](const Axis& axis) { return invert(axis); })) {
  }
  for (const Axis& axis : axes_) {
    const Bound& bound = binding_.parameters[axis.parameter];
    if (!bound.given ||
        std::ranges::any_of(axis.sizes, [&](int size) { return origins_[size] == Origin::Open; }))
      continue;
    const int64_t actual = bound.values.shape[axis.number];
    if (axis.declared != nullptr) {
      if (inspect::evaluate_exactly(*axis.declared, binding_.environment) != actual) refuse_disagreement();
    } else if (actual != axis.planned) {
      signature_.refuse(
          axis.parameter,
          fmt::format("has extent {} on axis {}, but the plan was made for {}, which is not dynamic", actual,
                      axis.number, axis.planned));
    }
  }
}

// A direct call's solver says which arguments disagree.
void RunShapes::refuse_disagreement() const {
  Binding afresh = binding_;
  for (const int size : sizes_) {
    if (origins_[size] == Origin::Named) continue;
    afresh.sizes[size].reset();
    afresh.environment.values.erase(signature_.program.sizes[size]);
  }
  solve_sizes(signature_, afresh);
  throw ir::InternalError("two solvers disagree about a run's sizes");
}

void RunShapes::require_size(int size) const {
  if (origins_[size] == Origin::Open) refuse_open_size(signature_, signature_.program.sizes[size]);
}

void RunShapes::solve() {
  solve_what_is_given();
  for (const int size : sizes_) require_size(size);
}

Extents RunShapes::shape_of(int parameter, Arguments arguments) {
  start();
  for (const Argument& argument : arguments) {
    const int at = signature_.find_parameter(argument.name);
    if (at < 0) {
      if (!take_size(argument) && signature_.find_size(argument.name) < 0)
        signature_.unknown_name(argument.name);
    } else if (std::ranges::count(resized_, at) > 0) {
      const auto* view = std::get_if<DenseView>(&argument.value);
      if (view == nullptr) signature_.refuse(at, "must be a dense tensor");
      take_tensor(at, checked_values(signature_, at, *view, std::nullopt));
    }
  }
  solve_what_is_given();
  if (std::ranges::count(resized_, parameter) == 0) return binding_.parameters[parameter].values.shape;
  for (const int size : sizes_) {
    if (signature_.shape_uses(parameter, size)) require_size(size);
  }
  return view_shape(signature_, binding_, parameter);
}

}  // namespace sparloom::driver
