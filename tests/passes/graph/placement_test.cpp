// Reductions that are taken out of their nests keep their values, and raise no fault that the program skips.
// The sizes are just large enough for them to be taken out.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "ir/text/print.h"
#include "tests/support/calls.h"
#include "tests/support/jobs.h"

namespace sparloom::test {
namespace {

using testing::HasSubstr;
using testing::Not;

class Placement : public OnEveryTarget {
 protected:
  static std::string staged(const std::string& text, const std::map<std::string, int64_t>& sizes) {
    const ir::Backend backend = GetParam() == Target::Kind::cpu ? ir::Backend::Cpu : ir::Backend::Cuda;
    return ir::print(compiled_for(text, {.sizes = sizes, .backend = backend}, "stage"));
  }
};
SPARLOOM_ON_EVERY_TARGET(Placement);

constexpr int64_t kPoints = 1000;

TEST_P(Placement, AnInvariantOfAPlainLoopIsStoredBeforeIt) {
  const std::string text = R"(kernel k(x: i64[N], to: i64[N]) -> (y: i64[N]) {
    for i in 0..N {
      let top = max(x[j] for j)
      if x[i] > 2 { y[to[i]] = y[to[i]] * 2 + sum(top - x[j] for j) }
    }
  })";
  const Dense x = random_indices(i64, {kPoints}, 10);
  const Dense to = random_indices(i64, {kPoints}, kPoints);
  double gaps = 0;
  for (int64_t j = 0; j < kPoints; ++j) gaps += 9 - x[j];
  Numbers y(kPoints);
  for (int64_t i = 0; i < kPoints; ++i) {
    double& cell = y[static_cast<size_t>(to[i])];
    if (x[i] > 2) cell = cell * 2 + gaps;
  }
  EXPECT_THAT(staged(text, {{"N", kPoints}}), HasSubstr("nest y_sum"));
  expect_outputs(kernel(text), {{"x", x}, {"to", to}}, {{"y", y}});
}

TEST_P(Placement, AReductionOfWhatTheLoopWritesStaysInIt) {
  const std::string text =
      "kernel k(x: i64[N]) -> (y: i64[N]) { for i in 0..N { y[i] = max(y[j] for j) + x[i] } }";
  const Dense x = random_indices(i64, {kPoints}, 10);
  Numbers y(kPoints);
  for (int64_t i = 0; i < kPoints; ++i) y[i] = (i > 0 ? y[i - 1] : 0) + x[i];
  expect_outputs(kernel(text), {{"x", x}}, {{"y", y}});
}

TEST_P(Placement, AReductionThatMayFaultStaysUnderItsCondition) {
  const std::string text = R"(kernel k(x: i64[N], at: i64[N]) -> (y: i64[N]) {
    for i in 0..N { y[i] = 1; if x[i] > 10 { y[i] = sum(x[at[j] + N] for j) } }
  })";
  const Dense x = random_indices(i64, {kPoints}, 10);
  EXPECT_THAT(staged(text, {{"N", kPoints}}), Not(HasSubstr("nest y_sum")));
  expect_outputs(kernel(text), {{"x", x}, {"at", x}}, {{"y", Numbers(kPoints, 1)}});
}

TEST_P(Placement, LongReductionsOfFewPointsGetNestsOfTheirOwn) {
  constexpr int64_t kLength = 140'000;
  const std::string text = R"(kernel k(x: i64[M, N], inout y: i64[M]) -> (top: i64[]) {
    y[i] = select(y[i] > 0, sum(max(x[i, j], y[i]) for j), -1)
    top[] = max(sum(x[i, j] for j) for i)
  })";
  const Dense x = random_indices(i64, {2, kLength}, 10);
  Numbers sums(2);
  Numbers y = {-1, 0};
  for (int64_t j = 0; j < kLength; ++j) {
    sums[0] += x[j];
    sums[1] += x[kLength + j];
    y[1] += std::max(x[kLength + j], 4.0);
  }
  EXPECT_THAT(staged(text, {{"M", 2}, {"N", kLength}}),
              testing::AllOf(HasSubstr("nest y_sum"), HasSubstr("nest top_sum")));
  expect_outputs(kernel(text), {{"x", x}, {"y", vector_of(i64, {0, 4})}},
                 {{"y", y}, {"top", {std::ranges::max(sums)}}});
}

