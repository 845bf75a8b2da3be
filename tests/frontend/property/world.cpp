#include "tests/frontend/property/world.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace sparloom::property_testing {

using Kind = Tensor::Kind;

std::vector<int64_t> Tensor::shape() const {
  if (kind == Kind::Sparse || kind == Kind::Pattern) return {std::ssize(entries)};
  std::vector<int64_t> extents;
  if (kind == Kind::Like) extents.push_back(std::ssize(related->entries));
  for (const Size* axis : axes) extents.push_back(axis->value);
  if (kind != Kind::Ragged) return extents;
  int64_t count = 0;
  for (const Number& length : related->values) count += length.integer;
  return {axes.size() > 1 ? count * extents[1] : count};
}

std::string Tensor::declaration(std::string element) const {
  std::string extents;
  for (const Size* axis : axes) {
    const bool groups = kind == Kind::Ragged && extents.empty();
    extents += groups ? fmt::format("g: {}, {}[g]", axis->name, related->name)
                      : (extents.empty() ? "" : ", ") + axis->name;
  }
  if (element.empty()) element = sparloom::name_of(type);
  const char* matrix = format == Format::csr ? "csr" : format == Format::csc ? "csc" : "coo";
  if (kind == Kind::Sparse) element = fmt::format("{}<{}>", matrix, element);
  if (kind == Kind::Pattern) element = matrix;
  if (kind == Kind::Dense || !axes.empty()) element += "[" + extents + "]";
  if (kind == Kind::Like) element += " like " + related->name;
  return fmt::format("{}{}: {}", role == Role::InOut ? "inout " : "", name, element);
}

World::World(uint64_t seed)
    : dice(seed), may_fault(dice.chance(12)), usual_type_(dice.one_of<Type>({f32, f32, f32, f64, f16, i32})) {
  for (const char* name : {"M", "K", "N", "F"}) sizes_.push_back({name, any_extent()});
}

int64_t World::any_extent() {
  const int64_t value =
      dice.chance(5) ? 0 : dice.one_of<int64_t>({1, 2, 3, 4, 5, 7, 8, 16, 31, 32, 33, 64, 130});
  return dice.chance(2) ? dice.between(1000, 3000) : value;
}

std::string World::name_of(Size* size) {
  if (!size->declared) add({.type = u8, .axes = {size}});
  return size->name;
}

Type World::any_type() {
  if (dice.chance(70)) return usual_type_;
  return dice.chance(55) ? dice.one_of<Type>({boolean, f16, bf16, f32, f64}) : any_integer_type();
}

Type World::any_integer_type() { return dice.one_of<Type>({i8, u8, i16, u16, i32, u32, i64}); }

Type World::any_index_type() { return dice.one_of<Type>({i32, i32, i32, i64, i64, i64, i16, u16, u32}); }

// Small multiples of a half keep most sums exact, so that one lost term shows.
Number World::any_value(Type type, bool special) {
  if (is_float(type))
    return make_number(type, special ? dice.one_of<double>({INFINITY, -INFINITY, NAN})
                                     : 0.5 * static_cast<double>(dice.between(-4, 4)));
  if (type == boolean) return {dice.between(0, 1)};
  const int64_t value =
      special ? dice.one_of<int64_t>({INT64_MIN, INT64_MAX, INT32_MIN, INT32_MAX}) : dice.between(-5, 5);
  // Wrapped, a negative one is near the top of an unsigned type.
  return convert({value}, i64, type, /*saturate=*/special || dice.chance(50));
}

Tensor* World::add(Tensor tensor) {
  tensor.name = new_name(tensor.kind == Kind::Sparse || tensor.kind == Kind::Pattern ? "A" : "t");
  for (Size* axis : tensor.axes) {
    if (tensor.role == Tensor::Role::Temporary) name_of(axis);
    axis->declared = true;
  }
  fill(tensor);
  return &tensors.emplace_back(std::move(tensor));
}

void World::fill(Tensor& tensor) {
  int64_t count = 1;
  for (const int64_t extent : tensor.shape()) count *= extent;
  if (count > 100'000) throw Undecided();
  const bool has_special = dice.chance(10);
  const bool zeros = tensor.role == Tensor::Role::Output || !tensor.is_parameter();
  while (std::ssize(tensor.values) < count)
    tensor.values.push_back(zeros ? Number() : any_value(tensor.type, has_special && dice.chance(4)));
}

Tensor* World::find_or_add(const Tensor& wanted) {
  std::vector<Tensor*> found;
  for (Tensor& tensor : tensors) {
    if (tensor.kind != wanted.kind || tensor.axes != wanted.axes || tensor.related != wanted.related ||
        tensor.is_hidden)
      continue;
    found.insert(found.end(), tensor.role == Tensor::Role::Input ? 1 : 3, &tensor);
  }
  return !found.empty() && dice.chance(75) ? dice.one_of(found) : add(wanted);
}

std::vector<std::array<int64_t, 2>> World::any_entries(int64_t rows, int64_t columns, Format format) {
  std::vector<std::array<int64_t, 2>> entries;
  if (rows == 0 || columns == 0 || dice.chance(4)) return entries;
  const std::vector<int64_t> lengths = dice.chance(70) ? std::vector<int64_t>{0, 0, 1, 2, 3, 5}
                                                       : std::vector<int64_t>{0, 1, 4, 31, 32, 33, 70};
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t left = dice.one_of(lengths); left > 0; --left)
      entries.push_back({row, dice.between(0, columns - 1)});
  }
  if (dice.chance(20)) {  // one very long row or column
    const int64_t axis = dice.between(0, 1);
    const int64_t line = dice.between(0, (axis == 0 ? rows : columns) - 1);
    for (int64_t left = dice.between(300, 5000); left > 0; --left) {
      entries.push_back({dice.between(0, rows - 1), dice.between(0, columns - 1)});
      entries.back()[axis] = line;
    }
  }
  dice.shuffle(entries);
  if (dice.chance(40)) std::ranges::sort(entries);
  const int major = format == Format::csc ? 1 : 0;
  if (format == Format::coo) return entries;
  std::vector<std::vector<std::array<int64_t, 2>>> lines(major == 0 ? rows : columns);
  for (const auto& entry : std::exchange(entries, {})) lines[entry[major]].push_back(entry);
  for (const auto& line : lines) entries.insert(entries.end(), line.begin(), line.end());
  return entries;
}

