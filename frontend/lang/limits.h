// Bounds on a kernel, far above real use. They keep recursive passes on the stack, and time linear.
#pragma once

#include <cstddef>
#include <cstdint>

namespace sparloom::lang {

constexpr size_t kMaxSourceBytes = size_t{1} << 20;
constexpr size_t kMaxNameLength = 128;
constexpr size_t kMaxAxes = 8;
constexpr size_t kMaxTypeParameters = 6;
constexpr size_t kMaxFunctionParameters = 32;
constexpr int kMaxBlockDepth = 64;
// As written. Each operator of a chain such as `a + b + c` is one level.
constexpr int kMaxExpressionDepth = 256;
// With `let` functions inlined and conversions made explicit.
constexpr int kMaxInlinedDepth = 512;
constexpr int64_t kMaxExpressionNodes = 50'000;
// In the whole kernel. Each counts as written, as inlined, and in each copy that `unroll` makes.
constexpr int64_t kMaxKernelNodes = 2'000'000;
// The product of the extents of nested `unroll` loops.
constexpr int64_t kMaxUnrolledCopies = 4096;
// Of a size, and of either end of a range.
constexpr int64_t kMaxBound = int64_t{1} << 60;

constexpr size_t kMaxUndeclaredVariables = 32;
constexpr int64_t kMaxScratchElements = int64_t{1} << 24;

constexpr int64_t kMaxBlockSide = 4096;
// In one domain, such as A[i, :] | B[i, :]. A loop over a union has a copy of its body for each subset.
constexpr int kMaxLines = 4;

}  // namespace sparloom::lang
