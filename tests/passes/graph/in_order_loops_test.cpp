// Loops that are written in order, but that only accumulate, or meet only where an index repeats.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "ir/text/print.h"
#include "tests/support/calls.h"
#include "tests/support/jobs.h"

namespace sparloom::test {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

class InOrderLoops : public OnEveryTarget {};
SPARLOOM_ON_EVERY_TARGET(InOrderLoops);

std::string launches_of(const std::string& text, Job job) {
  job.planned = false;
  const ir::Module module = compiled_for(text, job);
  EXPECT_THAT(module.warnings, IsEmpty()) << text;
  return ir::print(module);
}

// ---- Accumulators

constexpr const char* kBranches = R"(kernel k(at: i64[N + 1], x: f64[P, 2]) -> (y: f64[N, 2], top: f64[N]) {
  for i in 0..N {
    local best: f64
    for p in at[i]..at[i + 1] {
      let q = sum(x[p, c] * x[p, c] for c)
      best = max(best, q)
      if q < 0.5 {
        for c in 0..2 { y[i, c] += x[p, c] }
      } else if q < 1 {
        y[i, 0] = y[i, 0] - q
      }
    }
    top[i] = best
  }
})";

TEST_P(InOrderLoops, UpdatesUnderBranchesAllArrive) {
  const Numbers at = {0, 3, 3, 1500, 1520};
  const Dense x = random_floats(f64, {1520, 2});
  Numbers y(8);
  Numbers top(4);
  for (size_t i = 0; i < 4; ++i) {
    for (auto p = static_cast<int64_t>(at[i]); p < static_cast<int64_t>(at[i + 1]); ++p) {
      const double q = x(p, 0) * x(p, 0) + x(p, 1) * x(p, 1);
      top[i] = std::max(top[i], q);
      y[2 * i] += q < 0.5 ? x(p, 0) : q < 1 ? -q : 0;
      y[2 * i + 1] += q < 0.5 ? x(p, 1) : 0;
    }
  }
  expect_outputs(kernel(kBranches), {{"at", vector_of(i64, at)}, {"x", x}}, {{"y", y}, {"top", top}});
}

TEST_P(InOrderLoops, ACellThatTheLoopReadsIsNoAccumulator) {
  const Kernel capped = kernel(R"(kernel k(x: f32[N]) -> (y: f32[2]) {
    for i in 0..N { if y[0] < 3 { y[0] += x[i] }; y[1] += 1 }
  })");
  expect_outputs(capped, {{"x", vector_of(f32, Numbers(500, 2))}}, {{"y", {4, 500}}});
}

TEST_P(InOrderLoops, UpdatesThatDoNotCommuteKeepTheirOrder) {
  const Kernel mixed = kernel(R"(kernel k(x: f32[N], a: i64) -> (y: f32[2]) {
    for i in 0..N { y[0] += x[i]; y[a % 2] min= 5 }
  })");
  expect_outputs(mixed, {{"x", vector_of(f32, {4, 4, -1})}, {"a", int64_t{2}}}, {{"y", {4, 0}}});
}

TEST(LargeInOrderLoops, LanesShareALoopThatOnlyAccumulates) {
  EXPECT_THAT(schedule_for(kBranches, {{{"N", 1000}, {"P", 10'000'000}}}), HasSubstr("lanes(p"));
}

// ---- Keys that may repeat

constexpr const char* kDecay =
    R"(kernel k(rows: i64[U], g: f64[U, D], inout W: f64[R, D], inout seen: f64[R]) {
  for u in 0..U {
    let r = rows[u]
    if r >= 0 {
      seen[r] = seen[r] / 2 + sum(g[u, d] for d)
      for d in 0..D { W[r, d] = W[r, d] / 2 - seen[r] * g[u, d] }
    }
  }
})";

