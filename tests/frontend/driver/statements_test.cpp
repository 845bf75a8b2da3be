// Temporaries, first values, `-=` and `*=`, and the reductions `var` and `logsumexp`.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cmath>

#include "sparloom/program.h"
#include "tests/support/calls.h"

namespace sparloom::test {
namespace {

class Statements : public OnEveryTarget {};
SPARLOOM_ON_EVERY_TARGET(Statements);

TEST_P(Statements, ATemporaryStartsAsZerosOnEveryRun) {
  const Kernel means = kernel(R"(kernel k(to: i64[E], x: f32[E]) -> (y: f32[G]) {
    temp count: f32[G]
    count[to[e]] += 1
    y[to[e]] += x[e] / count[to[e]]
  })");
  const Inputs inputs = {
      {"to", vector_of(i64, {0, 0, 2})}, {"x", vector_of(f32, {1, 3, 5})}, {"G", int64_t{3}}};
  const Call call(means, inputs);
  Plan plan = means.plan(call.arguments());
  for (int run = 0; run < 2; ++run) {
    plan.run(call.arguments());
    call.expect({{"y", {2, 0, 5}}});
  }
  expect_outputs(means, inputs, {{"y", {2, 0, 5}}});
}

TEST_P(Statements, ATemporaryInALoopStartsAsZerosInEachIteration) {
  const Kernel modes = kernel(R"(kernel k(votes: i32[R, N]) -> (y: i64[R]) {
    for r in 0..R {
      temp count: i32[CHOICES]
      count[votes[r, n]] += 1
      y[r] = argmax(count[c] for c)
    }
  })");
  expect_outputs(modes, {{"votes", Dense{i32, {2, 3}, {2, 2, 2, 0, 1, 1}}}, {"CHOICES", int64_t{3}}},
                 {{"y", {2, 1}}});
}

TEST_P(Statements, ATemporaryHasAnyStorageOfAParameter) {
  expect_outputs(
      kernel(R"(kernel k(A: csr<f32>[M, K], m: i64[G], R: f32[g: G, m[g]]) -> (y: f32[M], z: f32[G]) {
                   temp s: f32[2] like A
                   temp t: f32[g: G, m[g]]
                   let halves = ceil_div(K, 2)
                   temp u: f32[halves]
                   s[i, j, h] = A[i, j] + h
                   t[g, p] = 2 * R[g, p]
                   u[c] = c
                   y[i] = sum(s[i, j, 1] * u[j / 2] for j in A[i, :])
                   z[g] = t[g, p]
                 })"),
      {{"A", Matrix{1, 5, {0, 2}, {4, 2}, {3, 5}}},
       {"m", vector_of(i64, {2, 1})},
       {"R", vector_of(f32, {1, 2, 4})}},
      {{"y", {14}}, {"z", {6, 8}}});
}

TEST_P(Statements, AnIndexIntoATemporaryIsChecked) {
  const Kernel far =
      kernel("kernel k(to: i64[E]) -> (y: f32[E]) { temp t: f32[E - 2]; t[to[e]] = 1; y[e] = t[to[e]] }");
  for (const Numbers& to : {Numbers{0}, Numbers{0, 0}, Numbers{0, 0, 1}})
    expect_refusal(far, {{"to", vector_of(i64, to)}}, Error::Kind::data, {"out of range", "'t'"});
}

TEST(Temporaries, AreRefusedAtTheirFault) {
  const std::vector<std::pair<std::string, std::vector<std::string>>> table = {
      {"temp t: f32", {"is a tensor", "local t"}},
      {"temp t: f32[N] = 1", {"starts as zeros"}},
      {"temp t: f32[count]", {"'count' is a parameter"}},
      {"let c = m[0]; temp t: f32[c]", {"'c' is known only while the kernel runs"}},
      {"for i in 0..N { temp t: f32[i] }", {"'i' is known only while the kernel runs"}},
      {"temp t: f32[g: N, m[g]]", {"extents of a ragged parameter"}},
      {"temp t: f32 like m", {"'like' takes"}},
      {"for b in 0..N bind block.x { temp t: f32[N] }", {"bound", "local"}},
      {"local t: f32[N]", {"'temp' may have sizes"}},
      {"for b in 0..N bind block.x { shared s: f32[2] = 1 }", {"no first value"}}};
  for (const auto& [statement, words] : table) {
    expect_error(Error::Kind::kernel, words,
                 [&] { parse(fmt::format("kernel k(m: i64[N], count: i64) {{ {} }}", statement)); });
  }
}

TEST_P(Statements, AFirstValueIsComputedBeforeItsNameIsTaken) {
  expect_outputs(kernel(R"(kernel k(x: f32[N]) -> (y: f32[N]) {
                   local a: f32 = x[j] * x[j]
                   for i in 0..N {
                     local a: f32[2] = a + i
                     a[1] += x[i]
                     y[i] = a[0] * a[1]
                   }
                 })"),
                 {{"x", vector_of(f32, {1, 2})}}, {{"y", {30, 48}}});
}

