#include "tests/frontend/property/arguments.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

namespace sparloom::property_testing {
namespace {

using Kind = Tensor::Kind;

constexpr uint8_t kJunk = 0xFF;  // NaN in every float type
constexpr int64_t kFence = 64;   // in elements

// Row-major, or with the axes in another order, padded or reversed.
std::vector<int64_t> any_strides(const std::vector<int64_t>& shape, bool unusual, Dice& dice) {
  std::vector<size_t> order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (unusual) dice.shuffle(order);
  std::vector<int64_t> strides(shape.size());
  int64_t stride = unusual && dice.chance(20) ? 2 : 1;
  for (const size_t axis : order) {
    strides[axis] = unusual && dice.chance(15) ? -stride : stride;
    stride = stride * std::max<int64_t>(shape[axis], 1) + (unusual ? dice.one_of<int64_t>({0, 0, 1, 4}) : 0);
  }
  return strides;
}

std::string list_of(const Extents& extents) {
  std::string text;
  for (const int64_t extent : extents) text += (text.empty() ? "" : ", ") + std::to_string(extent);
  return "[" + text + "]";
}

std::string show(const Number& number, Type type) {
  return is_float(type) ? fmt::format("{}", static_cast<double>(number.real))
                        : std::to_string(number.integer);
}

}  // namespace

FencedArray::FencedArray(Type type, const std::vector<int64_t>& shape, const std::vector<Number>& values,
                         bool strided, Dice& dice, Device device) {
  const std::vector<int64_t> strides = any_strides(shape, strided && dice.chance(25), dice);
  int64_t origin = kFence + (dice.chance(12) ? dice.between(1, 3) : 0);
  int64_t length = origin + 1 + kFence;
  std::vector<int64_t> offsets = {0};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t reach = std::max<int64_t>(shape[axis] - 1, 0) * std::abs(strides[axis]);
    origin += strides[axis] < 0 ? reach : 0;
    length += reach;
    for (const int64_t outer : std::exchange(offsets, {})) {
      for (int64_t at = 0; at < shape[axis]; ++at) offsets.push_back(outer + at * strides[axis]);
    }
  }
  const int64_t width = size_in_bytes(type);
  std::vector<uint8_t> bytes(length * width, kJunk);
  for (const int64_t offset : offsets) offsets_.push_back((origin + offset) * width);
  for (size_t at = 0; at < values.size(); ++at)
    write_element(reinterpret_cast<std::byte*>(&bytes[offsets_[at]]), type, values[at]);
  memory_ = Array::copy_of(sparloom::view(bytes.data(), {std::ssize(bytes)}), device);
  view_ = {static_cast<std::byte*>(memory_.data()) + origin * width, type, Extents(shape), Extents(strides),
           device};
}

std::vector<Number> FencedArray::read(bool& damaged) const {
  const Array copy = memory_.to(Device::host());
  const std::span<uint8_t> bytes = copy.elements<uint8_t>();
  std::vector<Number> values;
  for (const size_t offset : offsets_) {
    values.push_back(read_element(reinterpret_cast<const std::byte*>(&bytes[offset]), view_.type));
    std::fill_n(&bytes[offset], size_in_bytes(view_.type), kJunk);
  }
  damaged = std::ranges::any_of(bytes, [](uint8_t byte) { return byte != kJunk; });
  return values;
}

CaseArguments::CaseArguments(const Case& of, uint64_t seed, Device device) : case_(of) {
  Dice dice(seed);
  std::set<const Size*> named;
  for (const Tensor& tensor : of.world->tensors) {
    // A flat array does not show the extent of its last axis.
    if (tensor.kind == Kind::Ragged && tensor.axes.size() > 1 && named.insert(tensor.axes[1]).second)
      arguments_.emplace_back(tensor.axes[1]->name, tensor.axes[1]->value);
    if (!tensor.is_parameter()) continue;
    if (tensor.kind == Kind::Scalar) {
      const Number& value = tensor.values[0];
      arguments_.push_back(is_float(tensor.type) ? Argument(tensor.name, value.real)
                                                 : Argument(tensor.name, value.integer));
      continue;
    }
    const bool strided = tensor.kind == Kind::Dense || tensor.kind == Kind::Like;
    const std::vector<Number> values =
        tensor.role == Tensor::Role::Output ? std::vector<Number>() : tensor.values;
    const FencedArray& array =
        values_.try_emplace(&tensor, tensor.type, tensor.shape(), values, strided, dice, device)
            .first->second;
    if (tensor.kind == Kind::Sparse || tensor.kind == Kind::Pattern) {
      arguments_.emplace_back(tensor.name, matrix_view(tensor, dice, device));
    } else {
      arguments_.emplace_back(tensor.name, array.view());
    }
  }
}

SparseView CaseArguments::matrix_view(const Tensor& matrix, Dice& dice, Device device) {
  const int major = matrix.format == Format::csc ? 1 : 0;
  std::vector<Number> majors;
  std::vector<Number> minors;
  std::vector<Number> offsets(matrix.axes[major]->value + 1);
  for (const auto& entry : matrix.entries) {
    majors.push_back({entry[major]});
    minors.push_back({entry[1 - major]});
    ++offsets[entry[major] + 1].integer;
  }
  for (size_t line = 1; line < offsets.size(); ++line) offsets[line].integer += offsets[line - 1].integer;
  const auto array = [&](const std::vector<Number>& values) {
    return indices_
        .emplace_back(dice.chance(60) ? i32 : i64, std::vector{std::ssize(values)}, values, false, dice,
                      device)
        .view();
  };
  return {matrix.format,         matrix.axes[0]->value,
          matrix.axes[1]->value, array(matrix.format == Format::coo ? majors : offsets),
          array(minors),         values_.at(&matrix).view()};
}

std::vector<Argument> CaseArguments::all_but(const std::vector<std::string>& left_out) const {
  std::vector<Argument> kept = arguments_;
  std::erase_if(kept, [&](const Argument& argument) {
    return std::ranges::find(left_out, argument.name) != left_out.end();
  });
  return kept;
}

std::string CaseArguments::description() const {
  std::string text;
  for (const Argument& argument : arguments_) {
    if (const auto* dense = std::get_if<DenseView>(&argument.value)) {
      text += fmt::format("{}: {} by {}; ", argument.name, list_of(dense->shape), list_of(dense->strides));
    } else if (const auto* sparse = std::get_if<SparseView>(&argument.value)) {
      text += fmt::format("{}: {} x {} with {} entries, {} and {}; ", argument.name, sparse->rows,
                          sparse->columns, sparse->indices.shape[0], name_of(sparse->offsets.type),
                          name_of(sparse->indices.type));
    }
  }
  return text;
}

std::string CaseArguments::difference() const {
  for (const Tensor& tensor : case_.world->tensors) {
    if (!values_.contains(&tensor)) continue;
    bool damaged = false;
    const std::vector<Number> got = values_.at(&tensor).read(damaged);
    if (damaged) return fmt::format("memory around {} was written", tensor.name);
    if (case_.faults && tensor.role != Tensor::Role::Input) continue;
    const std::vector<Number>& wanted =
        case_.expected.contains(&tensor) ? case_.expected.at(&tensor) : tensor.values;
    for (size_t at = 0; at < got.size(); ++at) {
      if (agrees(got[at], wanted[at], tensor.type)) continue;
      return fmt::format("element {} of {} is {}, not {} (within {})", at, tensor.name,
                         show(got[at], tensor.type), show(wanted[at], tensor.type),
                         static_cast<double>(2 * wanted[at].error));
    }
  }
  return {};
}

}  // namespace sparloom::property_testing
