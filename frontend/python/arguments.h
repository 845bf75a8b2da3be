// Borrows Python objects as the arguments of a call.
#pragma once

#include "sparloom/kernel.h"
#include "tensors.h"

namespace sparloom::python {

// The views last while this and the objects do. Making and dropping it need the GIL.
class Borrowed {
 public:
  explicit Borrowed(const Kernel& kernel) : kernel_(kernel) {}
  // A sparse matrix comes as a list or a tuple of format, rows, columns, offsets, indices and values. A
  // tensor of other than two axes has its shape in place of the rows, and its coordinates in place of the
  // offsets. So may a COO matrix have its coordinates, and in place of the indices whether the rows come
  // first.
  Borrowed(const Kernel& kernel, const nanobind::dict& arguments);

  Arguments all() const { return {arguments_.data(), arguments_.size()}; }
  // Adds an output that was made for this call. `note_writes` leaves it out, since nothing has saved it yet.
  void add_new(std::string_view name, nanobind::handle tensor);
  DenseView view_of(std::string_view name, nanobind::handle tensor, bool written);
  // Tells the libraries that keep track that the kernel has written its outputs and `inout` tensors.
  void note_writes() const;

 private:
  Argument argument_of(std::string_view name, nanobind::handle value);
  SparseView matrix_of(std::string_view name, nanobind::handle parts, const Parameter& parameter);
  CooView list_of(std::string_view name, nanobind::handle parts, const Parameter& parameter);

  const Kernel& kernel_;
  std::vector<Argument> arguments_;
  std::vector<Loan> loans_;
  std::vector<nanobind::handle> written_torch_tensors_;
};

}  // namespace sparloom::python
