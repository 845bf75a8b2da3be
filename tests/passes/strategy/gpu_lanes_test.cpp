// How a GPU's lanes share lines and nested reductions, where lengths and widths are awkward.
#include <gmock/gmock.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "ir/text/print.h"
#include "sparloom/program.h"
#include "tests/support/calls.h"
#include "tests/support/jobs.h"

namespace sparloom::test {
namespace {

using testing::HasSubstr;
using testing::Not;

class GpuLanes : public OnEveryTarget {};
SPARLOOM_ON_EVERY_TARGET(GpuLanes);

// Runs of every length that gets lanes of its own, and lines beyond a warp's.
Matrix skewed_matrix() {
  std::vector<int> lengths;
  for (const int length : {0, 2, 7, 13, 30, 60, 120}) lengths.insert(lengths.end(), 19, length);
  lengths[40] = 700;
  lengths.insert(lengths.end(), {1, 300, 2});
  return random_matrix(lengths, 50);
}

TEST_P(GpuLanes, GangsReduceLinesOfEveryLength) {
  const Matrix a = skewed_matrix();
  const Dense x = random_floats(f32, {50});
  Numbers y(a.rows);
  Numbers top(a.rows, -9);
  a.for_each([&](int64_t i, int64_t j, int64_t at) {
    y[i] += a.values[at] * x[j];
    top[i] = std::max(top[i], x[j]);
  });
  const std::string text = R"(kernel k(A: csr<f32>[M, K], x: f32[K]) -> (y: f32[M], top: f32[M]) {
    y[i] = A[i, j] * x[j]
    top[i] = max(x[j] for j in A[i, :], empty = -9)
  })";
  expect_outputs(kernel(text), {{"A", a}, {"x", x}}, {{"y", y}, {"top", top}});
  const Job graph = {.sizes = {{"M", 100'000}, {"K", 100'000}}, .density = 1e-4, .skew = 1000};
  EXPECT_THAT(schedule_for(text, graph), HasSubstr("experimental.gangs"));
}

TEST_P(GpuLanes, LanesAlongYMergeWithinAndAcrossWarps) {
  const Matrix a = skewed_matrix();
  for (const int columns : {1, 3, 4, 32, 50, 64}) {
    const Dense b = random_floats(f32, {50, columns});
    Numbers c(a.rows * columns);
    a.for_each([&](int64_t i, int64_t j, int64_t at) {
      for (int64_t k = 0; k < columns; ++k) c[i * columns + k] += a.values[at] * b(j, k);
    });
    const std::string width = std::to_string(std::bit_ceil(static_cast<unsigned>(columns)));
    expect_outputs(kernel("kernel k(A: csr<f32>[M, K], B: f32[K, N]) -> (C: f32[M, N]) {\n"
                          "C[i, k] = A[i, j] * B[j, k]\n"
                          "schedule cuda { bind(i, block.x); " +
                          (columns > 1 ? "split(k, " + width + ", tile, lane); bind(lane, thread.x); " : "") +
                          "experimental.lanes_y(j, " + (columns > 4 ? "4" : "64") + ", row) } }"),
                   {{"A", a}, {"B", b}}, {{"C", c}});
  }
}

// Its lets are plain, it has a filter, and its width need be no power of two.
constexpr const char* kChosenKeys =
    R"(kernel k(chosen: i32[T, S], Q: f32[T, D], X: f32[N, D]) -> (Y: f32[T, D]) {
  for t in 0..T {
    let score[s] = sum(Q[t, c] * X[chosen[t, s], c] for c)
    let peak = max(score[s] for s in 0..S if chosen[t, s] >= 0)
    let total = sum(exp(score[s] - peak) for s in 0..S if chosen[t, s] >= 0)
    Y[t, d] = sum(exp(score[s] - peak) / total * X[chosen[t, s], d] for s in 0..S if chosen[t, s] >= 0)
  }
})";