std::string over_rows(const std::string& lets, const std::string& term) {
  return "kernel k(A: csr<f32>[M, M], x: f32[M, 4]) -> (y: f32[M, 4]) {\n" + lets + "\ny[i, c] = sum(" +
         term + " * x[j, c] for j in A[i, :]) }";
}

constexpr const char* kTotal = "let total[i] = sum(abs(A[i, j]) + 1 for j in A[i, :])";

TEST_P(Placement, AWalkThatNeedsEarlierOnesKeepsItsValues) {
  const Matrix a = random_matrix({3, 0, 300, 1, 0, 2, 5, 1, 0, 4, 2, 2}, 12);
  const Dense x = random_floats(f32, {a.rows, 4});
  Numbers totals(a.rows);
  Numbers lowest(a.rows, 1);
  a.for_each([&](int64_t row, int64_t, int64_t at) {
    totals[row] += std::abs(a.values[at]) + 1;
    lowest[row] = std::min(lowest[row], a.values[at]);
  });
  Numbers y(a.rows * 4);
  a.for_each([&](int64_t row, int64_t column, int64_t at) {
    for (int64_t c = 0; c < 4; ++c)
      y[row * 4 + c] += (a.values[at] - lowest[row]) / totals[row] * x[column * 4 + c];
  });
  const std::string lets = std::string(kTotal) + "\nlet lowest[i] = min(A[i, j] for j in A[i, :])";
  expect_outputs(kernel(over_rows(lets, "(A[i, j] - lowest[i]) / total[i]")), {{"A", a}, {"x", x}},
                 {{"y", y}}, 1e-5);
}

TEST(LargePlacement, AGpuStoresAnEarlierWalkWhereLongLinesMustBeCut) {
  const std::string shares = over_rows(kTotal, "A[i, j] / total[i]");
  const std::string softmax = over_rows(R"(let peak[i] = max(A[i, j] for j in A[i, :])
                                           let total[i] = sum(exp(A[i, j] - peak[i]) for j in A[i, :]))",
                                        "exp(A[i, j] - peak[i]) / total[i]");
  const auto nests = [](const std::string& text, const Job& job) {
    return std::ranges::count_if(compiled_for(text, job, "stage").run,
                                 [](const ir::Step& step) { return std::holds_alternative<ir::Nest>(step); });
  };
  const Job even = {.sizes = {{"M", 100'000}}, .density = 2e-4};
  Job skewed = even;
  skewed.skew = 200;
  Job direct = even;
  direct.planned = false;
  EXPECT_EQ(nests(shares, even), 1);
  EXPECT_EQ(nests(shares, skewed), 2);
  EXPECT_EQ(nests(shares, direct), 2);
  EXPECT_EQ(nests(softmax, skewed), 1);
  EXPECT_THAT(schedule_for(shares, skewed), HasSubstr("pieces("));
}

TEST(LargePlacement, ACpuComputesAScattersTermsInParallel) {
  const char* text = "kernel k(to: i64[M], x: f32[M, N]) -> (y: f32[R]) { y[to[i]] += sum(x[i, j] for j) }";
  Job job = {.sizes = {{"M", 100'000}, {"N", 1000}, {"R", 100}}, .backend = ir::Backend::Cpu};
  EXPECT_THAT(compiled_for(text, job).warnings, testing::IsEmpty());
  EXPECT_THAT(ir::print(compiled_for(text, job)), HasSubstr("y_sum"));
  job.constant = {"to"};
  EXPECT_THAT(ir::print(compiled_for(text, job)), Not(HasSubstr("y_sum")));
}

}  // namespace
}  // namespace sparloom::test
