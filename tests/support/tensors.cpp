#include "tests/support/tensors.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "frontend/driver/call/binding.h"
#include "frontend/driver/call/layout.h"
#include "frontend/driver/call/transfer.h"

namespace sparloom::test {
namespace {

constexpr int64_t kFenceBytes = 256;
constexpr uint8_t kCanary = 0xFB;  // a huge or negative number in every type
constexpr int64_t kJunk = 77;

void encode(Type type, double value, uint8_t* place) {
  const bool is_float = ir::is_float(driver::ir_type(type));
  // An i64 near its highest value is read as 2^63, which none holds.
  const int64_t integer = is_float || std::isnan(value) ? kJunk
                          : value >= 0x1p63             ? INT64_MAX
                                                        : static_cast<int64_t>(value);
  const uint64_t bits = runtime::scalar_bits(driver::ir_type(type), {integer, value});
  std::memcpy(place, &bits, size_in_bytes(type));
}

double decode(Type type, const uint8_t* place) {
  if (type == f64) return *reinterpret_cast<const double*>(place);
  if (type == f32) return *reinterpret_cast<const float*>(place);
  if (type == f16 || type == bf16) {
    return ir::half_value(driver::ir_type(type), *reinterpret_cast<const uint16_t*>(place));
  }
  return static_cast<double>(driver::integer_at({.data = place, .type = type}, 0));
}

// In row-major order.
std::vector<int64_t> element_offsets(const DenseView& layout) {
  std::vector<int64_t> offsets = {0};
  for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
    std::vector<int64_t> longer;
    for (const int64_t offset : offsets) {
      for (int64_t at = 0; at < layout.shape[axis]; ++at)
        longer.push_back(offset + at * layout.strides[axis]);
    }
    offsets = std::move(longer);
  }
  return offsets;
}

}  // namespace

void Matrix::for_each(const std::function<void(int64_t, int64_t, int64_t)>& visit) const {
  for (int64_t row = 0; row < rows; ++row) {
    for (auto at = static_cast<int64_t>(offsets[row]); at < static_cast<int64_t>(offsets[row + 1]); ++at) {
      visit(row, static_cast<int64_t>(indices[at]), at);
    }
  }
}

Matrix Matrix::as(Format other) const {
  if (other == Format::csr) return *this;
  std::vector<std::array<double, 3>> entries;  // column, row, value
  for_each([&](int64_t row, int64_t, int64_t at) {
    entries.push_back({indices[at], static_cast<double>(row), values[at]});
  });
  std::ranges::sort(entries);
  if (other == Format::coo) std::ranges::shuffle(entries, std::mt19937(static_cast<unsigned>(rows)));
  Matrix result = {rows,  columns,     Numbers(other == Format::csc ? columns + 1 : 0),
                   {},    {},          type,
                   other, offset_type, index_type};
  for (const auto& [column, row, value] : entries) {
    if (other == Format::coo) result.offsets.push_back(row);
    if (other == Format::csc) ++result.offsets[static_cast<size_t>(column) + 1];
    result.indices.push_back(other == Format::coo ? column : row);
    result.values.push_back(value);
  }
  if (other == Format::csc)
    std::partial_sum(result.offsets.begin(), result.offsets.end(), result.offsets.begin());
  return result;
}

Matrix Matrix::of(Type values_type) const {
  Matrix result = *this;
  result.type = values_type;
  return result;
}

Dense vector_of(Type type, const Numbers& values) { return {type, {std::ssize(values)}, values}; }

Dense random_indices(Type type, const Extents& shape, int64_t limit, int seed) {
  std::mt19937 random(seed);
  Dense result = {type, shape, Numbers(driver::element_count(shape))};
  for (double& value : result.values) value = static_cast<double>(random() % limit);
  return result;
}

Dense random_floats(Type type, const Extents& shape, int seed) {
  Dense result = random_indices(type, shape, 33, seed);
  for (double& value : result.values) value = value / 16 - 1;
  return result;
}

Dense with_value(Dense tensor, size_t at, double value) {
  tensor.values.at(at) = value;
  return tensor;
}

Matrix random_matrix(const std::vector<int>& row_lengths, int64_t columns, int seed) {
  Matrix result = {std::ssize(row_lengths), columns, {0}};
  for (const int length : row_lengths) result.offsets.push_back(result.offsets.back() + length);
  const auto entries = static_cast<int64_t>(result.offsets.back());
  result.indices = random_indices(i32, {entries}, columns, seed + 100).values;
  result.values = random_floats(f32, {entries}, seed + 200).values;
  return result;
}

Placed::Placed(const Dense& tensor, Device device)
    : view_{.type = tensor.type, .shape = tensor.shape, .strides = tensor.strides, .device = device} {
  const int element_bytes = size_in_bytes(tensor.type);
  const DenseView layout = driver::normalized(view_);
  const ir::Interval reach = driver::offsets_of(layout);
  const int64_t origin = kFenceBytes + (tensor.shift - reach.low) * element_bytes;
  std::vector<uint8_t> bytes(origin + (reach.high + 1) * element_bytes + kFenceBytes, kCanary);
  for (const int64_t offset : element_offsets(layout)) {
    const double value = tensor.values.empty() ? NAN : tensor.values.at(places_.size());
    encode(tensor.type, value, &bytes[places_.emplace_back(origin + offset * element_bytes)]);
  }
  memory_ = Array::copy_of(sparloom::view(bytes.data(), {std::ssize(bytes)}), device);
  view_.data = places_.empty() ? nullptr : static_cast<const char*>(memory_.data()) + origin;
}

Numbers Placed::read() const {
  const Array copy = memory_.to(Device::host());
  const std::span<uint8_t> bytes = copy.elements<uint8_t>();
  Numbers values;
  for (const int64_t place : places_) values.push_back(decode(view_.type, &bytes[place]));
  for (const int64_t place : places_) std::memset(&bytes[place], kCanary, size_in_bytes(view_.type));
  EXPECT_EQ(std::ranges::count(bytes, kCanary), std::ssize(bytes)) << "memory outside a tensor was written";
  return values;
}

}  // namespace sparloom::test
