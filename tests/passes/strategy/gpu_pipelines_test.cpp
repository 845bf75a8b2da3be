// Which products get a pipeline of tiles, at sizes that no test could run.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include "tests/support/jobs.h"

namespace sparloom::test {
namespace {

using testing::HasSubstr;
using testing::Not;

const Job kLarge = {.sizes = {{"M", 4096}, {"K", 1024}, {"N", 2048}}};

std::string product_of(const std::string& type,
                       const std::string& statement = "C[i, j] = A[i, l] * B[l, j]") {
  return fmt::format("kernel k(A: {0}[M, K], B: {0}[K, N], at: i32[M]) -> (C: f32[M, N]) {{ {1} }}", type,
                     statement);
}

Job on_architecture(int architecture) {
  Job job = kLarge;
  job.architecture = architecture;
  return job;
}

TEST(GpuPipelines, UseTheTensorCoresThatTheGpuHas) {
  EXPECT_THAT(schedule_for(product_of("bf16"), on_architecture(90)), HasSubstr(", wgmma,"));
  for (const int architecture : {80, 89, 100})
    EXPECT_THAT(schedule_for(product_of("f16"), on_architecture(architecture)), HasSubstr(", mma,"));
  EXPECT_THAT(schedule_for(product_of("f16"), on_architecture(75)), HasSubstr("stage(A, shared"));
}

TEST(GpuPipelines, NeverRoundAnOperandThatTheKernelDoesNot) {
  EXPECT_THAT(schedule_for(product_of("f32"), kLarge), Not(HasSubstr("mma,")));
  EXPECT_THAT(schedule_for(product_of("f16", "C[i, j] = exp(A[i, l]) * B[l, j]"), kLarge),
              Not(HasSubstr("mma,")));
  EXPECT_THAT(schedule_for(product_of("f16", "C[i, j] = f16(exp(A[i, l])) * B[l, j]"), kLarge),
              HasSubstr("mma,"));
}

TEST(GpuPipelines, AreTheSameForEverySpelling) {
  const std::string plain = strategy_for(product_of("bf16"), kLarge);
  for (const char* statement :
       {"C[p, q] = B[r, q] * A[p, r]", "C[i, j] = sum(-2 * A[i, l] * B[l, j] for l)",
        "C[i, j] = A[at[i], l] * B[l, j]",
        "for i in 0..M { for j in 0..N { C[i, j] = max(sum(A[i, l] * B[l, j] for l), 0) } }"})
    EXPECT_EQ(strategy_for(product_of("bf16", statement), kLarge), plain) << statement;
}

TEST(GpuPipelines, PackAPrunedMatrixOnlyForFewTokens) {
  const auto schedule = [](int64_t tokens, double density, int64_t side = 8192) {
    return schedule_for(
        "kernel k(W: csr<f16>[M, K], X: f16[T, K]) -> (Y: f16[T, M]) { Y[t, o] = W[o, c] * X[t, c] }",
        {.sizes = {{"M", side}, {"K", side}, {"T", tokens}}, .density = density});
  };
  EXPECT_THAT(schedule(16, 0.15), HasSubstr("packed"));
  EXPECT_THAT(schedule(8, 0.15, 6000), HasSubstr("packed"));
  EXPECT_THAT(schedule(4096, 0.15), AllOf(HasSubstr("narrow"), Not(HasSubstr("packed"))));
  EXPECT_THAT(schedule(4096, 0.001), Not(HasSubstr("densify")));
}

TEST(GpuPipelines, HoldScoresOnlyIfTheyCan) {
  const auto nests = [](const std::string& score, const std::string& rate) {
    const std::string text =
        fmt::format(R"(kernel k(Q: f16[N, D], K: f16[N, D], V: f16[N, D], t: f32) -> (O: f32[N, D]) {{
      let s[i, j] = sum(Q[i, c] * K[j, c] for c) * {}
      let peak[i] = max(s[i, j] for j)
      O[i, d] = sum(f16(exp((s[i, j] - peak[i]) * {})) * V[j, d] for j)
    }})",
                    score, rate);
    const Job job = {.sizes = {{"N", 4096}, {"D", 64}}};
    EXPECT_THAT(schedule_for(text, job), HasSubstr("wgmma")) << text;
    return compiled_for(text, job).schedules.size();
  };
  EXPECT_EQ(nests("t", "2"), 1);
  EXPECT_EQ(nests("sum(K[j, c] * K[j, c] for c)", "2"), 2);
  EXPECT_EQ(nests("2", "t"), 1);
  EXPECT_GT(nests("2", "f32(i)"), 2);
}

TEST(GpuPipelines, ServeAFilteredProductOfF32ByThreads) {
  EXPECT_THAT(schedule_for(R"(kernel k(near: i32[P, T], X: f32[P, C], W: f32[T, C, O]) -> (Y: f32[P, O]) {
    Y[p, o] = sum(sum(X[near[p, t], c] * W[t, c, o] for c) for t if near[p, t] >= 0) })",
                           {.sizes = {{"P", 100000}, {"T", 9}, {"C", 128}, {"O", 128}}}),
              HasSubstr(", fma,"));
}

}  // namespace
}  // namespace sparloom::test
