// Sizes from shapes, and shapes from sizes.
#pragma once

#include "frontend/driver/call/binding.h"

namespace sparloom::driver {

// Finds each size that the given tensors fix, and throws an Argument error if they disagree.
void solve_sizes(const Signature& signature, Binding& binding);

// Whether `expr` is a * var + b.
bool is_linear(const ir::Expr& expr, const ir::Var& var);
// The declared extent of a matrix's axis, or of an axis of a view that does not count entries.
const ir::Expr& declared_extent(const Signature& signature, int parameter, size_t axis);
// The value of `size` that gives the axis this extent; nothing if the size makes no difference. The declared
// extent is linear in the size, and `environment` has its other variables. Trial values of the size are
// written to `environment`, and left there.
std::optional<int64_t> solve_linear(const Signature& signature, int parameter, size_t axis, int64_t extent,
                                    int size, ir::Environment& environment);

// Whether the environment has every variable in `expr`.
bool is_known(const ir::Expr& expr, const ir::Environment& environment);

// The shape that the view of a dense, sparse or `like` parameter must have. Throws if something leaves it
// open.
Extents view_shape(const Signature& signature, const Binding& binding, int parameter);
// For a matrix, its rows and columns.
Extents declared_shape(const Signature& signature, const Binding& binding, int parameter);

// `var` is a size or an integer scalar.
[[noreturn]] void refuse_open_size(const Signature& signature, const ir::Var& var);

}  // namespace sparloom::driver
