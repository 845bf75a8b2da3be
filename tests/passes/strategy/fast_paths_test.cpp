// A kernel that differs a little from a plain product or softmax is scheduled as the plain one is.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include "ir/text/print.h"
#include "tests/support/jobs.h"

namespace sparloom::test {
namespace {

using testing::HasSubstr;
using testing::Not;

Job layer(double density) { return {{{"M", 3072}, {"K", 768}, {"N", 1024}}, density}; }

std::string product(const std::string& term, const std::string& type = "f32",
                    const std::string& dense = "B") {
  return fmt::format(
      "kernel k(A: csr<{1}>[M, K], {2}: {1}[K, N], s: f32[K]) -> (C: {1}[M, N]) {{ C[i, k] = {0} }}", term,
      type, dense);
}

std::string plain_product() { return product("A[i, j] * B[j, k]"); }

TEST(FastPaths, ABarelySparseProductIsTiledWhateverScalesIt) {
  for (const std::string& kernel :
       {plain_product(), product("2 * A[i, j] * B[j, k]"), product("-A[i, j] * B[j, k]"),
        product("B[j, k] * A[i, j] / 3"), product("A[i, j] * B[j, k] * s[j]"),
        product("A[i, j] * B[j, k] * s[j]", "f16")}) {
    EXPECT_THAT(schedule_for(kernel, layer(0.5)),
                AllOf(HasSubstr("densify(j)"), HasSubstr("stage(B, shared"), HasSubstr("_dense, shared")))
        << kernel;
  }
  for (const char* term : {"A[i, j] * B[j, k]", "-2 * B[j, k] * A[i, j]"})
    EXPECT_THAT(schedule_for(product(term, "f16"), layer(0.5)),
                AllOf(HasSubstr("narrow"), HasSubstr("wgmma")))
        << term;
}

TEST(FastPaths, AnOperandMayHaveTheNameOfAMatrixsArray) {
  for (const double density : {0.5, 0.1, 0.001}) {
    EXPECT_EQ(strategy_for(product("A[i, j] * A_values[j, k]", "f32", "A_values"), layer(density)),
              strategy_for(plain_product(), layer(density)));
  }
}

TEST(FastPaths, ABatchedProductIsTiledWhereverItsBatchAxisIs) {
  for (const auto& [shape, indices] : {std::pair("G, M, N", "g, i, k"), std::pair("M, G, N", "i, g, k")}) {
    const std::string kernel = fmt::format(
        "kernel k(A: f32[G, M, K], B: f32[G, K, N]) -> (C: f32[{}]) {{ C[{}] = A[g, i, j] * B[g, j, k] }}",
        shape, indices);
    EXPECT_THAT(schedule_for(kernel, {{{"G", 16}, {"M", 512}, {"K", 256}, {"N", 512}}}),
                AllOf(HasSubstr("stage(A, shared"), HasSubstr("stage(B, shared")))
        << kernel;
  }
}

std::string softmax(const std::string& exponent) {
  return fmt::format(R"(kernel k(A: csr[V, V], x: f32[V], X: f32[V, D], t: f32) -> (Y: f32[V, D]) {{
    let peak[i] = max(x[j] for j in A[i, :])
    let weight[i, j] = exp({})
    let total[i] = sum(weight[i, j] for j in A[i, :])
    Y[i, d] = sum(weight[i, j] / total[i] * X[j, d] for j in A[i, :])
  }})",
                     exponent);
}

TEST(FastPaths, AScaledSoftmaxIsOneWalkThatCanBeCut) {
  const Job graph = {.sizes = {{"V", 170000}, {"D", 64}}, .density = 1e-4, .skew = 500};
  const std::string plain = strategy_for(softmax("x[j] - peak[i]"), graph);
  EXPECT_THAT(plain, HasSubstr("pieces("));
  for (const char* exponent :
       {"(x[j] - peak[i]) * 0.125", "0.125 * (x[j] - peak[i])", "(x[j] - peak[i]) / sqrt(f32(D))"})
    EXPECT_EQ(strategy_for(softmax(exponent), graph), plain) << exponent;
  // The running maximum would be the wrong shift for a rate that may be negative.
  EXPECT_THAT(ir::print(compiled_for(softmax("(x[j] - peak[i]) * t"), graph, "lower")),
              Not(HasSubstr("@softmax")));
}

TEST(CostModel, RanksTilesAPanelAndAMappingByDensity) {
  EXPECT_THAT(schedule_for(plain_product(), layer(0.4)), HasSubstr("densify"));
  EXPECT_THAT(schedule_for(plain_product(), layer(0.1)), Not(HasSubstr("densify")));
  const std::string transposed =
      "kernel k(A: csr<f32>[M, K], B: f32[N, K]) -> (C: f32[M, N]) { C[i, k] = A[i, j] * B[k, j] }";
  for (const double density : {0.1, 0.05, 0.01})
    EXPECT_THAT(schedule_for(transposed, layer(density)),
                AllOf(HasSubstr("stage(B, shared"), Not(HasSubstr("densify"))))
        << density;
  // No panel holds a column of this operand, so it is transposed first.
  EXPECT_THAT(schedule_for(transposed, {{{"M", 100000}, {"K", 100000}, {"N", 128}}, 2e-4}),
              HasSubstr("pack(B"));
}

TEST(CostModel, TakesSmallerTilesForAProductThatWouldNotFillTheGpu) {
  const std::string kernel =
      "kernel k(A: f32[M, M], B: f32[M, M]) -> (C: f32[M, M]) { C[i, k] = A[i, j] * B[j, k] }";
  const auto reason = [&](int64_t size) {
    return compiled_for(kernel, {{{"M", size}}}).schedules.at(0).reason;
  };
  EXPECT_THAT(reason(2048), HasSubstr("a thread 8 x 8"));
  EXPECT_THAT(reason(256), AllOf(HasSubstr("tile"), Not(HasSubstr("a thread 8 x 8"))));
}

}  // namespace
}  // namespace sparloom::test
