// A large product gets its tiles whatever stands beside it. Plans for a large K are run at a small one.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include "ir/text/print.h"
#include "tests/support/calls.h"
#include "tests/support/jobs.h"

namespace sparloom::test {
namespace {

using testing::HasSubstr;
using testing::Not;

std::string kernel_with(const std::string& output, const std::string& statements) {
  return fmt::format("kernel k(A: f16[M, K], B: f16[N, K]) -> (C: f32[{}]) {{ {} }}", output, statements);
}

const std::string kProduct = kernel_with("M, N", "C[i, j] = A[i, l] * B[j, l]");
const std::vector<std::string> kCrowded = {
    kernel_with("M, N", "C[i, j] = sum(A[i, l] * A[i, l] for l) - 2 * sum(A[i, l] * B[j, l] for l)"),
    kernel_with("M, N", "C[i, j] = sum(A[i, l] * B[j, l] for l) + max(A[i, l] - B[j, l] for l in 0..3)"),
    kernel_with("M", "C[i] = max(sum(A[i, l] * B[j, l] for l) for j)"),
    kernel_with("M, N", "C[i, j] = sum(f16(A[i, l] * max(A[i, c] for c)) * B[j, l] for l)")};

TEST(LargeDenseProducts, GetTilesBesideOrInsideOtherReductions) {
  for (const std::string& text : kCrowded)
    EXPECT_THAT(schedule_for(text, {{{"M", 2048}, {"N", 2048}, {"K", 512}}}), HasSubstr("wgmma")) << text;
}

TEST(LargeDenseProducts, AreNotStoredPastABound) {
  EXPECT_THAT(schedule_for(kCrowded[2], {{{"M", 65536}, {"N", 65536}, {"K", 512}}}), Not(HasSubstr("wgmma")));
}

TEST(LargeDenseProducts, AreCutOnlyIfTheirTilesAreFew) {
  EXPECT_THAT(schedule_for(kProduct, {{{"M", 128}, {"N", 256}, {"K", 200'000}}}),
              AllOf(HasSubstr("piece"), HasSubstr("wgmma")));
  EXPECT_THAT(schedule_for(kProduct, {{{"M", 2048}, {"N", 2048}, {"K", 200'000}}}), Not(HasSubstr("piece")));
}

TEST(LargeDenseProducts, AreNotCutIfTheirSumHasAValueForNoTerms) {
  const auto module_for = [](const std::string& product) {
    const std::string text =
        fmt::format("kernel mm(A: f32[M, K], B: f32[K, N]) -> (C: f32[M, N]) {{ {} }}", product);
    return ir::print(compiled_for(text, {{{"M", 128}, {"N", 128}, {"K", 10'241}}}));
  };
  EXPECT_THAT(module_for("C[i, k] = sum(A[i, j] * B[j, k] for j)"), HasSubstr("_pieces"));
  EXPECT_THAT(module_for("C[i, k] = sum(A[i, j] * B[j, k] for j, empty = 1.0)"), Not(HasSubstr("_pieces")));
}

class DenseProducts : public OnEveryTarget {};

TEST_P(DenseProducts, GiveWhatTheirSmallFormsDo) {
  for (const std::string& text : kCrowded) {
    SCOPED_TRACE(text);
    const Kernel made = kernel(text);
    Plan plan = made.plan({{"M", 128}, {"N", 128}, {"K", 4096}}, {.dynamic = {"M", "N", "K"}});
    ASSERT_THAT(plan.explain(), HasSubstr("_pieces"));
    const Inputs inputs = {{"A", random_floats(f16, {5, 136})}, {"B", random_floats(f16, {9, 136}, 2)}};
    const Call direct(made, inputs);
    direct.run(Mode::Direct);
    const Call planned(made, inputs);
    plan.run(planned.arguments());
    plan.check();
    planned.expect({{"C", direct.read("C")}}, 1e-6);
  }
}

INSTANTIATE_TEST_SUITE_P(, DenseProducts, testing::Values(Target::Kind::sim, Target::Kind::cuda),
                         target_name);

}  // namespace
}  // namespace sparloom::test
