#include "frontend/io/walk.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "frontend/io/column.h"
#include "ir/diagnostics.h"

namespace sparloom::io {
namespace {

[[noreturn]] void refuse(std::string_view message) {
  throw ir::UserError(ir::ErrorKind::Argument, {}, std::string(message));
}

void require(bool holds, std::string_view otherwise) {
  if (!holds) refuse(otherwise);
}

Array on_host(const DenseView& view) {
  const std::optional<int64_t> count = element_count(view.shape);
  require(count.has_value(), "an array has a negative or impossibly large extent");
  require(view.strides.empty() || view.strides.size() == view.shape.size(),
          "an array needs one stride an axis");
  require(view.data != nullptr || count == 0, "an array with elements has a null pointer");
  return view.device.is_host() ? Array(view, nullptr) : Array::copy_of(view);
}

int64_t stride_of(const DenseView& view, size_t axis) {
  if (!view.strides.empty()) return view.strides[axis];
  int64_t stride = 1;
  for (size_t inner = axis + 1; inner < view.shape.size(); ++inner) stride *= view.shape[inner];
  return stride;
}

void walk_axis(const DenseView& view, size_t axis, const char* first,
               const std::function<void(Number)>& visit) {
  if (axis == view.shape.size()) {
    visit(load(view.type, first));
    return;
  }
  const int64_t step = stride_of(view, axis) * size_in_bytes(view.type);
  for (int64_t at = 0; at < view.shape[axis]; ++at) walk_axis(view, axis + 1, first + at * step, visit);
}

int64_t index_at(const Array& indices, int64_t at) {
  return element_at(indices, {at}).as_integer().value_or(-1);
}

Array first_elements(const Array& vector, int64_t count) {
  require(vector.shape()[0] >= count, "an array of the matrix is shorter than its number of entries");
  DenseView view = vector.view();
  view.shape = {count};
  for (size_t axis = 1; axis < vector.shape().size(); ++axis) view.shape.push_back(vector.shape()[axis]);
  return {view, std::make_shared<Array>(vector)};
}

Array index_array(const DenseView& view) {
  require(view.shape.size() == 1 && (view.type == Type::i32 || view.type == Type::i64 || view.shape[0] == 0),
          "the index arrays of a matrix must have rank 1 and be i32 or i64");
  return on_host(view);
}

int64_t count_entries(const SparseMatrix& matrix) {
  if (matrix.format == Format::coo) return matrix.offsets.size();
  const int64_t extent = matrix.format == Format::csr ? matrix.rows : matrix.columns;
  require(matrix.offsets.size() - 1 == extent && index_at(matrix.offsets, 0) == 0,
          fmt::format("the matrix needs one more offset than its extent of {}, starting from 0", extent));
  for (int64_t at = 0; at < extent; ++at) {
    if (index_at(matrix.offsets, at) > index_at(matrix.offsets, at + 1)) {
      refuse(fmt::format("the offsets of the matrix fall at position {}", at + 1));
    }
  }
  return index_at(matrix.offsets, extent);
}

Array checked_values(const DenseView& values, int64_t count) {
  if (values.data == nullptr || values.shape == Extents{0}) return Array(values.type, {0});
  require(values.shape.size() == 1, "the values of a sparse tensor must have rank 1");
  return first_elements(on_host(values), count);
}

SparseMatrix checked_blocks(const SparseView& view) {
  const Extents& shape = view.values.shape;
  require(shape.size() == 3 && shape[1] > 0 && shape[2] > 0,
          "the values of a BSR matrix must be [blocks, rows, columns]");
  require(view.rows % shape[1] == 0 && view.columns % shape[2] == 0,
          "the shape of a BSR matrix must be a multiple of its block");
  const SparseMatrix blocks = checked_matrix(
      {Format::csr, view.rows / shape[1], view.columns / shape[2], view.offsets, view.indices, {}});
  return {Format::bsr,    view.rows,      view.columns,
          blocks.offsets, blocks.indices, first_elements(on_host(view.values), blocks.indices.size())};
}

void for_each_in_blocks(const SparseMatrix& matrix,
                        const std::function<void(int64_t, int64_t, Number)>& visit) {
  const int64_t height = matrix.values.shape()[1];
  const int64_t width = matrix.values.shape()[2];
  int64_t block = 0;
  for_each_entry(SparseMatrix{.offsets = matrix.offsets, .indices = matrix.indices},
                 [&](int64_t row, int64_t column, Number) {
                   for (int64_t i = 0; i < height; ++i) {
                     for (int64_t j = 0; j < width; ++j)
                       visit(row * height + i, column * width + j, element_at(matrix.values, {block, i, j}));
                   }
                   ++block;
                 });
}

}  // namespace

void for_each_element(const DenseView& array, const std::function<void(Number)>& visit) {
  const Array host = on_host(array);
  if (host.size() > 0) walk_axis(host, 0, static_cast<const char*>(host.data()), visit);
}

Number element_at(const DenseView& array, std::initializer_list<int64_t> place) {
  int64_t offset = 0;
  for (size_t axis = 0; const int64_t at : place) offset += at * stride_of(array, axis++);
  return load(array.type, static_cast<const char*>(array.data) + offset * size_in_bytes(array.type));
}

SparseMatrix checked_matrix(const SparseView& view) {
  require(view.rows >= 0 && view.columns >= 0, "the matrix has a negative size");
  if (view.format == Format::bsr) return checked_blocks(view);
  SparseMatrix matrix = {view.format, view.rows, view.columns, index_array(view.offsets),
                         index_array(view.indices)};
  const int64_t count = count_entries(matrix);
  matrix.indices = first_elements(matrix.indices, count);
  matrix.values = checked_values(view.values, count);
  for_each_entry(matrix, [&](int64_t row, int64_t column, Number) {
    if (row >= 0 && row < view.rows && column >= 0 && column < view.columns) return;
    refuse(fmt::format("the entry ({}, {}) is outside the {} x {} matrix", row, column, view.rows,
                       view.columns));
  });
  return matrix;
}

void for_each_entry(const SparseMatrix& matrix,
                    const std::function<void(int64_t row, int64_t column, Number value)>& visit) {
  if (matrix.format == Format::bsr) return for_each_in_blocks(matrix, visit);
  const bool has_values = matrix.values.size() > 0;
  const int64_t count = matrix.indices.size();
  int64_t major = 0;
  for (int64_t at = 0; at < count; ++at) {
    if (matrix.format == Format::coo) {
      major = index_at(matrix.offsets, at);
    } else {
      while (index_at(matrix.offsets, major + 1) <= at) ++major;
    }
    const int64_t minor = index_at(matrix.indices, at);
    const Number value = has_values ? element_at(matrix.values, {at}) : Number::integer(1);
    matrix.format == Format::csc ? visit(minor, major, value) : visit(major, minor, value);
  }
}

CooTensor checked_tensor(const CooView& view) {
  const DenseView& ids = view.coordinates;
  require(!view.shape.empty() && std::ranges::min(view.shape) >= 0,
          "the tensor has no axes, or a negative size");
  require(ids.shape.size() == 2 && ids.shape[0] == std::ssize(view.shape) &&
              (ids.type == Type::i32 || ids.type == Type::i64),
          "the coordinates of a tensor must be [axes, entries], and i32 or i64");
  CooTensor tensor = {view.shape, on_host(ids), checked_values(view.values, ids.shape[1])};
  for_each_entry(tensor, [&](std::span<const int64_t> place, Number) {
    for (size_t axis = 0; axis < place.size(); ++axis) {
      if (place[axis] >= 0 && place[axis] < view.shape[axis]) continue;
      refuse(fmt::format("the entry ({}) is outside the {} tensor", fmt::join(place, ", "),
                         fmt::join(view.shape, " x ")));
    }
  });
  return tensor;
}

void for_each_entry(const CooTensor& tensor,
                    const std::function<void(std::span<const int64_t> place, Number value)>& visit) {
  std::vector<int64_t> place(tensor.shape.size());
  for (int64_t at = 0; at < tensor.coordinates.shape()[1]; ++at) {
    for (int64_t axis = 0; axis < std::ssize(place); ++axis)
      place[axis] = element_at(tensor.coordinates, {axis, at}).as_integer().value_or(-1);
    visit(place, tensor.values.size() > 0 ? element_at(tensor.values, {at}) : Number::integer(1));
  }
}

}  // namespace sparloom::io