Tensor* World::matrix(Size* rows, Size* columns) {
  for (Tensor& tensor : tensors) {
    const bool sparse = tensor.kind == Kind::Sparse || tensor.kind == Kind::Pattern;
    if (sparse && (rows == nullptr || tensor.axes[0] == rows) &&
        (columns == nullptr || tensor.axes[1] == columns) && dice.chance(85))
      return &tensor;
  }
  Tensor tensor = {.kind = dice.chance(70) ? Kind::Sparse : Kind::Pattern, .type = any_type()};
  if (tensor.kind == Kind::Sparse && dice.chance(8)) tensor.role = Tensor::Role::InOut;
  tensor.axes = {rows != nullptr ? rows : any_size(), columns != nullptr ? columns : any_size()};
  tensor.format = dice.one_of<Format>({Format::csr, Format::csr, Format::csc, Format::coo});
  tensor.entries = any_entries(tensor.axes[0]->value, tensor.axes[1]->value, tensor.format);
  return add(std::move(tensor));
}

Tensor* World::places(std::vector<Size*> axes, Size* target) {
  for (Tensor& tensor : tensors) {
    if (tensor.indexes == target && tensor.axes == axes && dice.chance(60)) return &tensor;
  }
  Tensor* tensor = add({.type = any_index_type(), .axes = std::move(axes), .indexes = target});
  fill_with_places(*tensor);
  return tensor;
}

void World::fill_with_places(Tensor& tensor) {
  const int64_t last = dice.chance(20) ? 0 : std::max<int64_t>(tensor.indexes->value - 1, 0);
  for (Number& value : tensor.values) value = {dice.between(0, last)};
  if (may_fault && !tensor.values.empty() && dice.chance(50)) {
    const int64_t far = tensor.type == i64 ? int64_t{1} << 32 : INT32_MAX;
    const Number bad = {dice.one_of<int64_t>({-1, tensor.indexes->value, far})};
    tensor.values[dice.between(0, std::ssize(tensor.values) - 1)] = convert(bad, i64, tensor.type);
  }
}

Tensor* World::lengths(Size* groups) {
  for (Tensor& tensor : tensors) {
    if (tensor.kind == Kind::Ragged && tensor.axes[0] == groups && dice.chance(80))
      return const_cast<Tensor*>(tensor.related);
  }
  Tensor* tensor = add({.type = any_index_type(), .axes = {groups}});
  for (Number& value : tensor->values) value = {dice.one_of<int64_t>({0, 1, 2, 3, 5, 31, 33})};
  return tensor;
}

bool World::has_bad_places() const {
  return std::ranges::any_of(tensors, [](const Tensor& tensor) {
    return tensor.indexes != nullptr && std::ranges::any_of(tensor.values, [&](const Number& place) {
             return place.integer < 0 || place.integer >= tensor.indexes->value;
           });
  });
}

std::vector<Size*> World::dense_sizes() {
  std::vector<Size*> found;
  for (Size& size : sizes_) {
    const auto fixes_it = [&](const Tensor& tensor) {
      return tensor.kind != Kind::Dense && tensor.kind != Kind::Like &&
             std::ranges::count(tensor.axes, &size) > 0;
    };
    if (size.declared && std::ranges::none_of(tensors, fixes_it)) found.push_back(&size);
  }
  return found;
}

void World::resize(const std::vector<Size*>& sizes, const std::vector<std::string>& kept) {
  for (Size* size : sizes) size->value = dice.chance(12) ? 0 : any_extent();
  const auto has_changed = [&](Size* size) { return std::ranges::count(sizes, size) > 0; };
  for (Tensor& tensor : tensors) {
    const bool is_stale = std::ranges::any_of(tensor.axes, has_changed) || has_changed(tensor.indexes);
    if (!is_stale || std::ranges::count(kept, tensor.name) > 0) continue;
    tensor.values.clear();
    fill(tensor);
    if (tensor.indexes != nullptr) fill_with_places(tensor);
  }
}

}  // namespace sparloom::property_testing
