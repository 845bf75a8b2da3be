#include "random.h"

#include <fmt/format.h>

#include <algorithm>
#include <random>
#include <set>

#include "sparloom/io.h"
#include "sparloom/tools.h"

namespace sparloom::cli {
namespace {

constexpr int64_t kEntriesInARow = 16;
// Integers that index nothing may be extents, divisors or shift counts.
constexpr int64_t kLargestPlainInteger = 7;

// The standard's distributions differ between libraries; its engines do not.
class Dice {
 public:
  explicit Dice(const std::string& name) {
    std::seed_seq seed(name.begin(), name.end());
    engine_.seed(seed);
  }

  int64_t below(int64_t limit) { return static_cast<int64_t>(engine_() % static_cast<uint64_t>(limit)); }
  double between_minus_one_and_one() { return static_cast<double>(engine_() >> 11) * 0x1p-52 - 1; }

 private:
  std::mt19937_64 engine_;
};

Array integers(Dice& dice, const Extents& shape, int64_t lowest, int64_t count) {
  const Array array(i64, shape);
  for (int64_t& element : array.elements<int64_t>()) element = lowest + dice.below(count);
  return array;
}

Array plain_values(Dice& dice, Type type, const Extents& shape) {
  if (type == boolean) return convert(integers(dice, shape, 0, 2), type);
  if (!is_float(type)) return convert(integers(dice, shape, 1, kLargestPlainInteger), type);
  const Array array(f64, shape);
  for (double& element : array.elements<double>()) element = dice.between_minus_one_and_one();
  return convert(array, type);
}

Array narrowed(const Array& indices, int64_t largest) {
  return largest <= std::numeric_limits<int32_t>::max() ? convert(indices, i32) : indices;
}

SparseMatrix matrix(Dice& dice, const Parameter& parameter, const Extents& shape, int64_t length) {
  const bool by_columns = parameter.format == Format::csc;
  const int64_t majors = shape[by_columns ? 1 : 0];
  const int64_t minors = shape[by_columns ? 0 : 1];
  length = std::min(length, minors);
  if (length > 0 && majors > std::numeric_limits<int64_t>::max() / 2 / length) throw std::bad_alloc();
  const int64_t count = majors * length;
  const Array indices(i64, {count});
  int64_t* next = indices.elements<int64_t>().data();
  for (int64_t major = 0; major < majors && length > 0; ++major) {
    // Floyd's sampling without replacement.
    std::set<int64_t> chosen;
    for (int64_t top = minors - length; top < minors; ++top) {
      if (!chosen.insert(dice.below(top + 1)).second) chosen.insert(top);
    }
    next = std::ranges::copy(chosen, next).out;
  }
  const bool is_coo = parameter.format == Format::coo;
  const Array offsets(i64, {is_coo ? count : majors + 1});
  for (int64_t at = 0; int64_t& offset : offsets.elements<int64_t>())
    offset = is_coo ? at++ / length : at++ * length;
  const int64_t values = parameter.kind == Parameter::Kind::pattern ? 0 : count;
  return {parameter.format,
          shape[0],
          shape[1],
          narrowed(offsets, count),
          narrowed(indices, minors - 1),
          plain_values(dice, parameter.type, {values})};
}

SparseMatrix block_matrix(Dice& dice, const Parameter& parameter, const Extents& shape, int64_t length) {
  const int64_t height = parameter.block[0];
  const int64_t width = parameter.block[1];
  if (shape[0] % height != 0 || shape[1] % width != 0) {
    throw UsageError(fmt::format("'{}' cannot be {} x {}, which is not a multiple of its block, {} x {}",
                                 parameter.name, shape[0], shape[1], height, width));
  }
  const SparseMatrix blocks =
      matrix(dice, {.kind = Parameter::Kind::pattern}, {shape[0] / height, shape[1] / width}, length);
  return {Format::bsr,    shape[0],
          shape[1],       blocks.offsets,
          blocks.indices, plain_values(dice, parameter.type, {blocks.indices.size(), height, width})};
}

// With `length` entries for each index of the first axis; or in all, if there is no other axis.
CooTensor coo_tensor(Dice& dice, const Parameter& parameter, const Extents& shape, int64_t length) {
  const size_t first_drawn = shape.size() > 1 ? 1 : 0;
  const int64_t slices = shape.size() > 1 ? shape[0] : 1;
  int64_t room = 1;
  for (size_t axis = first_drawn; axis < shape.size(); ++axis) {
    if (__builtin_mul_overflow(room, shape[axis], &room)) room = length;
  }
  length = std::min(length, room);
  int64_t count = 0;
  if (__builtin_mul_overflow(slices, length, &count)) throw std::bad_alloc();
  const Array coordinates(i64, {std::ssize(shape), count});
  const std::span<int64_t> ids = coordinates.elements<int64_t>();
  for (int64_t slice = 0, at = 0; at < count; ++slice) {
    std::set<std::vector<int64_t>> chosen;
    for (std::vector<int64_t> place(shape.size(), slice); std::ssize(chosen) < length; chosen.insert(place)) {
      for (size_t axis = first_drawn; axis < shape.size(); ++axis) place[axis] = dice.below(shape[axis]);
    }
    for (const std::vector<int64_t>& place : chosen) {
      for (size_t axis = 0; axis < shape.size(); ++axis) ids[axis * count + at] = place[axis];
      ++at;
    }
  }
  const int64_t values = parameter.kind == Parameter::Kind::pattern ? 0 : count;
  return {shape, narrowed(coordinates, std::ranges::max(shape) - 1),
          plain_values(dice, parameter.type, {values})};
}

Array offsets_up_to(Dice& dice, const Extents& shape, int64_t last) {
  const Array array = integers(dice, shape, 0, last + 1);
  const std::span<int64_t> offsets = array.elements<int64_t>();
  std::sort(offsets.begin(), offsets.end());
  if (!offsets.empty()) offsets.back() = last;
  if (!offsets.empty()) offsets.front() = 0;
  return array;
}

int64_t number_of_values_from_zero(Type type) {
  if (type == i64) return std::numeric_limits<int64_t>::max() - 1;
  return int64_t{1} << (8 * size_in_bytes(type) - (type == u8 || type == u16 || type == u32 ? 0 : 1));
}

// The shortest axis that the parameter's values index, if they index any.
std::optional<int64_t> index_limit(const Kernel& kernel, const tools::IndexUse& use, Arguments known) {
  std::optional<int64_t> limit = use.fixed_extent;
  for (const auto& [tensor, axis] : use.axes) {
    const int64_t extent = tools::declared_shape(kernel, tensor, known)[axis];
    limit = std::min(extent, limit.value_or(extent));
  }
  return limit;
}

Value make(const Program& program, const Kernel& kernel, const Parameter& parameter,
           std::optional<int64_t> count, Arguments known) {
  Dice dice(parameter.name);
  if (is_sparse(parameter)) {
    const Extents shape = tools::declared_shape(kernel, parameter.name, known);
    const int64_t length = count.value_or(kEntriesInARow);
    if (parameter.axes != 2) return coo_tensor(dice, parameter, shape, length);
    return (parameter.format == Format::bsr ? block_matrix : matrix)(dice, parameter, shape, length);
  }
  const bool is_scalar = parameter.kind == Parameter::Kind::scalar;
  const Extents shape = is_scalar ? Extents() : kernel.shape_of(parameter.name, known);
  if (is_float(parameter.type) || parameter.type == boolean) {
    if (count)
      throw UsageError(fmt::format("'{}' holds no integers, so it takes plain 'random'", parameter.name));
    return plain_values(dice, parameter.type, shape);
  }
  const int64_t most = number_of_values_from_zero(parameter.type);
  if (count > most)
    throw UsageError(fmt::format("'{}' cannot hold values up to {}", parameter.name, *count - 1));
  const tools::IndexUse use = tools::index_use(program, parameter.name);
  const std::optional<int64_t> limit = count ? count : index_limit(kernel, use, known);
  if (!limit) return plain_values(dice, parameter.type, shape);
  if (use.bounds_loops) {
    return convert(offsets_up_to(dice, shape, std::min(count ? *limit - 1 : *limit, most - 1)),
                   parameter.type);
  }
  if (*limit == 0 && std::ranges::count(shape, 0) == 0) {
    throw UsageError(
        fmt::format("'{}' cannot be random: it indexes an axis with no elements", parameter.name));
  }
  return convert(integers(dice, shape, 0, std::min(*limit, most)), parameter.type);
}

}  // namespace

Value random_value(const Program& program, const Kernel& kernel, const Parameter& parameter,
                   std::optional<int64_t> count, Arguments known) {
  try {
    return make(program, kernel, parameter, count, known);
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::argument || !tools::first_open_size(kernel, known)) throw;
    throw Error(error.kind(), fmt::format("{}\nnote: while making '{}' random; --size NAME=N gives a size",
                                          error.what(), parameter.name));
  }
}

}  // namespace sparloom::cli
