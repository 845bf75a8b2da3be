// Reductions that are taken out of their nests keep their values, and raise no fault that the program skips.
// The sizes are just large enough for them to be taken out.
#include <gmock/gmock.h>

#include <algorithm>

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
