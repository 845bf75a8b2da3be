#include "arguments.h"

#include <nanobind/stl/string_view.h>

#include <algorithm>

namespace nb = nanobind;

namespace sparloom::python {
namespace {

constexpr int kTypeCount = static_cast<int>(Type::f64) + 1;

// Asking a PyTorch tensor for its fields is several times quicker than DLPack. These objects are never
// released.
struct Torch {
  nb::handle tensor_type;
  std::array<nb::handle, kTypeCount> dtypes;
  nb::handle is_grad_enabled;
  nb::handle dtype, shape, stride, data_ptr, is_cuda, is_cpu, get_device, requires_grad, is_neg;
} torch;  // NOLINT(*-non-const-global-variables)

[[noreturn]] void refuse(std::string_view name, const std::string& fault) {
  throw Error(Error::Kind::argument, "error: '" + std::string(name) + "' " + fault);
}

bool is_torch(nb::handle object) {
  return torch.tensor_type.is_valid() &&
         PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(torch.tensor_type.ptr())) != 0;
}

Extents extents_of(nb::handle sizes) {
  Extents extents;
  for (const nb::handle size : nb::borrow<nb::tuple>(sizes)) extents.push_back(nb::cast<int64_t>(size));
  return extents;
}

DenseView torch_view(std::string_view name, nb::handle tensor) {
  const auto has = [&](nb::handle flag) { return nb::getattr(tensor, flag).ptr() == Py_True; };
  if (has(torch.requires_grad) && torch.is_grad_enabled().ptr() == Py_True) {
    refuse(name,
           "requires a gradient, which a kernel does not record; "
           "call it inside a torch.autograd.Function, or detach the tensor");
  }
  const nb::object dtype = nb::getattr(tensor, torch.dtype);
  const auto* type =
      std::ranges::find(torch.dtypes, dtype.ptr(), [](nb::handle known) { return known.ptr(); });
  if (type == torch.dtypes.end())
    refuse(name, std::string("has the unsupported type ") + nb::str(dtype).c_str());
  const bool on_gpu = has(torch.is_cuda);
  if (!on_gpu && !has(torch.is_cpu)) refuse(name, "is neither on the CPU nor on a CUDA device");
  if (tensor.attr(torch.is_neg)().ptr() == Py_True)
    refuse(name, "is a negated view; call resolve_neg() on it");
  try {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return {reinterpret_cast<const void*>(nb::cast<uintptr_t>(tensor.attr(torch.data_ptr)())),
            static_cast<Type>(type - torch.dtypes.begin()), extents_of(nb::getattr(tensor, torch.shape)),
            extents_of(tensor.attr(torch.stride)()),
            on_gpu ? Device::cuda(nb::cast<int>(tensor.attr(torch.get_device)())) : Device::host()};
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_RuntimeError)) throw;
    refuse(name, "must be a dense tensor with memory of its own");
  }
}

DenseView dlpack_view(std::string_view name, const nb::ndarray<nb::ro>& array) {
  DenseView view = {.data = array.data()};
  int type = 0;
  while (type < kTypeCount && dlpack_type(static_cast<Type>(type)) != array.dtype()) ++type;
  if (type == kTypeCount) refuse(name, "has an element type that Sparloom does not support");
  view.type = static_cast<Type>(type);
  for (size_t axis = 0; axis < array.ndim(); ++axis) {
    view.shape.push_back(static_cast<int64_t>(array.shape(axis)));
    view.strides.push_back(array.stride(axis));
  }
  const int place = array.device_type();
  if (place == nb::device::cuda::value || place == nb::device::cuda_managed::value) {
    view.device = Device::cuda(array.device_id());
  } else if (place != nb::device::cpu::value && place != nb::device::cuda_host::value) {
    refuse(name, "is neither on the CPU nor on a CUDA device");
  }
  return view;
}

