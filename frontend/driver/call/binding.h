// Matches a call's arguments to a program's parameters, and finds its sizes.
#pragma once

#include "frontend/driver/call/signature.h"
#include "ir/evaluate.h"
#include "runtime/launch/launcher.h"

namespace sparloom::driver {

using runtime::Scalar;

// The argument of one parameter. Its views are normalized.
struct Bound {
  bool given = false;
  bool shaped = false;  // the layout of `values` is known: given, or taken to be row-major
  bool constant = false;
  DenseView values;            // for a pattern, only the length
  DenseView offsets, indices;  // of a list, `offsets` has the coordinates, and `indices` only their number
  Extents shape;               // of a sparse tensor
  SparseMatrix* result = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  Scalar scalar;
};

struct Binding {
  std::vector<Bound> parameters;
  std::vector<std::optional<int64_t>> sizes;
  ir::Environment environment;  // the sizes and integer scalars that are known
};

// Checks each argument, and that they agree on every size. Some may be missing. With no device, they may be
// anywhere.
Binding bind_arguments(const Signature& signature, Arguments arguments, std::optional<Device> device);

// These throw Argument errors.
void require_parameters(const Signature& signature, const Binding& binding);
void require_structures(const Signature& signature, const Binding& binding);  // as a plan does
void require_sizes(const Signature& signature, const Binding& binding);
void require_no_overlap(const Signature& signature, const Binding& binding);
[[noreturn]] void refuse_overlap(const Signature& signature, int written, int other);

// The checks of one argument on its own.
Scalar checked_scalar(const Signature& signature, int parameter, const Argument& argument);
int64_t checked_size(const Signature& signature, const Argument& argument, bool is_repeated);
// Leaves the values alone. The index arrays may have any stride.
SparseView checked_pattern(const Signature& signature, int parameter, const SparseView& matrix,
                           std::optional<Device> device);
// The shape of a sparse tensor of any kind. Leaves the values alone.
Extents checked_layout(const Signature& signature, int parameter, const Argument& argument,
                       std::optional<Device> device);
DenseView checked_values(const Signature& signature, int parameter, const DenseView& view,
                         std::optional<Device> device);

}  // namespace sparloom::driver