TEST_P(GpuLanes, ATeamMayBeWiderThanItsColumns) {
  Dense chosen = random_indices(i32, {5, 11}, 9);
  for (double& key : chosen.values) key -= 2;
  std::fill_n(chosen.values.begin(), 11, -1);
  for (const int64_t width : {5, 24, 36, 130}) {
    const Dense q = random_floats(f32, {5, width});
    const Dense x = random_floats(f32, {7, width}, 2);
    Numbers y(5 * width);
    for (int64_t t = 1; t < 5; ++t) {
      double total = 0;
      for (int64_t s = 0; s < 11; ++s) {
        const auto key = static_cast<int64_t>(chosen(t, s));
        if (key < 0) continue;
        double score = 0;
        for (int64_t c = 0; c < width; ++c) score += q(t, c) * x(key, c);
        total += std::exp(score);
        for (int64_t d = 0; d < width; ++d) y[t * width + d] += std::exp(score) * x(key, d);
      }
      for (int64_t d = 0; d < width; ++d) y[t * width + d] /= total;
    }
    expect_outputs(kernel(kChosenKeys), {{"chosen", chosen}, {"Q", q}, {"X", x}}, {{"Y", y}}, 1e-4);
  }
}

TEST(LargeGpuLanes, AFilteredSoftmaxMakesOneWalkWithASharedScore) {
  const Job job = {{{"T", 10'000}, {"S", 48}, {"D", 96}, {"N", 30'000}}};
  EXPECT_THAT(schedule_for(kChosenKeys, job), HasSubstr("experimental.share(c"));
  const std::string lowered = ir::print(compiled_for(kChosenKeys, job, "lower"));
  EXPECT_THAT(lowered.substr(lowered.find("@softmax")), Not(HasSubstr("for s")));
}

TEST(LargeGpuLanes, ANormThatEveryWalkUsesIsStoredOnce) {
  const char* text = R"(kernel k(A: csr[V, V], X: f32[V, D]) -> (Y: f32[V, D]) {
    let score[i, j] = sum(X[i, c] * X[j, c] for c) / sqrt(sum(X[j, c] * X[j, c] for c))
    let peak[i] = max(score[i, j] for j in A[i, :])
    let total[i] = sum(exp(score[i, j] - peak[i]) for j in A[i, :])
    Y[i, d] = sum(exp(score[i, j] - peak[i]) / total[i] * X[j, d] for j in A[i, :])
  })";
  EXPECT_EQ(compiled_for(text, {{{"V", 100'000}, {"D", 64}}}).launches().size(), 2);
}

TEST_P(GpuLanes, TheFirstBadIndexOfABatchIsReported) {
  const Kernel product = kernel(R"(kernel k(A: csr<f32>[M, K], x: f32[K]) -> (y: f32[M]) {
    y[i] = A[i, j] * x[j]
    schedule cuda { bind(i, block.x); split(j, 8, batch, next); unroll(next) }
  })");
  // In a full batch and in the last one, above the range and below it.
  for (const auto& [position, index] : {std::pair(5, 77), std::pair(9, 4), std::pair(2, -3)}) {
    Matrix a = random_matrix({12}, 4);
    a.indices[position] = index;
    a.indices[position + 1] = 99;
    expect_refusal(product, {{"A", a}, {"x", random_floats(f32, {4})}}, Error::Kind::data,
                   {"position " + std::to_string(position), std::to_string(index)});
  }
}

TEST_P(GpuLanes, SlicesOfOneOutputShareAWalk) {
  const std::string text = R"(kernel k(A: csr[M, K], x: f32[K]) -> (y: f32[M, SLICES]) {
    y[i, 0] = sum(x[j] for j in A[i, :])
    y[i, 1] = max(x[j] for j in A[i, :], empty = 0)
  })";
  const auto with_slices = [&](const char* count) {
    return std::string(text).replace(text.find("SLICES"), 6, count);
  };
  const Inputs inputs = {{"A", Matrix{2, 3, {0, 2, 2}, {0, 2}, {1, 1}}}, {"x", vector_of(f32, {1, 2, 4})}};
  expect_outputs(kernel(with_slices("2")), inputs, {{"y", {5, 4, 0, 0}}});
  expect_outputs(kernel(with_slices("3")), inputs, {{"y", {5, 4, 0, 0, 0, 0}}});
  EXPECT_EQ(compiled_for(with_slices("2"), {{{"M", 100'000}, {"K", 100'000}}}).launches().size(), 1);
}

TEST_P(GpuLanes, RowsAreScatteredFromSegments) {
  const char* text = R"(kernel k(at: i64[B + 1], ids: i64[P], g: f32[B, D]) -> (y: f32[R, D]) {
    for b in 0..B { for p in at[b]..at[b + 1] { y[ids[p], d] += g[b, d] } }
  })";
  const Numbers at = {0, 1, 1, 40};
  const Dense ids = random_indices(i64, {40}, 6);
  const Dense g = random_floats(f32, {3, 20});
  Numbers y(120);
  for (int64_t cell = 0; cell < 800; ++cell)
    y[static_cast<int64_t>(ids[cell / 20]) * 20 + cell % 20] += g(cell < 20 ? 0 : 2, cell % 20);
  expect_outputs(kernel(text), {{"at", vector_of(i64, at)}, {"ids", ids}, {"g", g}, {"R", int64_t{6}}},
                 {{"y", y}});
  EXPECT_THAT(schedule_for(text, {{{"B", 30'000}, {"P", 1'000'000}, {"D", 96}, {"R", 200'000}}}),
              HasSubstr("bind(d_lane, thread.x)"));
  EXPECT_THAT(schedule_for(text, {{{"B", 10'000}, {"P", 2'000'000}, {"D", 64}, {"R", 400'000}}}),
              HasSubstr("split(p, 64, "));
}

