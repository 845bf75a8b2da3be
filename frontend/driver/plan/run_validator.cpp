#include "frontend/driver/plan/run_validator.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "runtime/process/fork.h"

namespace sparloom::driver {

RunValidator::RunValidator(const Signature& signature, Device device, const Binding& binding,
                           const ir::Facts& facts, const std::vector<std::string>& constants,
                           const std::vector<int>& fixed_scalars, RunShapes* shapes)
    : signature_(signature), device_(device), shapes_(shapes), sizes_(binding.sizes) {
  for (int at = 0; at < signature.count(); ++at) {
    const Parameter& parameter = signature.parameters[at];
    const Bound& bound = binding.parameters[at];
    const bool kept = bound.constant || parameter.kind == Parameter::Kind::pattern ||
                      std::ranges::count(fixed_scalars, at) > 0;
    const bool named = std::ranges::count(constants, parameter.name) > 0;
    expected_.push_back({.rule = named  ? Rule::Refused
                                 : kept ? Rule::Optional
                                        : Rule::Needed,
                         .is_resized = shapes != nullptr && std::ranges::count(shapes->resized(), at) > 0,
                         .bound = bound,
                         .footprint = Footprint(bound.values),
                         .empty = element_count(bound.values.shape) == 0,
                         .row_major = is_row_major(bound.values),
                         .alignment = static_cast<uintptr_t>(facts.tensors[at].alignment)});
  }
  const auto is_live_tensor = [&](int at) {
    return signature.has_values(at) && expected_[at].rule == Rule::Needed;
  };
  for (int written = 0; written < signature.count(); ++written) {
    if (!is_live_tensor(written) || !signature.is_written(written)) continue;
    for (int other = 0; other < signature.count(); ++other) {
      if (is_live_tensor(other) && (other < written || !signature.is_written(other))) {
        must_not_overlap_.emplace_back(written, other);
      }
    }
  }
}

bool RunValidator::admit(Arguments arguments) {
  for (Expected& expected : expected_) {
    expected.seen = false;
    expected.structure = nullptr;
  }
  if (shapes_ != nullptr) shapes_->start();
  for (const Argument& argument : arguments) {
    const int parameter = signature_.find_parameter(argument.name);
    if (parameter < 0) {
      admit_size(argument);
      continue;
    }
    Expected& expected = expected_[parameter];
    if (expected.rule == Rule::Refused) {
      signature_.refuse(parameter, "is a constant of this plan, so a run cannot take it");
    }
    if (std::exchange(expected.seen, true)) signature_.refuse(parameter, "is given twice");
    if (signature_.parameters[parameter].kind == Parameter::Kind::scalar) {
      admit_scalar(parameter, argument);
    } else {
      admit_tensor(parameter, argument);
    }
  }

  bool aligned = true;
  for (int at = 0; at < signature_.count(); ++at) {
    const Expected& expected = expected_[at];
    if (expected.rule != Rule::Needed) continue;
    if (!expected.seen) signature_.refuse(at, "has no argument");
    aligned = aligned && (reinterpret_cast<uintptr_t>(expected.data) & (expected.alignment - 1)) == 0;
  }
  if (shapes_ != nullptr) shapes_->solve();
  for (const auto& [written, other] : must_not_overlap_) {
    const Expected& left = expected_[written];
    const Expected& right = expected_[other];
    if (overlap(left.data, left.footprint, right.data, right.footprint))
      refuse_overlap(signature_, written, other);
  }
  return aligned;
}

void RunValidator::pass_to(Launcher& launcher) const {
  for (int at = 0; at < signature_.count(); ++at) {
    const Expected& expected = expected_[at];
    if (expected.rule != Rule::Needed) continue;
    if (signature_.parameters[at].kind == Parameter::Kind::scalar) {
      launcher.set_scalar(at, expected.scalar);
    } else if (!expected.empty) {
      launcher.set_values(at, expected.data);
    }
  }
}

void RunValidator::admit_size(const Argument& argument) const {
  if (shapes_ != nullptr && shapes_->take_size(argument)) return;
  const int size = signature_.find_size(argument.name);
  if (size < 0) signature_.unknown_name(argument.name);
  const auto* value = std::get_if<int64_t>(&argument.value);
  if (value != nullptr && *value == sizes_[size]) return;
  throw ir::UserError(
      ir::ErrorKind::Argument, signature_.program.span,
      fmt::format("the plan was made for {} = {}, not {}", argument.name, sizes_[size].value_or(0),
                  value != nullptr ? std::to_string(*value) : "something that is no integer"));
}

void RunValidator::admit_scalar(int parameter, const Argument& argument) {
  Expected& expected = expected_[parameter];
  expected.scalar = checked_scalar(signature_, parameter, argument);
  if (expected.rule == Rule::Optional && expected.scalar.integer != expected.bound.scalar.integer) {
    signature_.refuse(parameter, fmt::format("is {}, but the plan was made for {}", expected.scalar.integer,
                                             expected.bound.scalar.integer));
  }
}

void RunValidator::admit_pattern(int parameter, const SparseView& matrix) const {
  const Bound& bound = expected_[parameter].bound;
  if (!signature_.is_matrix(parameter)) signature_.refuse(parameter, "must be a dense tensor");
  checked_pattern(signature_, parameter, matrix, device_);
  if (matrix.rows != bound.rows || matrix.columns != bound.columns ||
      matrix.indices.shape != bound.indices.shape) {
    signature_.refuse(parameter,
                      fmt::format("is {} by {} with {} entries, but the plan was made for {} by {} with {}",
                                  matrix.rows, matrix.columns, matrix.indices.shape[0], bound.rows,
                                  bound.columns, bound.indices.shape[0]));
  }
}

void RunValidator::admit_tensor(int parameter, const Argument& argument) {
  Expected& expected = expected_[parameter];
  const auto* view = std::get_if<DenseView>(&argument.value);
  if (const auto* matrix = std::get_if<SparseView>(&argument.value)) {
    admit_pattern(parameter, *matrix);
    expected.structure = &argument;
    if (!signature_.has_values(parameter)) return;
    view = &matrix->values;
  }
  if (view == nullptr || !signature_.has_values(parameter)) {
    signature_.refuse(parameter,
                      signature_.is_matrix(parameter) ? "must be a sparse matrix" : "must be a dense tensor");
  }
  if (expected.is_resized) {
    admit_resized(parameter, *view);
  } else if (!fits(parameter, *view)) {
    refuse_unless_equivalent(parameter, *view);
  }
  if (signature_.is_extent[parameter]) expected.structure = &argument;
  expected.data = expected.empty ? nullptr : view->data;
}

void RunValidator::admit_resized(int parameter, const DenseView& view) {
  Expected& expected = expected_[parameter];
  if (!fits(parameter, view)) {
    const DenseView given = checked_values(signature_, parameter, view, device_);
    const runtime::ForkGuard guard;  // a child must find these all of one view
    expected.bound.values = given;
    expected.footprint = Footprint(given);
    expected.empty = element_count(given.shape) == 0;
    expected.row_major = is_row_major(given);
  }
  shapes_->take_tensor(parameter, expected.bound.values);
}

bool RunValidator::fits(int parameter, const DenseView& view) const {
  const Expected& expected = expected_[parameter];
  const DenseView& planned = expected.bound.values;
  if (view.type != planned.type || view.shape != planned.shape ||
      (view.read_only && signature_.is_written(parameter))) {
    return false;
  }
  if (expected.empty) return true;
  const auto address = reinterpret_cast<uintptr_t>(view.data);
  if (view.device != planned.device || address == 0 ||
      (address & (expected.footprint.element_bytes - 1)) != 0) {
    return false;
  }
  if (view.strides.empty()) return expected.row_major;
  if (view.strides.size() != view.shape.size()) return false;
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.shape[axis] > 1 && view.strides[axis] != planned.strides[axis]) return false;
  }
  return true;
}

void RunValidator::refuse_unless_equivalent(int parameter, const DenseView& view) const {
  const DenseView& planned = expected_[parameter].bound.values;
  const DenseView given = checked_values(signature_, parameter, view, planned.device);
  if (given.shape != planned.shape) {
    signature_.refuse(parameter, fmt::format("has shape {}, but the plan was made for {}",
                                             to_text(given.shape), to_text(planned.shape)));
  }
  // The plan reads its own copy of an extent, and compares any layout with it, so strides make no difference.
  if (expected_[parameter].rule == Rule::Optional) return;
  signature_.refuse(parameter, fmt::format("has strides {}, but the plan was made for {}",
                                           to_text(given.strides), to_text(planned.strides)));
}

}  // namespace sparloom::driver
