#include "display.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "sparloom/io.h"
#include "value.h"

namespace sparloom::cli {
namespace {

constexpr int64_t kMostShownInFull = 1000;
constexpr int64_t kShownAtEachEnd = 3;

std::string element_text(Type type, const char* element) {
  const DenseView one = {.data = element, .type = type};
  if (type == f64) return fmt::format("{}", convert(one, f64).elements<double>()[0]);
  if (is_float(type)) return fmt::format("{}", convert(one, f32).elements<float>()[0]);
  const int64_t value = convert(one, i64).elements<int64_t>()[0];
  return type == boolean ? fmt::format("{}", value != 0) : fmt::format("{}", value);
}

int64_t elements_from(const Extents& shape, size_t axis) {
  int64_t count = 1;
  for (; axis < shape.size(); ++axis) count *= shape[axis];
  return count;
}

std::string axis_text(const DenseView& array, size_t axis, const char* first) {
  if (axis == array.shape.size()) return element_text(array.type, first);
  const int64_t extent = array.shape[axis];
  const int64_t stride = array.strides.empty() ? elements_from(array.shape, axis + 1) : array.strides[axis];
  const bool shorten = elements_from(array.shape, 0) > kMostShownInFull && extent > 2 * kShownAtEachEnd;
  const std::string separator = axis + 1 == array.shape.size() ? ", " : ",\n" + std::string(axis + 1, ' ');
  std::string text = "[";
  for (int64_t at = 0; at < extent; ++at) {
    if (at > 0) text += separator;
    if (shorten && at == kShownAtEachEnd) {
      text += "..." + separator;
      at = extent - kShownAtEachEnd;
    }
    text += axis_text(array, axis + 1, first + at * stride * size_in_bytes(array.type));
  }
  return text + "]";
}

}  // namespace

std::string display(const std::string& name, const DenseView& array) {
  const std::string heading =
      fmt::format("{}: {}[{}] =", name, name_of(array.type), fmt::join(array.shape, ", "));
  if (std::ranges::count(array.shape, 0) > 0) return heading + " []";
  return heading + (array.shape.size() > 1 ? "\n" : " ") +
         axis_text(array, 0, static_cast<const char*>(array.data));
}

std::string display(const std::string& name, const SparseMatrix& matrix) {
  const int64_t entries = matrix.indices.size();
  std::string text = fmt::format("{}: {}[{}, {}] with {} {}", name, name_of(matrix.values.type()),
                                 matrix.rows, matrix.columns, entries, entries == 1 ? "entry" : "entries");
  const Array wide_offsets = convert(matrix.offsets, i64);
  const Array indices = convert(matrix.indices, i64);
  const std::span<const int64_t> offsets = wide_offsets.elements<int64_t>();
  for (int64_t at = 0; at < entries; ++at) {
    if (entries > kMostShownInFull && at == kShownAtEachEnd) {
      text += "\n  ...";
      at = entries - kShownAtEachEnd;
    }
    int64_t row = matrix.format == Format::coo ? offsets[at]
                                               : std::ranges::upper_bound(offsets, at) - offsets.begin() - 1;
    int64_t column = indices.elements<int64_t>()[at];
    if (matrix.format == Format::csc) std::swap(row, column);
    const char* value =
        static_cast<const char*>(matrix.values.data()) + at * size_in_bytes(matrix.values.type());
    text += fmt::format("\n  [{}, {}] = {}", row, column, element_text(matrix.values.type(), value));
  }
  return text;
}

}  // namespace sparloom::cli