TEST_P(Statements, ProductsAndDifferencesCountEveryTarget) {
  constexpr int kMany = 3000;
  Numbers to(kMany);
  Numbers factors(kMany, 1);
  for (int at = 0; at < kMany; ++at) to[at] = at % 3;
  factors[0] = factors[2997] = 2;
  factors[1] = factors[301] = factors[2998] = -1;
  for (const Type type : {f32, f16, i32, i16, i64}) {
    for (const char* form :
         {"y[to[e]] *= v[e]; z[to[e]] -= v[e]", "for e in 0..E { y[to[e]] *= v[e]; z[to[e]] -= v[e] }",
          "for b in 0..E / 8 bind block.x { for t in 0..8 bind thread.x { let e = 8 * b + t\n"
          "y[to[e]] *= v[e]; z[to[e]] -= v[e] } }"}) {
      const std::string text =
          fmt::format("kernel k(to: i32[E], v: {0}[E], inout y: {0}[4], inout z: {0}[4]) {{ {1} }}",
                      sparloom::name_of(type), form);
      SCOPED_TRACE(text);
      expect_outputs(kernel(text),
                     {{"to", vector_of(i32, to)},
                      {"v", vector_of(type, factors)},
                      {"y", vector_of(type, {3, 5, 7, 9})},
                      {"z", vector_of(type, {0, 0, 0, 1})}},
                     {{"y", {12, -5, 7, 9}}, {"z", {-1002, -994, -1000, 1}}});
    }
  }
}

TEST_P(Statements, ADifferenceIsTakenInTheTargetsType) {
  expect_outputs(kernel("kernel k(q: u8[N]) -> (y: i32[N], s: f32[]) { y[i] -= q[i]; s[] -= q[i] }"),
                 {{"q", vector_of(u8, {200, 1})}}, {{"y", {-200, -1}}, {"s", {-201}}});
}

TEST_P(Statements, AProductOfHalvesIsRoundedOnce) {
  expect_outputs(kernel("kernel k(x: f16[N], inout y: f16[1]) { for i in 0..N { y[i / N] *= x[i] } }"),
                 {{"x", vector_of(f16, {1024, 1024, 0x1p-12})}, {"y", vector_of(f16, {1})}}, {{"y", {256}}});
}

constexpr const char* kStatistics = R"(kernel k(at: i64[G + 1], x: f32[P]) -> (l: f32[G], v: f32[G]) {
  l[g] = logsumexp(x[p] for p in at[g]..at[g + 1])
  v[g] = var(x[p] for p in at[g]..at[g + 1])
})";

TEST_P(Statements, StatisticsKeepTheirSpecialValues) {
  expect_outputs(kernel(kStatistics),
                 {{"at", vector_of(i64, {0, 0, 1, 3, 5, 7, 9})},
                  {"x", vector_of(f32, {3, -INFINITY, -INFINITY, -INFINITY, 2, INFINITY, 1, NAN, 1})}},
                 {{"l", {-INFINITY, 3, -INFINITY, 2, INFINITY, NAN}}, {"v", {0, 0, NAN, NAN, NAN, NAN}}});
}

TEST_P(Statements, StatisticsAreStableFarFromZero) {
  for (const int count : {2, 20000}) {
    Numbers x(count);
    for (int at = 0; at < count; ++at) x[at] = 10000 + at % 2;
    const Inputs inputs = {{"at", vector_of(i64, {0, static_cast<double>(count)})}, {"x", vector_of(f32, x)}};
    expect_outputs(kernel(kStatistics), inputs, {{"l", {10000 + std::log((1 + std::exp(1)) * count / 2)}}},
                   1e-6);
    expect_outputs(kernel(kStatistics), inputs, {{"v", {0.25}}}, 0.03);
  }
}

TEST_P(Statements, StatisticsTakeFiltersIntegersAndColumns) {
  expect_outputs(kernel(R"(kernel k(A: csr<i32>[M, K]) -> (l: f64[K], v: f64[K]) {
                   l[j] = logsumexp(A[i, j] for i in A[:, j] if i > 0, empty = 7)
                   v[j] = var(A[i, j] for i in A[:, j], empty = -1)
                 })"),
                 {{"A", Matrix{3, 3, {0, 2, 3, 4}, {0, 1, 0, 0}, {1, 9, 4, 4}, i32}}},
                 {{"l", {4 + std::log(2), 7, 7}}, {"v", {2, 0, -1}}}, 1e-14);
}

TEST_P(Statements, RunningProductsAndLogSumsAreScans) {
  constexpr int kLength = 9000;
  const std::string text = R"(kernel k(x: f64[N]) -> (l: f64[N], p: f64[N]) {
    l[i] = logsumexp(log(x[j] - 1) for j in 0..i + 1)
    p[i] = prod(x[j] for j in 0..i + 1)
  })";
  Numbers x(kLength, 1.001);
  x[0] = x[1] = 1;
  Outputs expected;
  for (int at = 0; at < kLength; ++at) {
    expected["l"].push_back(std::log(0.001 * std::max(at - 1, 0)));
    expected["p"].push_back(std::pow(1.001, std::max(at - 1, 0)));
  }
  expect_outputs(kernel(text), {{"x", vector_of(f64, x)}}, expected, 1e-10);
  EXPECT_THAT(kernel(text).explain({{"N", 1 << 20}}),
              testing::AllOf(testing::HasSubstr("l_logsumexp_carry"), testing::HasSubstr("p_prod_carry")));
}

}  // namespace
}  // namespace sparloom::test