TEST_P(InOrderLoops, RepeatedRowsAreUpdatedInOrder) {
  constexpr int64_t kUpdates = 300;
  constexpr int64_t kWidth = 12;
  for (const int64_t distinct : {3, 200, 600}) {
    Dense rows = random_indices(i64, {kUpdates}, distinct + 1);
    for (double& row : rows.values) --row;
    const Dense g = random_floats(f64, {kUpdates, kWidth});
    const Dense w = random_floats(f64, {600, kWidth}, 2);
    const Dense seen = random_floats(f64, {600}, 3);
    Outputs wanted = {{"W", w.values}, {"seen", seen.values}};
    for (int64_t u = 0; u < kUpdates; ++u) {
      if (rows[u] < 0) continue;
      const auto r = static_cast<int64_t>(rows[u]);
      double& total = wanted["seen"][r];
      total /= 2;
      for (int64_t d = 0; d < kWidth; ++d) total += g(u, d);
      for (int64_t d = 0; d < kWidth; ++d)
        wanted["W"][r * kWidth + d] = wanted["W"][r * kWidth + d] / 2 - total * g(u, d);
    }
    expect_outputs(kernel(kDecay), {{"rows", rows}, {"g", g}, {"W", w}, {"seen", seen}}, wanted, 1e-12);
  }
}

TEST_P(InOrderLoops, ARowOutOfRangeIsStillAnError) {
  Dense rows = random_indices(i64, {100}, 10);
  rows.values[70] = 10;
  expect_refusal(kernel(kDecay),
                 {{"rows", rows},
                  {"g", random_floats(f64, {100, 2})},
                  {"W", random_floats(f64, {10, 2})},
                  {"seen", random_floats(f64, {10})}},
                 Error::Kind::data, {"10", "out of range"});
}

TEST_P(InOrderLoops, TwoIndicesIntoOneTensorAreNoKey) {
  const Dense a = random_indices(i64, {200}, 20);
  const Dense b = random_indices(i64, {200}, 20, 2);
  const Dense x = random_floats(f64, {20});
  Numbers wanted = x.values;
  for (int64_t u = 0; u < 200; ++u) wanted[static_cast<size_t>(a[u])] = wanted[static_cast<size_t>(b[u])] + 1;
  expect_outputs(
      kernel("kernel k(a: i64[U], b: i64[U], inout x: f64[N]) { for u in 0..U { x[a[u]] = x[b[u]] + 1 } }"),
      {{"a", a}, {"b", b}, {"x", x}}, {{"x", wanted}});
}

TEST(LargeInOrderLoops, KeyedUpdatesFillTheGpuWithTheSameBitsEachTime) {
  const std::string launches = launches_of(kDecay, {{{"U", 100'000}, {"D", 128}, {"R", 1'000'000}}});
  EXPECT_THAT(launches, HasSubstr("followers"));
  EXPECT_THAT(launches, Not(HasSubstr("rounding may differ")));
}

// ---- Recurrences

TEST_P(InOrderLoops, ARecurrenceLoadsAheadAndKeepsItsOrder) {
  const char* text = R"(kernel k(at: i32[T], x: f64[N, D]) -> (h: f64[T + 1, D]) {
    for d in 0..D { for t in 0..T { h[t + 1, d] = h[t, d] / 2 + x[at[t], d] } }
  })";
  const Dense at = random_indices(i32, {21}, 9);
  const Dense x = random_floats(f64, {9, 6});
  Numbers h(132);
  for (int64_t cell = 0; cell < 126; ++cell)
    h[cell + 6] = h[cell] / 2 + x(static_cast<int64_t>(at[cell / 6]), cell % 6);
  expect_outputs(kernel(text), {{"at", at}, {"x", x}}, {{"h", h}});
  EXPECT_THAT(schedule_for(text, {{{"T", 200}, {"N", 100'000}, {"D", 100'000}}}),
              HasSubstr("unroll(t_next)"));
}

TEST_P(InOrderLoops, ABranchInARecurrenceKeepsItsPlace) {
  const Kernel steps = kernel(R"(kernel k(x: i32[T]) -> (h: i32[D]) {
    for d in 0..D { for t in 0..T { if x[t] > 0 { h[d] = h[d] * 2 } else { h[d] = h[d] + 3 }; h[d] = h[d] + 1 } }
  })");
  expect_outputs(steps, {{"x", vector_of(i32, {0, 1, 1, 0, 1, 0, 0, 1, 1})}, {"D", int64_t{2}}},
                 {{"h", {223, 223}}});
}

}  // namespace
}  // namespace sparloom::test
