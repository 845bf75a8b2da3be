#include "arguments.h"

#include <nanobind/stl/string_view.h>

#include <algorithm>

#include "exit.h"
#include "sparloom/array.h"

namespace nb = nanobind;

namespace sparloom::python {
namespace {

int64_t integer_of(std::string_view name, nb::handle value) {
  const nb::object index = nb::steal(PyNumber_Index(value.ptr()));
  if (!index.is_valid()) throw nb::python_error();
  int overflow = 0;
  const int64_t integer = PyLong_AsLongLongAndOverflow(index.ptr(), &overflow);
  if (overflow != 0) refuse(name, "does not fit 64 bits");
  return integer;
}

DenseView row_of(std::string_view name, const DenseView& pairs, int64_t row) {
  if (pairs.shape.size() != 2 || pairs.shape[0] != 2) refuse(name, "needs two rows of coordinates");
  return {static_cast<const char*>(pairs.data) + row * pairs.strides[0] * size_in_bytes(pairs.type),
          pairs.type,
          {pairs.shape[1]},
          {pairs.strides[1]},
          pairs.device};
}

}  // namespace

Borrowed::Borrowed(const Kernel& kernel, const nb::dict& arguments) : kernel_(kernel) {
  const CallsPython calls_python;
  arguments_.reserve(arguments.size() + kernel.parameters().size());
  for (const auto [name, value] : arguments)
    arguments_.push_back(argument_of(nb::cast<std::string_view>(name), value));
}

void Borrowed::add_new(std::string_view name, nb::handle tensor) {
  arguments_.emplace_back(name, view_of(name, tensor, !is_torch(tensor)));
}

DenseView Borrowed::view_of(std::string_view name, nb::handle tensor, bool written) {
  const CallsPython calls_python;
  if (is_torch(tensor)) {
    if (written) written_torch_tensors_.push_back(tensor);
    return torch_view(name, tensor);
  }
  if (nb::isinstance<Loan>(tensor)) return nb::cast<const Loan&>(tensor).view();
  return loans_.emplace_back(name, tensor, written).view();
}

void Borrowed::note_writes() const {
  const CallsPython calls_python;
  for (const nb::handle tensor : written_torch_tensors_) note_torch_write(tensor);
}

SparseView Borrowed::matrix_of(std::string_view name, nb::handle parts, const Parameter& parameter) {
  SparseView matrix = {static_cast<Format>(nb::cast<uint8_t>(parts[0])), nb::cast<int64_t>(parts[1]),
                       nb::cast<int64_t>(parts[2]), view_of(name, parts[3], false)};
  // A COO may give both its coordinates as one tensor, and then a flag: whether the rows come first.
  if (const nb::object indices = parts[4]; PyLong_Check(indices.ptr())) {
    const DenseView pairs = matrix.offsets;
    const bool rows_first = nb::cast<int64_t>(indices) != 0;
    matrix.offsets = row_of(name, pairs, rows_first ? 0 : 1);
    matrix.indices = row_of(name, pairs, rows_first ? 1 : 0);
  } else {
    matrix.indices = view_of(name, indices, false);
  }
  if (parameter.kind == Parameter::Kind::sparse) {
    matrix.values = view_of(name, parts[5], parameter.role != Parameter::Role::input);
  }
  return matrix;
}

CooView Borrowed::list_of(std::string_view name, nb::handle parts, const Parameter& parameter) {
  CooView list = {
      {}, view_of(name, parts[3], false), view_of(name, parts[5], parameter.role != Parameter::Role::input)};
  for (const nb::handle extent : nb::borrow<nb::tuple>(parts[1]))
    list.shape.push_back(nb::cast<int64_t>(extent));
  return list;
}

Argument Borrowed::argument_of(std::string_view name, nb::handle value) {
  const std::vector<Parameter>& parameters = kernel_.parameters();
  const auto parameter = std::ranges::find(parameters, name, &Parameter::name);
  if (parameter != parameters.end() && parameter->kind != Parameter::Kind::scalar) {
    const bool is_matrix =
        parameter->kind == Parameter::Kind::sparse || parameter->kind == Parameter::Kind::pattern;
    if (is_matrix && nb::isinstance<SparseMatrix>(value)) return {name, nb::inst_ptr<SparseMatrix>(value)};
    if (is_matrix && (PyList_Check(value.ptr()) || PyTuple_Check(value.ptr()))) {
      if (PyTuple_Check(nb::object(value[1]).ptr())) return {name, list_of(name, value, *parameter)};
      return {name, matrix_of(name, value, *parameter)};
    }
    return {name, view_of(name, value, parameter->role != Parameter::Role::input)};
  }
  if (PyFloat_Check(value.ptr())) return {name, PyFloat_AsDouble(value.ptr())};
  // The library says that the name is unknown, or that a number was wanted.
  if (!PyLong_Check(value.ptr()) && (nb::hasattr(value, "__dlpack__") || !nb::hasattr(value, "__float__"))) {
    return {name, DenseView()};
  }
  if (PyIndex_Check(value.ptr()) != 0) return {name, integer_of(name, value)};
  return {name, static_cast<double>(nb::float_(value))};
}

}  // namespace sparloom::python