int64_t integer_of(std::string_view name, nb::handle value) {
  const nb::object index = nb::steal(PyNumber_Index(value.ptr()));
  if (!index.is_valid()) throw nb::python_error();
  int overflow = 0;
  const int64_t integer = PyLong_AsLongLongAndOverflow(index.ptr(), &overflow);
  if (overflow != 0) refuse(name, "does not fit 64 bits");
  return integer;
}

}  // namespace

void register_torch(nb::handle tensor_type, nb::handle dtypes, nb::handle is_grad_enabled) {
  for (int type = 0; type < kTypeCount; ++type) torch.dtypes.at(type) = nb::object(dtypes[type]).release();
  torch.is_grad_enabled = is_grad_enabled.inc_ref();
  for (const auto& [field, name] : {std::pair(&torch.dtype, "dtype"),
                                    {&torch.shape, "shape"},
                                    {&torch.stride, "stride"},
                                    {&torch.data_ptr, "data_ptr"},
                                    {&torch.is_cuda, "is_cuda"},
                                    {&torch.is_cpu, "is_cpu"},
                                    {&torch.get_device, "get_device"},
                                    {&torch.requires_grad, "requires_grad"},
                                    {&torch.is_neg, "is_neg"}}) {
    *field = PyUnicode_InternFromString(name);
  }
  torch.tensor_type = tensor_type.inc_ref();
}

nb::dlpack::dtype dlpack_type(Type type) {
  using Code = nb::dlpack::dtype_code;
  constexpr std::array<Code, kTypeCount> kCodes = {Code::Bool,   Code::Int,   Code::UInt,
                                                   Code::Int,    Code::Int,   Code::Float,
                                                   Code::Bfloat, Code::Float, Code::Float};
  return {static_cast<uint8_t>(kCodes.at(static_cast<size_t>(type))),
          static_cast<uint8_t>(8 * size_in_bytes(type)), 1};
}

Borrowed::Borrowed(const Kernel& kernel, const nb::dict& arguments) : kernel_(kernel) {
  arguments_.reserve(arguments.size());
  for (const auto [name, value] : arguments)
    arguments_.push_back(argument_of(nb::cast<std::string_view>(name), value));
}

DenseView Borrowed::view_of(std::string_view name, nb::handle tensor, bool written) {
  if (is_torch(tensor)) return torch_view(name, tensor);
  nb::ndarray<nb::ro> array;
  nb::ndarray<> writable;
  const bool can_write = written && nb::try_cast(tensor, writable, false);
  if (can_write) {
    array = nb::ndarray<nb::ro>(writable);
  } else if (!nb::try_cast(tensor, array, false)) {
    refuse(name,
           std::string("must be a dense tensor of a supported type in native byte order, but it is a ") +
               nb::inst_name(tensor).c_str());
  }
  DenseView view = dlpack_view(name, held_.emplace_back(std::move(array)));
  view.read_only = !can_write;
  return view;
}

SparseView Borrowed::matrix_of(std::string_view name, nb::handle parts, const Parameter* parameter) {
  SparseView matrix = {static_cast<Format>(nb::cast<uint8_t>(parts[0])), nb::cast<int64_t>(parts[1]),
                       nb::cast<int64_t>(parts[2]), view_of(name, parts[3], false),
                       view_of(name, parts[4], false)};
  if (parameter->kind == Parameter::Kind::sparse) {
    matrix.values = view_of(name, parts[5], parameter->role != Parameter::Role::input);
  }
  return matrix;
}

Argument Borrowed::argument_of(std::string_view name, nb::handle value) {
  const std::vector<Parameter>& parameters = kernel_.parameters();
  const auto parameter = std::ranges::find(parameters, name, &Parameter::name);
  if (parameter != parameters.end() && parameter->kind != Parameter::Kind::scalar) {
    const bool is_matrix =
        parameter->kind == Parameter::Kind::sparse || parameter->kind == Parameter::Kind::pattern;
    if (is_matrix && PyTuple_Check(value.ptr())) return {name, matrix_of(name, value, &*parameter)};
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
