// Loops and reductions whose plain reading is serial or quadratic. Each keeps its value on every target, and
// at a large size gets launches that fill a GPU.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/text/parse.h"
#include "ir/text/print.h"
#include "tests/support/calls.h"
#include "tests/support/jobs.h"

namespace sparloom::test {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

class LoopShapes : public OnEveryTarget {};
SPARLOOM_ON_EVERY_TARGET(LoopShapes);

// The launches after scheduling, none of which may earn a warning of serial work.
std::string parallel_launches(const std::string& text, const Job& job) {
  const ir::Module module = compiled_for(text, job);
  EXPECT_THAT(module.warnings, IsEmpty()) << text;
  return ir::print(module);
}

Numbers numbers(int64_t count, const std::function<double(int64_t)>& value) {
  Numbers all(count);
  for (int64_t at = 0; at < count; ++at) all[at] = value(at);
  return all;
}

// ---- Scatters in plain loops

constexpr const char* kDeposit = R"(kernel k(c: i64[P], q: f64[P]) -> (rho: f64[50]) {
  for p in 0..P { let cell = c[p]; rho[cell] = rho[cell] + q[p] }
})";
constexpr const char* kFilteredDeposit = R"(kernel k(c: i64[P], q: f64[P]) -> (rho: f64[50]) {
  for p in 0..P { if q[p] > 0 { rho[c[p]] += q[p]; rho[(c[p] + 1) % 50] += 1 } }
})";

TEST_P(LoopShapes, ADepositAddsEveryParticle) {
  const Dense c = random_indices(i64, {2000}, 50);
  const Dense q = random_floats(f64, {2000});
  Numbers plain(50);
  Numbers filtered(50);
  for (int64_t p = 0; p < 2000; ++p) {
    const auto cell = static_cast<size_t>(c[p]);
    plain[cell] += q[p];
    filtered[cell] += std::max(q[p], 0.0);
    filtered[(cell + 1) % 50] += q[p] > 0 ? 1 : 0;
  }
  expect_outputs(kernel(kDeposit), {{"c", c}, {"q", q}}, {{"rho", plain}});
  expect_outputs(kernel(kFilteredDeposit), {{"c", c}, {"q", q}}, {{"rho", filtered}});
  expect_outputs(kernel(kFilteredDeposit, {.deterministic = true}), {{"c", c}, {"q", q}},
                 {{"rho", filtered}});
}

TEST_P(LoopShapes, ALetThatNothingUsesStillFaults) {
  const Kernel counts = kernel(
      "kernel k(c: i64[P], q: f64[2]) -> (n: f64[2]) { for p in 0..P { let unused = q[c[p]]; n[p % 2] += 1 } "
      "}");
  expect_refusal(counts, {{"c", vector_of(i64, {0, 2, 1})}, {"q", vector_of(f64, {1, 2})}}, Error::Kind::data,
                 {"'q'", "out of range"});
}

constexpr const char* kTransposed = R"(kernel k(A: csr<f32>[M, K], x: f32[M]) -> (y: f32[K]) {
  for i in 0..M { for j in A[i, :] { y[j] += A[i, j] * x[i] } }
})";

TEST_P(LoopShapes, RowsMayAddToTheirColumns) {
  expect_outputs(kernel(kTransposed),
                 {{"A", Matrix{2, 3, {0, 3, 4}, {2, 0, 2, 0}, {1, 2, 3, 4}}}, {"x", vector_of(f32, {1, 10})}},
                 {{"y", {42, 0, 4}}});
}

TEST(LargeLoopShapes, ScattersInLoopsFillTheGpu) {
  for (const char* text : {kDeposit, kFilteredDeposit})
    EXPECT_THAT(parallel_launches(text, {{{"P", 2'000'000}}}), HasSubstr("@atomic"));
  EXPECT_THAT(parallel_launches(kTransposed, {{{"M", 100'000}, {"K", 100'000}}}), Not(HasSubstr("@atomic")));
}

constexpr const char* kScatteredRows = R"(kernel k(r: i64[M], g: f32[M, F], inout X: f32[K, F]) {
  for i in 0..M { X[r[i], f] += g[i, f] }
})";

