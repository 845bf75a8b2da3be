#include "tests/frontend/sparse/entries.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "sparloom/io.h"
#include "tests/support/arguments.h"

namespace sparloom::test {
namespace {

Array array_of(const Numbers& numbers, Type type, const Extents& shape, Device device) {
  return convert(view(numbers.data(), shape), type).to(device);
}

Numbers numbers_of(const Array& array) {
  const Array wide = convert(array.to(Device::host()), f64);
  return {wide.elements<double>().begin(), wide.elements<double>().end()};
}

SparseMatrix matrix_of(const Parameter& parameter, const Entries& entries, Device device) {
  const int64_t block_rows = parameter.block.empty() ? 1 : parameter.block[0];
  const int64_t block_columns = parameter.block.empty() ? 1 : parameter.block[1];
  const int64_t size = block_rows * block_columns;
  const int across = parameter.format == Format::csc ? 1 : 0;
  std::vector<int64_t> firsts;
  for (int64_t at = 0; at < std::ssize(entries.list); at += size) firsts.push_back(at);
  const auto line_of = [&](int64_t first) { return entries.list[first].at[across] / block_rows; };
  if (parameter.format != Format::coo) std::ranges::stable_sort(firsts, {}, line_of);
  Numbers offsets(parameter.format == Format::coo ? 0 : entries.shape[across] / block_rows + 1);
  Numbers indices;
  Numbers values;
  for (const int64_t first : firsts) {
    if (parameter.format == Format::coo) {
      offsets.push_back(static_cast<double>(line_of(first)));
    } else {
      ++offsets[line_of(first) + 1];
    }
    const int64_t coordinate = entries.list[first].at[1 - across] / block_columns;
    indices.push_back(static_cast<double>(coordinate));
    for (int64_t at = first; at < first + size; ++at) values.push_back(entries.list[at].value);
  }
  if (parameter.format != Format::coo) std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  const int64_t count = std::ssize(firsts);
  return {
      parameter.format,
      entries.shape[0],
      entries.shape[1],
      array_of(offsets, entries.index_type, {std::ssize(offsets)}, device),
      array_of(indices, entries.index_type, {count}, device),
      array_of(values, parameter.type,
               parameter.block.empty() ? Extents{count} : Extents{count, block_rows, block_columns}, device)};
}

CooTensor tensor_of(const Parameter& parameter, const Entries& entries, Device device) {
  Numbers coordinates;
  Numbers values;
  for (int axis = 0; axis < parameter.axes; ++axis) {
    for (const Entry& entry : entries.list) coordinates.push_back(static_cast<double>(entry.at[axis]));
  }
  for (const Entry& entry : entries.list) values.push_back(entry.value);
  return {entries.shape,
          array_of(coordinates, entries.index_type, {parameter.axes, std::ssize(values)}, device),
          array_of(values, parameter.type, {std::ssize(values)}, device)};
}

std::vector<Entry> entries_in(const SparseMatrix& matrix) {
  const Numbers offsets = numbers_of(matrix.offsets);
  const Numbers indices = numbers_of(matrix.indices);
  const Numbers values = numbers_of(matrix.values);
  std::vector<Entry> entries;
  for (size_t at = 0; at < indices.size(); ++at) {
    const int64_t line =
        matrix.format == Format::coo
            ? static_cast<int64_t>(offsets[at])
            : std::ranges::upper_bound(offsets, static_cast<double>(at)) - offsets.begin() - 1;
    entries.push_back({{line, static_cast<int64_t>(indices[at])}, values[at]});
  }
  EXPECT_EQ(std::ranges::adjacent_find(entries, std::greater_equal(), &Entry::at), entries.end())
      << "out of order";
  if (matrix.format == Format::csc) {
    for (Entry& entry : entries) std::ranges::reverse(entry.at);
    std::ranges::sort(entries, {}, &Entry::at);
  }
  return entries;
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Entry& entry) {
  return out << fmt::format("{} = {}", entry.at, entry.value);
}

Entries entries_of(const std::vector<Numbers>& rows) {
  Entries entries = {{std::ssize(rows), std::ssize(rows[0])}};
  for (int64_t row = 0; row < entries.shape[0]; ++row) {
    for (int64_t column = 0; column < entries.shape[1]; ++column) {
      if (rows[row][column] != 0) entries.list.push_back({{row, column}, rows[row][column]});
    }
  }
  return entries;
}

SparseCall::SparseCall(Kernel kernel, const SparseInputs& inputs) : kernel_(std::move(kernel)) {
  const Device device = kernel_.target().device();
  names_.reserve(inputs.size());
  for (const auto& [given_name, value] : inputs) {
    const std::string& name = names_.emplace_back(given_name);
    if (const auto* entries = std::get_if<Entries>(&value)) {
      add(*std::ranges::find(kernel_.parameters(), name, &Parameter::name), *entries);
    } else if (const auto* tensor = std::get_if<Dense>(&value)) {
      arguments_.emplace_back(name, dense_.try_emplace(name, *tensor, device).first->second.view());
    } else {
      const auto* whole = std::get_if<int64_t>(&value);
      arguments_.push_back(whole != nullptr ? Argument(name, *whole)
                                            : Argument(name, std::get<double>(value)));
    }
  }
  for (const Parameter& output : kernel_.parameters()) {
    if (output.role != Parameter::Role::output || inputs.contains(output.name)) continue;
    if (output.kind == Parameter::Kind::sparse) {
      arguments_.emplace_back(output.name, &matrices_[output.name]);
    } else {
      const Dense unset = {output.type, kernel_.shape_of(output.name, arguments_)};
      arguments_.emplace_back(output.name,
                              dense_.try_emplace(output.name, unset, device).first->second.view());
    }
  }
}

void SparseCall::add(const Parameter& parameter, const Entries& entries) {
  const Device device = kernel_.target().device();
  if (parameter.axes == 2) {
    arguments_.emplace_back(parameter.name,
                            (matrices_[parameter.name] = matrix_of(parameter, entries, device)).view());
  } else {
    arguments_.emplace_back(parameter.name,
                            (tensors_[parameter.name] = tensor_of(parameter, entries, device)).view());
  }
}

std::vector<Argument> SparseCall::arguments(const std::vector<std::string>& without) const {
  return all_but(arguments_, without);
}

std::vector<std::string> SparseCall::input_names() const { return names_of_inputs(kernel_); }

SparseOutputs SparseCall::run(Mode mode, const std::vector<std::string>& constant) const {
  if (mode == Mode::Direct) {
    kernel_.run(arguments_);
    kernel_.check();
    return read();
  }
  const PlanOptions options = {.constant = mode == Mode::Constant ? input_names() : constant};
  Plan plan = kernel_.plan(arguments_, options);
  plan.run(arguments(options.constant));
  plan.check();
  return read();
}

SparseOutputs SparseCall::read() const {
  SparseOutputs outputs;
  for (const Parameter& parameter : kernel_.parameters()) {
    if (parameter.role == Parameter::Role::input) continue;
    if (parameter.kind != Parameter::Kind::sparse) {
      outputs.dense[parameter.name] = dense_.at(parameter.name).read();
    } else if (parameter.role == Parameter::Role::output) {
      EXPECT_EQ(matrices_.at(parameter.name).format, parameter.format);
      outputs.sparse[parameter.name] = entries_in(matrices_.at(parameter.name));
    } else {
      outputs.dense[parameter.name] = numbers_of(parameter.axes == 2 ? matrices_.at(parameter.name).values
                                                                     : tensors_.at(parameter.name).values);
    }
  }
  return outputs;
}

void expect_entries(const std::vector<Entry>& got, const std::vector<Entry>& expected, double tolerance) {
  if (!std::ranges::equal(got, expected, {}, &Entry::at, &Entry::at)) {
    EXPECT_EQ(got, expected);
    return;
  }
  // The tolerance is relative to at least 1, since a true 0 may come with the reference's own rounding.
  Numbers ours = {1};
  Numbers theirs = {1};
  for (size_t at = 0; at < got.size(); ++at) {
    ours.push_back(got[at].value);
    theirs.push_back(expected[at].value);
  }
  expect_close(ours, theirs, tolerance);
}

}  // namespace sparloom::test
