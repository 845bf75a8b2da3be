#include "tensors.h"

#include <algorithm>
#include <optional>
#include <span>

namespace nb = nanobind;

namespace sparloom::python {
namespace {

using Code = nb::dlpack::dtype_code;

struct TypeCode {
  Type type;
  Code code;
};

constexpr auto kTypeCodes = std::to_array<TypeCode>({
    {boolean, Code::Bool},
    {i8, Code::Int},
    {i16, Code::Int},
    {i32, Code::Int},
    {i64, Code::Int},
    {u8, Code::UInt},
    {u16, Code::UInt},
    {u32, Code::UInt},
    {f16, Code::Float},
    {f32, Code::Float},
    {f64, Code::Float},
    {bf16, Code::Bfloat},
});

// The start of DLPack's table of C functions, in major version 1. `describe` may be null.
struct Exchange {
  uint32_t major_version, minor_version;
  const Exchange* older;
  std::array<void (*)(), 3> owning_functions;
  int (*describe)(void* object, nb::dlpack::dltensor* description);
};

// These objects are never released.
struct Torch {
  nb::handle tensor_type;
  std::array<nb::handle, kTypeCodes.size()> dtypes;  // of each row; None where this PyTorch lacks it
  nb::handle increment_version;
  const Exchange* exchange = nullptr;  // if this PyTorch has one that can describe a tensor
  nb::handle dtype, shape, stride, data_ptr, storage_offset, is_cuda, is_cpu, get_device, is_neg, is_nested;
} torch;  // NOLINT(*-non-const-global-variables)

nb::dlpack::dtype as_dlpack(const TypeCode& row) {
  return {static_cast<uint8_t>(row.code), static_cast<uint8_t>(8 * size_in_bytes(row.type)), 1};
}

Extents extents_of(nb::handle sizes) {
  Extents extents;
  for (const nb::handle size : nb::borrow<nb::tuple>(sizes)) extents.push_back(nb::cast<int64_t>(size));
  return extents;
}

[[noreturn]] void refuse_hollow(std::string_view name) {
  refuse(name,
         "must be a dense tensor with memory of its own, which those inside vmap, grad, jvp and the other "
         "transforms of torch.func are not");
}

// A view of a storage that has no memory gives its offset, in bytes, as its address.
bool has_memory(nb::handle tensor, const DenseView& view) {
  constexpr uintptr_t kBeyondAnyOffset = uintptr_t{1} << 40;
  const auto address = reinterpret_cast<uintptr_t>(view.data);
  return address >= kBeyondAnyOffset || std::ranges::count(view.shape, 0) > 0 ||
         address > nb::cast<uintptr_t>(tensor.attr(torch.storage_offset)()) * size_in_bytes(view.type);
}

const Exchange* exchange_of(nb::handle tensor_type) {
  constexpr const char* kName = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(tensor_type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return nullptr;
  const auto* table = static_cast<const Exchange*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  return table->major_version == 1 && table->describe != nullptr ? table : nullptr;
}

// Nothing if PyTorch cannot describe it so, or if it is on another kind of device.
std::optional<DenseView> view_by_exchange(nb::handle tensor, Type type) {
  nb::dlpack::dltensor found;
  if (torch.exchange == nullptr) return std::nullopt;
  if (torch.exchange->describe(tensor.ptr(), &found) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  const bool on_gpu = found.device.device_type == nb::device::cuda::value;
  if (!on_gpu && found.device.device_type != nb::device::cpu::value) return std::nullopt;
  const auto axes = static_cast<size_t>(found.ndim);
  return DenseView{static_cast<const char*>(found.data) + found.byte_offset, type,
                   Extents(std::span<const int64_t>(found.shape, axes)),
                   Extents(std::span<const int64_t>(found.strides, axes)),
                   on_gpu ? Device::cuda(found.device.device_id) : Device::host()};
}

bool has_flag(nb::handle tensor, nb::handle flag) { return nb::getattr(tensor, flag).ptr() == Py_True; }

DenseView view_by_attributes(std::string_view name, nb::handle tensor, Type type) {
  const bool on_gpu = has_flag(tensor, torch.is_cuda);
  if (!on_gpu && !has_flag(tensor, torch.is_cpu)) refuse(name, "is neither on the CPU nor on a CUDA device");
  try {
    const auto address = nb::cast<uintptr_t>(tensor.attr(torch.data_ptr)());
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return {reinterpret_cast<const void*>(address), type, extents_of(nb::getattr(tensor, torch.shape)),
            extents_of(tensor.attr(torch.stride)()),
            on_gpu ? Device::cuda(nb::cast<int>(tensor.attr(torch.get_device)())) : Device::host()};
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_RuntimeError)) throw;
    if (has_flag(tensor, torch.is_nested))
      refuse(name, "is a nested tensor; pass its values and its offsets, or pad it");
    refuse_hollow(name);
  }
}

DenseView dlpack_view(std::string_view name, const nb::ndarray<nb::ro>& array) {
  DenseView view = {.data = array.data()};
  const auto* row = std::ranges::find_if(
      kTypeCodes, [&](const TypeCode& each) { return as_dlpack(each) == array.dtype(); });
  if (row == kTypeCodes.end()) refuse(name, "has an element type that Sparloom does not support");
  view.type = row->type;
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

}  // namespace

void refuse(std::string_view name, const std::string& fault) {
  throw Error(Error::Kind::argument, "error: '" + std::string(name) + "' " + fault);
}

nb::dlpack::dtype dlpack_type(Type type) {
  return as_dlpack(*std::ranges::find(kTypeCodes, type, &TypeCode::type));
}

Type type_named(std::string_view name) {
  for (const TypeCode& row : kTypeCodes) {
    if (name_of(row.type) == name) return row.type;
  }
  refuse(name, "is not an element type");
}

Loan::Loan(std::string_view name, nb::handle tensor, bool to_write) {
  nb::ndarray<> writable;
  const bool can_write = to_write && nb::try_cast(tensor, writable, false);
  if (can_write) {
    array_ = nb::ndarray<nb::ro>(writable);
  } else if (!nb::try_cast(tensor, array_, false)) {
    refuse(name,
           std::string("must be a dense tensor of a supported type in native byte order, but it is a ") +
               nb::inst_name(tensor).c_str());
  }
  view_ = dlpack_view(name, array_);
  view_.read_only = !can_write;
}

void register_torch(nb::handle tensor_type, nb::handle dtypes, nb::handle increment_version) {
  for (size_t row = 0; row < kTypeCodes.size(); ++row)
    torch.dtypes.at(row) = nb::object(dtypes[name_of(kTypeCodes.at(row).type)]).release();
  torch.increment_version = increment_version.inc_ref();
  for (const auto& [field, name] : {std::pair(&torch.dtype, "dtype"),
                                    {&torch.shape, "shape"},
                                    {&torch.stride, "stride"},
                                    {&torch.data_ptr, "data_ptr"},
                                    {&torch.storage_offset, "storage_offset"},
                                    {&torch.is_nested, "is_nested"},
                                    {&torch.is_cuda, "is_cuda"},
                                    {&torch.is_cpu, "is_cpu"},
                                    {&torch.get_device, "get_device"},
                                    {&torch.is_neg, "is_neg"}}) {
    *field = PyUnicode_InternFromString(name);
  }
  torch.exchange = exchange_of(tensor_type);
  torch.tensor_type = tensor_type.inc_ref();
}

bool is_torch(nb::handle object) {
  return torch.tensor_type.is_valid() &&
         PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(torch.tensor_type.ptr())) != 0;
}

DenseView torch_view(std::string_view name, nb::handle tensor) {
  const nb::object dtype = nb::getattr(tensor, torch.dtype);
  const auto* row =
      std::ranges::find(torch.dtypes, dtype.ptr(), [](nb::handle known) { return known.ptr(); });
  if (row == torch.dtypes.end())
    refuse(name, std::string("has the unsupported type ") + nb::str(dtype).c_str());
  if (tensor.attr(torch.is_neg)().ptr() == Py_True)
    refuse(name, "is a negated view; call resolve_neg() on it");
  const Type type = kTypeCodes.at(row - torch.dtypes.begin()).type;
  const std::optional<DenseView> exchanged = view_by_exchange(tensor, type);
  const DenseView view = exchanged ? *exchanged : view_by_attributes(name, tensor, type);
  if (!has_memory(tensor, view)) refuse_hollow(name);
  return view;
}

void note_torch_write(nb::handle tensor) { torch.increment_version(tensor); }

}  // namespace sparloom::python
