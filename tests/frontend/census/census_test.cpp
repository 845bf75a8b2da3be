// No random kernel, at a large size, is serial, repeats its work or takes a huge workspace without a warning,
// and no such warning is false. SPARLOOM_CENSUS_COUNT and SPARLOOM_CENSUS_SEED give the number of kernels and
// the first seed. SPARLOOM_CENSUS_WARNED=1 also prints the faults that are warned of.
#include "tests/frontend/census/census.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <utility>

#include "frontend/driver/compile/compiler.h"
#include "frontend/driver/compile/loading.h"
#include "tests/frontend/census/random_calls.h"
#include "tests/support/settings.h"

namespace sparloom::census {

// For gtest's messages.
void PrintTo(const Finding& finding, std::ostream* out) { *out << text_of(finding); }

namespace {

using ir::Backend;
using Verdict = Finding::Verdict;

struct Entry {
  std::string failures, warned;
  std::string call;
  std::array<int, 3> warned_of = {};  // by Fault
};

Entry entry_for(const Call& call) {
  Entry entry = {.call = call.text};
  for (const auto& [name, size] : call.sizes) entry.call += fmt::format("--size {}={} ", name, size);
  for (const Backend backend : {Backend::Cuda, Backend::Cpu}) {
    for (const bool planned : {true, false}) {
      for (const Finding& finding : findings_of(call, compile_call(call, planned, backend))) {
        const bool is_warned = finding.verdict == Verdict::Warned;
        entry.warned_of[static_cast<size_t>(finding.fault)] += is_warned ? 1 : 0;
        (is_warned ? entry.warned : entry.failures) +=
            fmt::format("{}, {}: {}\n", backend == Backend::Cuda ? "GPU" : "CPU",
                        planned ? "planned" : "direct", text_of(finding));
      }
    }
  }
  return entry;
}

void take_census(Call (*make_call)(uint64_t), uint64_t usual_count) {
  const uint64_t first = test::setting("SPARLOOM_CENSUS_SEED", 1);
  std::vector<Entry> entries(test::setting("SPARLOOM_CENSUS_COUNT", usual_count));
  driver::in_parallel(entries.size(), [&](size_t at) {
    std::string text;
    try {
      const Call call = make_call(first + at);
      text = call.text;
      entries[at] = entry_for(call);
    } catch (const std::exception& error) {
      entries[at] = {.failures = fmt::format("{}\n", error.what()), .call = text};
    }
  });
  std::array<int, 3> warned_of = {};
  for (size_t at = 0; at < entries.size(); ++at) {
    const Entry& entry = entries[at];
    if (!entry.failures.empty())
      ADD_FAILURE() << "seed " << first + at << "\n" << entry.failures << entry.call;
    if (!entry.warned.empty() && test::setting("SPARLOOM_CENSUS_WARNED", 0) != 0)
      fmt::print("seed {}\n{}{}\n", first + at, entry.warned, entry.call);
    for (size_t fault = 0; fault < warned_of.size(); ++fault) warned_of[fault] += entry.warned_of[fault];
  }
  fmt::print("{} kernels; warned of: {} serial launches, {} that repeat work, {} huge workspaces\n",
             entries.size(), warned_of[0], warned_of[1], warned_of[2]);
}

TEST(Census, RandomKernels) { take_census(random_call, 500); }

TEST(Census, RandomKernelsBoundByHand) { take_census(random_bound_call, 40); }

// ---- The census can fail

using testing::ElementsAre;
using testing::FieldsAre;
using testing::IsEmpty;

auto is_just(Fault fault, Verdict verdict) { return ElementsAre(FieldsAre(fault, verdict, testing::_)); }

// The fault is found. It passes with the compiler's warning, and fails without. At small sizes the same
// warning is false.
void expect_found(Fault fault, Backend backend, const Call& large,
                  const std::map<std::string, int64_t>& small_sizes) {
  SCOPED_TRACE(large.text);
  Compiled compiled = compile_call(large, true, backend);
  EXPECT_THAT(findings_of(large, compiled), is_just(fault, Verdict::Warned));
  const std::vector<ir::Note> warnings = std::exchange(compiled.scheduled.warnings, {});
  EXPECT_THAT(findings_of(large, compiled), is_just(fault, Verdict::NotWarned));

  Call small = large;
  small.sizes = small_sizes;
  compiled = compile_call(small, true, backend);
  EXPECT_THAT(findings_of(small, compiled), IsEmpty());
  compiled.scheduled.warnings = warnings;
  EXPECT_THAT(findings_of(small, compiled), is_just(fault, Verdict::FalseWarning));
}

constexpr const char* kRowSums = "kernel k(x: f32[M, N]) -> (y: f32[M]) { y[i] = sum(x[i, j] for j) }";

TEST(Census, FindsASerialSchedule) {
  const std::string one_block = std::string(kRowSums) + "schedule cuda { lanes(j, 32, lane) }";
  expect_found(Fault::Serial, Backend::Cuda, Call(one_block, {{"M", 10'000}, {"N", 10'000}}),
               {{"M", 4}, {"N", 64}});
}

TEST(Census, FindsSerialWorkOnACpu) {
  const char* chain = "kernel k(inout h: f32[N]) { for t in 1..N { h[t] = h[t] * h[t - 1] } }";
  expect_found(Fault::Serial, Backend::Cpu, Call(chain, {{"N", 100'000'000}}), {{"N", 1000}});
}

TEST(Census, FindsALongLoopOfSmallLaunches) {
  const char* steps = R"(kernel k(force: f32[T], inout u: f32[N]) {
    for t in 0..T { u[i] = u[wrap(i + 1)] + force[t] }
  })";
  expect_found(Fault::Serial, Backend::Cuda, Call(steps, {{"T", 1'000'000}, {"N", 1000}}),
               {{"T", 10}, {"N", 1000}});
}