TEST_P(GpuLanes, HeadsOfUnknownNumberAreNotFusedWithTheRows) {
  const std::string text = R"(kernel k(a: f32[V, H, D], b: f32[V, H, D]) -> (y: f32[V, H]) {
    y[i, h] = a[i, h, d] * b[i, h, d]
  })";
  const Kernel automatic = compile(parse(text), Target::sim());
  const Dense a = random_floats(f32, {4100, 10, 12}, 1);
  const Dense b = random_floats(f32, {4100, 10, 12}, 2);
  Numbers y(41'000);
  for (size_t at = 0; at < a.values.size(); ++at) y[at / 12] += a.values[at] * b.values[at];
  const Inputs inputs = {{"a", a}, {"b", b}};
  EXPECT_THAT(automatic.explain(Call(automatic, inputs).arguments()), HasSubstr("bind(h_lane, thread.y)"));
  expect_outputs(kernel(text), inputs, {{"y", y}});
}

TEST(LargeGpuLanes, AStepThatGathersManyTensorsHasASmallerBatch) {
  const auto schedule_with = [](const std::string& weight) {
    return schedule_for(
        "kernel k(A: csr[V, V], X: f32[V, H, D], a: f32[V, H], b: f32[V, H], c: f32[V, H]) -> (Y: f32[V, H, "
        "D]) {\n"
        "Y[i, h, d] = sum(X[j, h, d] * " +
            weight + " for j in A[i, :]) }",
        {.sizes = {{"V", 100'000}, {"H", 8}, {"D", 16}}, .density = 1e-4, .skew = 1000});
  };
  EXPECT_THAT(schedule_with("a[j, h]"), HasSubstr("split(j, 8, "));
  EXPECT_THAT(schedule_with("exp(a[j, h] - b[j, h]) / c[j, h]"), HasSubstr("split(j, 4, "));
}

}  // namespace
}  // namespace sparloom::test
