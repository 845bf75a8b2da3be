// Reductions inside a reduction, or that depend on one another, make one walk whose terms are computed once.
#include <gmock/gmock.h>

#include <cmath>

#include "ir/text/print.h"
#include "tests/support/calls.h"
#include "tests/support/jobs.h"

namespace sparloom::test {
namespace {

using testing::HasSubstr;

class NestedReductions : public OnEveryTarget {};
SPARLOOM_ON_EVERY_TARGET(NestedReductions);

// `keys` is the domain of `j`.
std::string attention(const std::string& parameter, const std::string& keys,
                      const std::string& schedule = "") {
  return "kernel k(" + parameter +
         ", Q: f32[V, D], X: f32[S, D]) -> (Y: f32[V, D]) {\n"
         "let score[i, j] = sum(Q[i, c] * X[j, c] for c)\n"
         "let peak[i] = max(score[i, j] for j in " +
         keys +
         ")\n"
         "let total[i] = sum(exp(score[i, j] - peak[i]) for j in " +
         keys +
         ")\n"
         "Y[i, d] = sum(exp(score[i, j] - peak[i]) / total[i] * X[j, d] for j in " +
         keys + ")\n" + schedule + "}";
}

Numbers attention_by_hand(const Matrix& keys, const Dense& q, const Dense& x) {
  const int64_t width = q.shape[1];
  Numbers y(q.values.size());
  Numbers totals(keys.rows);
  for (const bool has_totals : {false, true}) {
    keys.for_each([&](int64_t i, int64_t j, int64_t) {
      double score = 0;
      for (int64_t c = 0; c < width; ++c) score += q(i, c) * x(j, c);
      if (!has_totals) totals[i] += std::exp(score);
      for (int64_t d = 0; has_totals && d < width; ++d)
        y[i * width + d] += std::exp(score) / totals[i] * x(j, d);
    });
  }
  return y;
}

TEST_P(NestedReductions, AttentionOverRows) {
  const Matrix a = random_matrix({3, 0, 200, 9, 1}, 40);
  for (const int64_t width : {3, 24, 32}) {
    const Dense q = random_floats(f32, {5, width});
    const Dense x = random_floats(f32, {40, width}, 2);
    expect_outputs(kernel(attention("A: csr[V, S]", "A[i, :]")), {{"A", a}, {"Q", q}, {"X", x}},
                   {{"Y", attention_by_hand(a, q, x)}}, 1e-4);
  }
}

TEST_P(NestedReductions, AttentionOverLengthsThatComeFromData) {
  Matrix prefixes = random_matrix({0, 1, 17, 300}, 300);
  prefixes.for_each([&](int64_t i, int64_t, int64_t at) {
    prefixes.indices[at] = static_cast<double>(at) - prefixes.offsets[i];
  });
  const Dense q = random_floats(f32, {4, 16});
  const Dense x = random_floats(f32, {300, 16}, 2);
  const Inputs inputs = {{"n", vector_of(i32, {-5, 1, 17, 300})}, {"Q", q}, {"X", x}};
  for (const char* schedule : {"",
                               "schedule cpu { experimental.parts(j, 5, part); parallel(part) }\n"
                               "schedule cuda { experimental.parts(j, 5, part); bind(part, block.x) }\n"})
    expect_outputs(kernel(attention("n: i32[V]", "0..n[i]", schedule)), inputs,
                   {{"Y", attention_by_hand(prefixes, q, x)}}, 1e-4);
}

TEST(LargeNestedReductions, LanesShareAScoreAndFewSequencesAreCut) {
  for (const bool planned : {true, false}) {
    const Job graph = {.sizes = {{"V", 170'000}, {"S", 170'000}, {"D", 32}},
                       .density = 1e-4,
                       .skew = 500,
                       .planned = planned};
    EXPECT_THAT(schedule_for(attention("A: csr[V, S]", "A[i, :]"), graph),
                AllOf(HasSubstr("share(c_group"), HasSubstr("pieces(j")));
  }
  EXPECT_THAT(schedule_for(attention("n: i32[V]", "0..n[i]"), {{{"V", 64}, {"S", 8192}, {"D", 128}}}),
              HasSubstr("experimental.parts(j"));
}

TEST(LargeNestedReductions, AGpuLoadsAllOfAStepBeforeItsScore) {
  const std::string lowered = ir::print(
      compiled_for(attention("A: csr[V, S]", "A[i, :]"), {{{"V", 9000}, {"S", 9000}, {"D", 64}}}, "lower"));
  ASSERT_THAT(lowered, HasSubstr("X[j, c]"));
  EXPECT_LT(lowered.find("X[j, d]"), lowered.find("X[j, c]"));
}

TEST(LargeNestedReductions, ShareIsRefusedWhereItWouldChangeTheResult) {
  const auto refusal = [](const std::string& rewrites, int64_t width) {
    const std::string text =
        attention("A: csr[V, S]", "A[i, :]", "schedule cuda { split(d, 8, tile, lane); " + rewrites + " }\n");
    return [=] { compiled_for(text, {{{"V", 9}, {"S", 9}, {"D", width}}, 0.5}); };
  };
  using testing::ThrowsMessage;
  EXPECT_NO_THROW(refusal("bind(lane, thread.x); experimental.share(c, lane)", 16)());
  EXPECT_NO_THROW(refusal("bind(lane, thread.x); experimental.share(c, lane)", 12)());
  EXPECT_THAT(
      [] {
        compiled_for(R"(kernel k(x: f32[N, 8], w: f32[C]) -> (y: f32[N, 8]) {
          for i in 0..N { for d in 0..8 { if x[i, d] > 0 { y[i, d] = sum(w[c] * x[i, 0] for c) } } }
          schedule cuda { nest(y); bind(d, thread.x); experimental.share(c, d) }
        })",
                     {{{"N", 9}, {"C", 16}}});
      },
      ThrowsMessage<ir::UserError>(HasSubstr("may not come to it")));
  EXPECT_THAT(refusal("bind(lane, thread.x); experimental.share(j, lane)", 16),
              ThrowsMessage<ir::UserError>(HasSubstr("may differ")));
  EXPECT_THAT(refusal("bind(lane, thread.y); experimental.share(c, lane)", 16),
              ThrowsMessage<ir::UserError>(HasSubstr("thread.x")));
}

