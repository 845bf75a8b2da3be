#include <sparloom/sparloom.h>

#include <cstdio>

namespace sl = sparloom;

int main() {
  const int32_t offsets[] = {0, 2, 2, 3};
  const int32_t columns[] = {0, 2, 1};
  const float values[] = {1, 2, 3};
  const float b[] = {1, 2, 10, 20, 100, 200};
  float c[6] = {};
  const sl::SparseView a = {sl::Format::csr,      3, 3, sl::view(offsets, {4}), sl::view(columns, {3}),
                            sl::view(values, {3})};
  const sl::Program spmm = sl::parse(
      "kernel spmm(A: csr<f32>[M, K], B: f32[K, N]) -> (C: f32[M, N]) { C[i, k] = A[i, j] * B[j, k] }");
  const sl::Kernel kernel = sl::compile(spmm, sl::Target::cpu());
  kernel.run({{"A", a}, {"B", sl::view(b, {3, 2})}, {"C", sl::view(c, {3, 2})}});
  for (const float value : c) std::printf("%g ", value);
  try {
    kernel.run({{"A", a}});
  } catch (const sl::Error&) {
    std::puts("and an error is caught");
  }
}
