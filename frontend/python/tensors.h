// Views of the tensors of Python's libraries. All of this needs the GIL.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include "sparloom/views.h"

namespace sparloom::python {

[[noreturn]] void refuse(std::string_view name, const std::string& fault);

nanobind::dlpack::dtype dlpack_type(Type type);
Type type_named(std::string_view name);

// A tensor that came through DLPack or as a buffer. Its library keeps the memory while a copy of this lasts.
class Loan {
 public:
  // Unless `to_write`, the view is read-only.
  Loan(std::string_view name, nanobind::handle tensor, bool to_write = true);

  const DenseView& view() const { return view_; }

 private:
  nanobind::ndarray<nanobind::ro> array_;
  DenseView view_;
};

// Asking PyTorch for a tensor's fields is several times quicker than borrowing it. `dtypes` is by type name.
void register_torch(nanobind::handle tensor_type, nanobind::handle dtypes,
                    nanobind::handle increment_version);
bool is_torch(nanobind::handle object);
DenseView torch_view(std::string_view name, nanobind::handle tensor);
// Tells autograd, which then refuses to use a value that it saved from the tensor.
void note_torch_write(nanobind::handle tensor);

}  // namespace sparloom::python