TEST_P(LoopShapes, RowsAreAddedFourCellsAtATime) {
  const Dense r = random_indices(i64, {40}, 5);
  const Dense g = random_floats(f32, {40, 8});
  Numbers x(40, 1);
  for (int64_t at = 0; at < 320; ++at) x[static_cast<size_t>(r[at / 8]) * 8 + at % 8] += g[at];
  expect_outputs(kernel(kScatteredRows), {{"r", r}, {"g", g}, {"X", Dense{f32, {5, 8}, Numbers(40, 1)}}},
                 {{"X", x}});
  EXPECT_THAT(ir::print(compiled_for(kScatteredRows, {{{"M", 40}, {"K", 5}, {"F", 8}}}, "flatten")),
              testing::ContainsRegex("copy 4 X[^\n]*@atomic"));
}

TEST(LargeLoopShapes, APlanBuildsNoTableThatCostsMoreThanItSaves) {
  const std::string few = "kernel k(at: i64[U], inout y: f32[N]) { y[at[u]] += 1 }";
  const auto planned = [](const std::string& text, const Job& job) {
    return ir::print(compiled_for(text, job));
  };
  EXPECT_THAT(planned(few, {.sizes = {{"U", 100}, {"N", 50'000'000}}, .constant = {"at"}}),
              Not(HasSubstr("group_targets")));
  EXPECT_THAT(planned(few, {.sizes = {{"U", 1'000'000}, {"N", 50'000}}, .constant = {"at"}}),
              HasSubstr("group_targets"));
  const std::string pairs = "kernel k(a: i64[N], b: i64[N]) -> (h: i64[999]) { h[a[i] + b[j]] += 1 }";
  EXPECT_THAT(parallel_launches(pairs, {.sizes = {{"N", 25'000}}, .constant = {"a", "b"}}),
              Not(HasSubstr("group_targets")));
}

// ---- Strided updates, and statements that read what they overwrite

constexpr const char* kRedAndBlack = R"(kernel k(inout u: f64[N]) {
  for h in 0..(N - 1) / 2 { u[2 * h + 1] = (u[2 * h] + u[2 * h + 2]) / 2 }
})";
constexpr const char* kFewRows = R"(kernel k(rows: i64[N], inout W: f32[R, D]) {
  W[rows[u], d] = W[rows[u], d] + W[0, d]
})";
constexpr const char* kRecurrent = R"(kernel k(W: f32[N, N], inout H: f32[T, N]) {
  for t in 1..T { H[t, i] = sum(W[i, j] * H[t - 1, j] for j) }
})";

TEST_P(LoopShapes, StridedUpdatesRunInOrderOnlyIfTheyMeet) {
  const Inputs inputs = {{"u", vector_of(f64, {0, 9, 4, 9, 12, 9, 0})}};
  expect_outputs(kernel(kRedAndBlack), inputs, {{"u", {0, 2, 4, 8, 12, 6, 0}}});
  expect_outputs(
      kernel("kernel k(inout u: f64[N]) { for h in 0..N / 2 { u[2 * h + 2] = u[2 * h] + u[2 * h + 1] } }"),
      inputs, {{"u", {0, 9, 9, 9, 18, 9, 27}}});
}

TEST_P(LoopShapes, ASmallUpdateStillReadsTheOldValues) {
  expect_outputs(kernel(kFewRows),
                 {{"rows", vector_of(i64, {0, 7})},
                  {"W", Dense{f32, {64, 1}, numbers(64, [](int64_t at) { return at + 1; })}}},
                 {{"W", numbers(64, [](int64_t at) { return at + (at == 0 || at == 7 ? 2 : 1); })}});
  expect_outputs(kernel(kRecurrent),
                 {{"W", Dense{f32, {2, 2}, {0, 1, 1, 1}}}, {"H", Dense{f32, {3, 2}, {1, 2, 0, 0, 0, 0}}}},
                 {{"H", {1, 2, 2, 3, 3, 5}}});
}

TEST_P(LoopShapes, AScheduleMayStillNameTheNestsOfTheFirstRelease) {
  const std::string text =
      std::string(kFewRows) + "\nschedule cpu { nest(W_old) }\nschedule cuda { nest(W_old) }";
  expect_outputs(kernel(text), {{"rows", vector_of(i64, {1})}, {"W", Dense{f32, {64, 1}, Numbers(64, 1)}}},
                 {{"W", numbers(64, [](int64_t at) { return at == 1 ? 2 : 1; })}});
}

TEST(LargeLoopShapes, NoWholeTensorIsCopiedForAPartOfIt) {
  EXPECT_THAT(parallel_launches(kRedAndBlack, {{{"N", 2'000'001}}}), Not(HasSubstr("workspace")));
  EXPECT_THAT(parallel_launches(kFewRows, {{{"N", 4000}, {"R", 500'000}, {"D", 64}}}),
              AllOf(HasSubstr("W_new: f32[4000, 64]"), Not(HasSubstr("W_old"))));
  EXPECT_THAT(parallel_launches(kRecurrent, {{{"N", 4096}, {"T", 1000}}}),
              AllOf(HasSubstr("repeat t"), Not(HasSubstr("H_old"))));
}

// ---- Loops of launches

constexpr const char* kSteps = R"(kernel k(steps: i64, inout u: f64[N]) -> (mass: f64[]) {
  for s in 0..steps {
    for t in s..2 { u[i] = u[wrap(i + 1)] + t }
    local sum_of_u: f64
    sum_of_u += sum(u[i] for i)
    mass[] += sum_of_u
  }
})";

TEST_P(LoopShapes, StepsInTimeFollowEachOther) {
  const int64_t size = GetParam() == Target::Kind::cpu ? 200'000 : 2000;
  const Dense u = vector_of(f64, numbers(size, [](int64_t at) { return at % 5; }));
  const auto count = static_cast<double>(size);
  expect_outputs(
      kernel(kSteps), {{"steps", int64_t{3}}, {"u", u}},
      {{"u", numbers(size, [](int64_t at) { return (at + 3) % 5 + 2; })}, {"mass", {(3 + 4 + 4) * count}}});
  expect_outputs(kernel(kSteps), {{"steps", int64_t{-1}}, {"u", u}}, {{"u", u.values}, {"mass", {0}}});
}

TEST_P(LoopShapes, UpdatesAreRoundedWhenTheLoopOfLaunchesEnds) {
  const int64_t size = GetParam() == Target::Kind::cpu ? 200'000 : 4000;
  for (const std::string head : {"for s in 0..8 {", "local s: i64\nwhile s < 8 { s += 1"}) {
    const std::string text = "kernel k(inout u: f32[N], inout y: bf16[N]) {\n" + head +
                             "\n u[i] = u[wrap(i + 1)]\n y[i] += u[i] } }";
    EXPECT_THAT(ir::print(compiled_for(text, {.sizes = {{"N", 2'000'000}}})), HasSubstr("end_repeat"));
    expect_outputs(kernel(text),
                   {{"u", vector_of(f32, Numbers(size, 1))}, {"y", vector_of(bf16, Numbers(size, 256))}},
                   {{"y", Numbers(size, 264)}});
  }
}

TEST(LargeLoopShapes, ALoopInOrderAroundLargeStatementsIsALoopOfLaunches) {
  for (const ir::Backend backend : {ir::Backend::Cuda, ir::Backend::Cpu}) {
    const std::string text = parallel_launches(kSteps, {.sizes = {{"N", 2'000'000}}, .backend = backend});
    EXPECT_THAT(text, AllOf(HasSubstr("repeat s"), HasSubstr("repeat t")));
    EXPECT_EQ(ir::print(ir::parse_module(text)), text);
    EXPECT_THAT(ir::print(compiled_for(kSteps, {.sizes = {{"N", 8}}, .backend = backend})),
                Not(HasSubstr("end_repeat")));
  }
}

TEST(LargeLoopShapes, AScatterIsEnoughWorkForALoopOfLaunches) {
  for (const std::string head : {"for t in 0..9 { y[0] = y[1]", "local t: i64\nwhile t < 9 { t += 1"}) {
    const std::string text =
        "kernel k(to: i32[E], v: f32[E]) -> (y: f32[M]) {\n" + head + "\n y[to[e]] += v[e] } }";
    EXPECT_THAT(parallel_launches(text, {.sizes = {{"E", 2'000'000}, {"M", 10}}}), HasSubstr("end_repeat"));
  }
}

// ---- Segments

constexpr const char* kSegmentSoftmax = R"(kernel k(at: i64[G + 1], x: f32[P, H]) -> (y: f32[P, H]) {
  for g in 0..G {
    for h in 0..H {
      let peak = max(x[p, h] for p in at[g]..at[g + 1])
      let total = sum(exp(x[p, h] - peak) for p in at[g]..at[g + 1])
      for p in at[g]..at[g + 1] { y[p, h] = exp(x[p, h] - peak) / total }
    }
  }
})";

TEST_P(LoopShapes, SegmentsGetTheAnswerInOrderWhetherOrNotTheyOverlap) {
  constexpr int64_t kHeads = 8;
  const Dense x = random_floats(f32, {700, kHeads});
  for (const Numbers& at : {Numbers{3, 3, 600, 690}, Numbers{0, 500, 200, 700}, Numbers{5}}) {
    Numbers y(x.values.size());
    for (size_t cell = 0; cell < (at.size() - 1) * kHeads; ++cell) {
      const auto begin = static_cast<int64_t>(at[cell / kHeads]);
      const auto end = static_cast<int64_t>(at[cell / kHeads + 1]);
      const auto head = static_cast<int64_t>(cell % kHeads);
      double total = 0;
      for (int64_t p = begin; p < end; ++p) total += std::exp(x(p, head));
      for (int64_t p = begin; p < end; ++p) y[p * kHeads + head] = std::exp(x(p, head)) / total;
    }
    expect_outputs(kernel(kSegmentSoftmax), {{"at", vector_of(i64, at)}, {"x", x}}, {{"y", y}}, 1e-5);
  }
  expect_refusal(kernel(kSegmentSoftmax), {{"at", vector_of(i64, {0, 9, 701})}, {"x", x}}, Error::Kind::data,
                 {"700", "out of range"});
}

TEST(LargeLoopShapes, SegmentsAreSharedOutOnceTheirOffsetsAreSeenToRise) {
  EXPECT_THAT(parallel_launches(kSegmentSoftmax, {{{"G", 20'000}, {"P", 6'000'000}, {"H", 8}}}),
              AllOf(HasSubstr("at_disorder"), HasSubstr("@softmax")));
  const std::string experts = R"(kernel k(at: i64[E + 1], X: f32[P, D], W: f32[E, D, D]) -> (Y: f32[P, D]) {
    for e in 0..E { for p in at[e]..at[e + 1] { Y[p, f] = sum(X[p, d] * W[e, d, f] for d) } }
  })";
  EXPECT_THAT(parallel_launches(experts, {{{"E", 8}, {"P", 8192}, {"D", 256}}}),
              AllOf(HasSubstr("at_disorder"), HasSubstr("experimental.tiles")));
}

constexpr const char* kFewDotProducts = R"(kernel k(V: f64[B, N], w: f64[N], n: i64) -> (h: f64[B]) {
  for l in 0..n { h[l] = sum(V[l, i] * w[i] for i) }
})";

TEST_P(LoopShapes, AScalarMaySayHowManyResultsThereAre) {
  Inputs inputs = {
      {"V", Dense{f64, {3, 2}, {1, 2, 3, 4, 5, 6}}}, {"w", vector_of(f64, {1, 10})}, {"n", int64_t{2}}};
  expect_outputs(kernel(kFewDotProducts), inputs, {{"h", {21, 43, 0}}});
  inputs["n"] = int64_t{4};
  expect_refusal(kernel(kFewDotProducts), inputs, Error::Kind::data, {"index 3", "out of range"});
}

TEST(LargeLoopShapes, AFewLongReductionsAreCutEvenIfAScalarCountsThem) {
  EXPECT_THAT(parallel_launches(kFewDotProducts, {{{"B", 20}, {"N", 500'000}}}), HasSubstr("pieces(i"));
}

// ---- Work that would grow faster than the job

std::string scan(const std::string& value) {
  return "kernel k(x: f64[N]) -> (y: f64[N]) { y[i] = " + value + " }";
}

TEST_P(LoopShapes, RunningTotals) {
  constexpr int64_t kLength = 9000;
  const Dense x = random_floats(f64, {kLength});
  Numbers sums(kLength);
  std::partial_sum(x.values.begin(), x.values.end(), sums.begin());
  expect_outputs(kernel(scan("sum(x[j] for j in 0..i + 1)")), {{"x", x}}, {{"y", sums}});
  const Numbers later_means = numbers(kLength, [&](int64_t at) {
    return at + 1 < kLength ? (sums.back() - sums[at]) / static_cast<double>(kLength - at - 1) : 0;
  });
  expect_outputs(kernel(scan("mean(x[j] for j in i + 1..N)")), {{"x", x}}, {{"y", later_means}}, 1e-12);
  const Dense rising = vector_of(f64, numbers(kLength, [](int64_t at) { return at; }));
  expect_outputs(kernel(scan("max(x[j] for j in 2..i, empty = -1)")), {{"x", rising}},
                 {{"y", numbers(kLength, [](int64_t at) { return at > 2 ? at - 1 : -1; })}});
}

constexpr const char* kTwoHops = R"(kernel k(A: csr<f32>[M, M], B: csr<f32>[M, M], x: f32[M]) -> (y: f32[M]) {
  y[i] = A[i, j] * B[j, k] * x[k]
})";

TEST_P(LoopShapes, RegroupedFactorsStillSkipAbsentEntries) {
  constexpr int kRows = 200;
  std::vector<int> lengths(kRows, 30);
  lengths[5] = 0;
  Matrix a = random_matrix(std::vector(kRows, 30), kRows);
  const Matrix b = random_matrix(lengths, kRows, 2);
  const Dense x = random_floats(f32, {kRows});
  Numbers inner(kRows);
  Numbers y(kRows);
  b.for_each([&](int64_t j, int64_t k, int64_t at) { inner[j] += b.values[at] * x[k]; });
  a.for_each([&](int64_t i, int64_t j, int64_t at) {
    y[i] += a.values[at] * inner[j];
    if (j == 5) a.values[at] = INFINITY;
  });
  expect_outputs(kernel(kTwoHops), {{"A", a}, {"B", b}, {"x", x}}, {{"y", y}}, 1e-5);
}

TEST(LargeLoopShapes, WhatManyTermsShareIsStoredOnce) {
  const Job vector = {{{"N", 2'000'000}}};
  EXPECT_THAT(parallel_launches(scan("sum(x[j] for j in 0..i + 1)"), vector), HasSubstr("y_sum_carry"));
  EXPECT_THAT(
      parallel_launches(
          "kernel k(x: f32[N], on: bool) -> (y: f32[N]) { if on { y[i] = x[i] / sum(x[j] for j) } }", vector),
      HasSubstr("workspace y_sum"));
  EXPECT_THAT(parallel_launches(kTwoHops, {{{"M", 100'000}}}), HasSubstr("workspace y_sum"));
  const std::string dense =
      "kernel k(A: f32[M, M], x: f32[M]) -> (y: f32[M]) { y[k] = x[i] * A[i, j] * A[j, k] }";
  EXPECT_THAT(parallel_launches(dense, {{{"M", 1024}}}), HasSubstr("y_sum: f32[1024]"));
  const std::string shares = R"(kernel k(A: csr[V, V], kind: i64[V], x: f32[4]) -> (S: f32 like A) {
    S[i, j] = exp(x[kind[j]]) / sum(exp(x[kind[l]]) for l in A[i, :])
  })";
  EXPECT_THAT(parallel_launches(shares, {{{"V", 100'000}}}), HasSubstr("workspace S_sum"));
}

TEST(LargeLoopShapes, NothingIsStoredForPointsThatAreNeverVisited) {
  const std::string triples = R"(kernel k(A: csr[N, N], X: f64[N, 3]) -> (y: f64[N]) {
    y[i] = sum(sum(exp(sum(X[j, c] * X[k, c] for c)) for k in A[i, :]) for j in A[i, :])
  })";
  EXPECT_THAT(parallel_launches(triples, {{{"N", 100'000}}, 1e-4}), Not(HasSubstr("workspace y_sum")));
}

}  // namespace
}  // namespace sparloom::test