TEST(Census, FindsRepeatedWork) {
  const char* bound = R"(kernel k(x: f32[N]) -> (y: f32[N]) {
    for i in 0..N bind block.x { y[i] = x[i] / sum(x[j] for j) }
  })";
  // It may fault, so it is computed only where the program says.
  const char* lazy = R"(kernel k(x: f32[N], at: i64[N]) -> (y: f32[N]) {
    y[i] = select(x[i] > 0, x[i] / sum(x[at[j]] for j), 0)
  })";
  for (const Backend backend : {Backend::Cuda, Backend::Cpu}) {
    for (const char* text : {bound, lazy})
      expect_found(Fault::Repeated, backend, Call(text, {{"N", 1'000'000}}), {{"N", 100}});
  }
}

TEST(Census, FindsWorkThatALoopOfLaunchesRepeats) {
  const char* steps = R"(kernel k(on: bool[T], at: i64[M], x: f32[N, M], inout u: f32[N]) {
    for t in 0..T { if on[t] { u[i] = u[wrap(i + 1)] + sum(x[i, at[j]] for j) } }
  })";
  expect_found(Fault::Repeated, Backend::Cuda, Call(steps, {{"T", 1000}, {"N", 500'000}, {"M", 1000}}),
               {{"T", 2}, {"N", 500'000}, {"M", 1000}});
}

TEST(Census, FindsAHugeWorkspace) {
  const char* every_pair = R"(kernel k(Q: f32[N, D], K: f32[N, D], V: f32[N, D]) -> (Y: f32[N, D]) {
    Y[i, d] = sum(tanh(sum(Q[i, c] * K[j, c] for c)) * V[j, d] for j)
  })";
  expect_found(Fault::Workspace, Backend::Cuda, Call(every_pair, {{"N", 50'000}, {"D", 64}}),
               {{"N", 128}, {"D", 64}});
}

TEST(Census, AWarningIsFalseOfALaunchThatIsLongButParallelAndSingle) {
  const Call call(kRowSums, {{"M", 1'000'000}, {"N", 1000}});
  const std::vector<std::pair<Fault, std::string>> claims = {{Fault::Serial, "the loop runs in order"},
                                                             {Fault::Repeated, "the sum is computed again"},
                                                             {Fault::Workspace, "this takes a workspace"}};
  for (const Backend backend : {Backend::Cuda, Backend::Cpu}) {
    for (const auto& [fault, message] : claims) {
      Compiled compiled = compile_call(call, false, backend);
      compiled.scheduled.warnings.push_back({{.line = 1}, message});
      EXPECT_THAT(findings_of(call, compiled), is_just(fault, Verdict::FalseWarning));
    }
  }
}

// ---- Kernels that must have no fault, warned of or not

void expect_sound(const Call& call) {
  const Entry entry = entry_for(call);
  EXPECT_THAT(entry.failures + entry.warned, IsEmpty()) << entry.call;
}

TEST(Census, ReductionsInPlainLoopsAreComputedOnce) {
  for (const char* body : {
           "for i in 0..N { if x[i] > 0 { y[i] = x[i] / sum(x[j] for j) } }",
           "for i in 0..N { let total = sum(x[j] for j); y[i] = x[i] / total; z[i] = x[i] - total }",
           "for i in 0..N { local total: f32; for j in 0..N { total += x[j] }; y[i] = x[i] / total }",
           "for i in 0..N { let peak = max(x[j] for j); y[i] = exp(x[i] - peak) / sum(exp(x[j] - peak) for "
           "j) }",
       }) {
    expect_sound(Call(fmt::format("kernel k(x: f32[N]) -> (y: f32[N], z: f32[N]) {{ {} }}", body),
                      {{"N", 5'000'000}}));
  }
}

TEST(Census, AFewLongReductionsFillTheMachineWhereverTheyStand) {
  for (const char* body : {
           "y[i] = sum(x[i, j] for j) * max(w[l] * y[i] for l)",
           "y[i] = select(y[i] > 0, sum(x[i, j] for j), 0)",
           "y[i] = sum(max(x[i, j], y[i]) for j)",
           "y[i] = sum(abs(x[i, j] - mean(x[i, l] for l)) for j)",
           "y[0] = max(sum(x[i, j] for j) for i)",
           "for i in 0..M { let total = sum(x[i, j] for j); for j in 0..N { z[i, j] = x[i, j] / total } }",
           "for i in 0..M { let total = sum(y[l] * i for l); for j in 0..N { z[i, j] = x[i, j] / total } }",
       }) {
    const std::string text =
        fmt::format("kernel k(x: f32[M, N], w: f32[L], inout y: f32[M], inout z: f32[M, N]) {{ {} }}", body);
    expect_sound(Call(text, {{"M", 8}, {"N", 20'000'000}, {"L", 10'000'000}}));
  }
}

TEST(Census, APlannedScatterAlongTwoAxesIsParallel) {
  Call call("kernel k(a: i64[P], b: i64[P], q: f32[P]) -> (h: f32[N, N]) { h[a[p], b[p]] += q[p] }",
            {{"P", 100'000'000}, {"N", 1000}});
  call.constant = {"a", "b"};
  for (const Backend backend : {Backend::Cuda, Backend::Cpu})
    EXPECT_THAT(findings_of(call, compile_call(call, true, backend)), IsEmpty());
}

TEST(Census, PlannedScattersOfRowsAreParallel) {
  Call assigned("kernel k(to: i64[E], x: f32[E, F]) -> (y: f32[E, F]) { y[to[e], f] = x[e, f] }",
                {{"E", 100}, {"F", 1'000'000}});
  Call ragged(R"(kernel k(n: i64[G], to: i64[g: G, n[g]], x: f32[V, F]) -> (y: f32[V, F]) {
    y[to[g, p], f] += x[g, f] })",
              {{"G", 100'000}, {"V", 100'000}, {"F", 16}});
  for (Call* call : {&assigned, &ragged}) {
    call->constant = {"to"};
    EXPECT_THAT(findings_of(*call, compile_call(*call, true, Backend::Cuda)), IsEmpty());
  }
}

TEST(Census, TheRowsOfABatchedScatterAreParallel) {
  expect_sound(Call("kernel k(to: i64[B, E], x: f32[B, E]) -> (y: f32[B, N]) { y[b, to[b, e]] += x[b, e] }",
                    {{"B", 10'000}, {"E", 10'000}, {"N", 500}}));
}

TEST(Census, SegmentsAndNestedWalksAreSound) {
  Call segments(R"(kernel k(at: i64[G + 1], x: f32[P]) -> (y: f32[P]) {
    for g in 0..G {
      let total = sum(x[p] for p in at[g]..at[g + 1])
      for p in at[g]..at[g + 1] { y[p] = x[p] / total }
    }
  })",
                {{"G", 500'000}, {"P", 100'000'000}});
  segments.offsets["at"] = "P";
  expect_sound(segments);
  expect_sound(Call(R"(kernel k(A: csr[V, V], Q: f32[V, D], K: f32[V, D], X: f32[V, D]) -> (Y: f32[V, D]) {
    let score[i, j] = sum(Q[i, c] * K[j, c] for c)
    let peak[i] = max(score[i, j] for j in A[i, :])
    Y[i, d] = sum(exp(score[i, j] - peak[i]) * X[j, d] for j in A[i, :])
  })",
                    {{"V", 1'000'000}, {"D", 256}}));
  expect_sound(Call(R"(kernel k(A: csr[N, N], X: f64[N, 3]) -> (y: f64[N]) {
    y[i] = sum(sum(exp(sum(X[j, c] * X[k, c] for c)) for k in A[i, :]) for j in A[i, :])
  })",
                    {{"N", 1'000'000}}));
}

}  // namespace
}  // namespace sparloom::census
