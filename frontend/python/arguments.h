// Borrows Python objects as the arguments of a call.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include "sparloom/kernel.h"

namespace sparloom::python {

// Makes `tensor_type` and its subclasses take the short way in. `dtypes` follows sparloom::Type.
void register_torch(nanobind::handle tensor_type, nanobind::handle dtypes, nanobind::handle is_grad_enabled);

nanobind::dlpack::dtype dlpack_type(Type type);

// The views last while this and the objects do. Making and dropping it need the GIL.
class Borrowed {
 public:
  explicit Borrowed(const Kernel& kernel) : kernel_(kernel) {}
  // A sparse matrix comes as (format, rows, columns, offsets, indices, values).
  Borrowed(const Kernel& kernel, const nanobind::dict& arguments);

  Arguments all() const { return {arguments_.data(), arguments_.size()}; }
  DenseView view_of(std::string_view name, nanobind::handle tensor, bool written);

 private:
  Argument argument_of(std::string_view name, nanobind::handle value);
  SparseView matrix_of(std::string_view name, nanobind::handle parts, const Parameter* parameter);

  const Kernel& kernel_;
  std::vector<Argument> arguments_;
  std::vector<nanobind::ndarray<nanobind::ro>> held_;
};

}  // namespace sparloom::python