constexpr const char* kVariance = R"(kernel k(A: csr[V, S], x: f32[S]) -> (y: f32[V]) {
  let mu[i] = mean(x[j] for j in A[i, :])
  y[i] = mean((x[j] - mu[i]) * (x[j] - mu[i]) for j in A[i, :])
})";

TEST_P(NestedReductions, ASpreadKeepsItsDigitsFarFromZero) {
  const Matrix a = random_matrix({0, 1, 3000, 7}, 90);
  Dense x = random_floats(f32, {90});
  Numbers means(4);
  Numbers y(4);
  const auto length = [&](int64_t i) { return a.offsets[i + 1] - a.offsets[i]; };
  a.for_each([&](int64_t i, int64_t j, int64_t) { means[i] += x[j] / length(i); });
  a.for_each([&](int64_t i, int64_t j, int64_t) { y[i] += std::pow(x[j] - means[i], 2) / length(i); });
  for (double& value : x.values) value += 300;
  expect_outputs(kernel(kVariance), {{"A", a}, {"x", x}}, {{"y", y}}, 1e-3);
  const Matrix pairs = {3, 3, {0, 2, 4, 5}, {0, 1, 1, 0, 2}, Numbers(5, 1)};
  expect_outputs(kernel(kVariance), {{"A", pairs}, {"x", vector_of(f32, {1, INFINITY, 0x1p100})}},
                 {{"y", {NAN, NAN, 0}}});
}

TEST(LargeNestedReductions, AMeanAndItsSpreadAreOneWalkThatCanBeCut) {
  EXPECT_THAT(schedule_for(kVariance, {{{"V", 170'000}, {"S", 170'000}}, 1e-4, 500}), HasSubstr("gangs(j"));
}

}  // namespace
}  // namespace sparloom::test
