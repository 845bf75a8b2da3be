// Odd programs that once went wrong.
#include <gmock/gmock.h>

#include "runtime/cuda/compiler.h"
#include "sparloom/tools.h"
#include "tests/support/calls.h"

namespace sparloom::test {
namespace {

class Corners : public OnEveryTarget {};
SPARLOOM_ON_EVERY_TARGET(Corners);

TEST_P(Corners, SharedMemoryAndSyncNeedNoBoundLoops) {
  expect_outputs(kernel(R"(kernel k(x: f32[N]) -> (y: f32[N]) {
    for i in 0..N {
      shared s: f32[4]
      s[u] = x[i] * u
      sync block
      y[i] = s[3]
    }
  })"),
                 {{"x", vector_of(f32, {1, 2, 5})}}, {{"y", {3, 6, 15}}});
}

TEST_P(Corners, ARangeAtTheEndOfI64IsRefused) {
  expect_refusal(
      kernel("kernel k() -> (y: i64[]) { y[] = sum(1 for i in 9223372036854775800..9223372036854775807) }"),
      {}, Error::Kind::kernel, {"test.loom:1:", "2^60"});
}

TEST_P(Corners, ALongRowsReductionMayReadItsOwnTarget) {
  const Matrix a = {2, 1, {0, 4000, 4000}, Numbers(4000, 0), Numbers(4000, 1)};
  expect_outputs(kernel(R"(kernel k(A: csr<f32>[M, K], inout y: f32[M]) {
    y[i] = sum(A[i, j] * y[i] for j, empty = y[i])
  })"),
                 {{"A", a}, {"y", vector_of(f32, {2, 7})}}, {{"y", {8000, 7}}});
}

TEST_P(Corners, AProductOfGatheredOperandsIsNotTiledPastSharedMemory) {
  constexpr int64_t kSide = 16;
  const auto ones = [](const Extents& shape, int64_t count) { return Dense{f32, shape, Numbers(count, 1)}; };
  expect_outputs(kernel(R"(kernel k(a: f32[M, K, L], at: i64[K], b: f32[K, M]) -> (c: f32[M, M]) {
    c[i, j] = a[i, k, at[k]] * b[k, j]
  })"),
                 {{"a", ones({kSide, kSide, 3}, kSide * kSide * 3)},
                  {"at", random_indices(i64, {kSide}, 3)},
                  {"b", ones({kSide, kSide}, kSide * kSide)}},
                 {{"c", Numbers(kSide * kSide, kSide)}});
}

TEST_P(Corners, MisalignedIndicesDoNotWidenTheLoadsOfWiderValues) {
  constexpr int64_t kEntries = 300;
  const Kernel spmm = kernel(R"(kernel k(A: csr<f64>[M, K], B: f64[K, N]) -> (C: f64[M, N]) {
    C[i, k] = A[i, j] * B[j, k]
    schedule cuda { experimental.align(j, 4); split(j, 4, batch, next); vector(next) }
  })");
  const Matrix a = {2, 1, {0, 149, kEntries}, Numbers(kEntries, 0), Numbers(kEntries, 1), f64};
  const Call call(spmm, {{"A", a}, {"B", Dense{f64, {1, 16}, Numbers(16, 1)}}});
  const Placed shifted({i32, {kEntries}, a.indices, {}, 1}, target().device());
  std::vector<Argument> arguments = call.arguments({"A"});
  arguments.emplace_back(
      "A", SparseView{Format::csr, 2, 1, call.view("A.offsets"), shifted.view(), call.view("A")});
  spmm.run(arguments);
  spmm.check();
  Numbers lengths(16, 149);
  lengths.resize(32, 151);
  call.expect({{"C", lengths}});
}

// NVRTC 13.0 makes one load of the two arms, and would send it through the read-only cache.
TEST_P(Corners, AChoiceBetweenAnInputAndAWrittenTensorSeesTheWrite) {
  const Kernel choose = kernel(R"(kernel k(x: f32[64], inout w: f32[64]) -> (y: f32[64]) {
    for t in 0..64 bind thread.x {
      for round in 1..4 {
        w[63 - t] = round
        y[t] = select(t % 2 != 0, x[t], w[t])
      }
    }
  })");
  const Dense threes = vector_of(f32, Numbers(64, 3));
  expect_outputs(choose, {{"x", threes}, {"w", random_floats(f32, {64})}}, {{"y", threes.values}});
  if (GetParam() == Target::Kind::cpu || !runtime::cuda::compiler_obstacle().empty()) return;
  EXPECT_THAT(tools::Variant::direct(choose).source("ptx"), testing::HasSubstr("ld.global.f32"));
}

}  // namespace
}  // namespace sparloom::test
