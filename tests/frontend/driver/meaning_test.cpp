// Corners of the language's meaning that a transformation could lose.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cmath>

#include "sparloom/program.h"
#include "sparloom/tools.h"
#include "tests/support/calls.h"

namespace sparloom::test {
namespace {

class Meaning : public OnEveryTarget {};
SPARLOOM_ON_EVERY_TARGET(Meaning);

// One large term and then many that are each too small to change it in f32.
Numbers large_then_ones() {
  Numbers terms(65, 1);
  terms[0] = 1 << 26;
  return terms;
}

TEST_P(Meaning, AnUpdateAccumulatesInTheWiderTypeHoweverItIsWritten) {
  for (const auto& [terms, cell] : {std::pair(f32, f64), std::pair(f64, f32)}) {
    for (const char* statement :
         {"y[0] += x[i]", "y[0] += sum(x[i] for i)", "y[0] = x[i]", "y[to[i]] += x[i]",
          "for i in 0..N { y[0] += x[i] }", "for i in 0..N { y[to[i]] += x[i] }",
          "for i in 0..N bind block.x { y[to[i]] += x[i] }",
          "for k in 0..1 { local t: CELL; for i in 0..N { t += x[i]; y[k] = t } }"}) {
      std::string text = fmt::format("kernel k(x: {}[N], to: i32[N]) -> (y: {}[1]) {{ {} }}",
                                     sparloom::name_of(terms), sparloom::name_of(cell), statement);
      if (const size_t at = text.find("CELL"); at != std::string::npos)
        text.replace(at, 4, sparloom::name_of(cell));
      SCOPED_TRACE(text);
      expect_outputs(kernel(text),
                     {{"x", vector_of(terms, large_then_ones())}, {"to", vector_of(i32, Numbers(65))}},
                     {{"y", {(1 << 26) + 64}}});
    }
  }
}

TEST_P(Meaning, HalvesAccumulateInF32InEveryKindOfTensor) {
  const Dense x = vector_of(f16, {2048, 1, 1, 1, 1});
  expect_outputs(
      kernel("kernel k(x: f16[N], r: i32[N]) -> (y: f16[2]) { for i in 0..N { y[r[i]] += x[i] } }"),
      {{"x", x}, {"r", vector_of(i32, {0, 0, 0, 0, 0})}}, {{"y", {2052, 0}}});
  expect_outputs(kernel(R"(kernel k(A: csr[M, K], x: f16[N]) -> (S: f16 like A) {
                   for t in 0..N { for i in 0..M { for j in A[i, :] { S[i, j] += x[t] } } }
                 })"),
                 {{"A", Matrix{1, 2, {0, 2}, {0, 1}, {1, 1}}}, {"x", x}}, {{"S", {2052, 2052}}});
  expect_outputs(kernel(R"(kernel k(m: i64[G], x: f16[N], r: i32[N]) -> (R: f16[g: G, m[g]]) {
                   for t in 0..N { R[1, r[t]] += x[t] }
                 })"),
                 {{"m", vector_of(i64, {1, 2})}, {"x", x}, {"r", vector_of(i32, {1, 1, 1, 1, 1})}},
                 {{"R", {0, 0, 2052}}});
}

TEST_P(Meaning, MaskedTermsOfASoftmaxAddNothing) {
  const Kernel attend = kernel(R"(kernel k(s: f32[N], v: f32[N]) -> (y: f32[]) {
    let top[] = max(s[j] for j)
    let total[] = sum(exp(s[j] - top[]) for j)
    y[] = sum(exp(s[j] - top[]) / total[] * v[j] for j)
  })");
  for (const size_t masked : {2, 300}) {
    Numbers scores(masked, -INFINITY);
    Numbers values(masked, 3e38);
    scores.push_back(0);
    values.push_back(1);
    expect_outputs(attend, {{"s", vector_of(f32, scores)}, {"v", vector_of(f32, values)}}, {{"y", {1}}});
  }
  expect_outputs(attend, {{"s", vector_of(f32, {-INFINITY, -INFINITY})}, {"v", vector_of(f32, {1, 1})}},
                 {{"y", {NAN}}});
  expect_outputs(attend, {{"s", vector_of(f32, {-INFINITY, 0})}, {"v", vector_of(f32, {INFINITY, 1})}},
                 {{"y", {NAN}}});
}

TEST_P(Meaning, CeilDivDoesNotOverflow) {
  const Kernel rounded = kernel(R"(kernel k(a: i64, two: i64) -> (y: i64[4]) {
    let near = a - 1
    y[0] = ceil_div(a, 2); y[1] = ceil_div(a, two); y[2] = ceil_div(near, 1 << 62)
    y[3] = ceil_div(-a - 1, 2)
  })");
  expect_outputs(rounded, {{"a", std::numeric_limits<int64_t>::max()}, {"two", int64_t{2}}},
                 {{"y", {0x1p62, 0x1p62, 2, -0x1p62}}});
}

TEST_P(Meaning, AssignmentsToOneCellAreNoRace) {
  const Kernel assign =
      kernel("kernel k(to: i64[E], v: f32[E, 4]) -> (y: f32[3, 4]) { y[to[e], f] = v[e, f] }");
  expect_outputs(
      assign,
      {{"to", vector_of(i64, {0, 2, 0})}, {"v", Dense{f32, {3, 4}, {1, 2, 3, 4, 5, 6, 7, 8, 1, 2, 3, 4}}}},
      {{"y", {1, 2, 3, 4, 0, 0, 0, 0, 5, 6, 7, 8}}});
}

TEST_P(Meaning, APlanReportsABadIndexInAStoreThatLoses) {
  expect_refusal(
      kernel("kernel k(to: i64[E], s: i64[E], x: f32[N]) -> (y: f32[1]) { y[to[e]] = x[s[e]] }"),
      {{"to", vector_of(i64, {0, 0})}, {"s", vector_of(i64, {9, 0})}, {"x", vector_of(f32, {1, 2})}},
      Error::Kind::data, {"'x'", "9"});
  expect_refusal(kernel("kernel k(to: i64[E], s: i64[E]) -> (y: i64[1, 2]) { y[to[e], f] = 6 / s[e] }"),
                 {{"to", vector_of(i64, {0, 0})}, {"s", vector_of(i64, {0, 3})}}, Error::Kind::data,
                 {"zero"});
}

TEST_P(Meaning, ALoopInAnArmThatIsNotTakenNeverRuns) {
  const std::string series = "sum(1.0 / (j + 1) for j in 0..n[i])";
  const Inputs inputs = {
      {"n", vector_of(i64, {2, 0x1p50, 1})}, {"H", int64_t{1} << 50}, {"none", vector_of(f32, {})}};
  for (const auto& [value, expected] : std::vector<std::pair<std::string, Numbers>>{
           {"select(n[i] < 100, " + series + ", 0)", {1.5, 0, 1}},
           {"n[i] < 100 and " + series + " > 1", {1, 0, 0}},
           {"sum(" + series + " for k in 0..2 if n[i] < 100)", {3, 0, 2}},
           {"sum(" + series + " for k in n[i]..3)", {1.5, 0, 2}},
           {"sum(1.0 for k in 0..1 if n[i] > 100, empty = " + series + ")", {1.5, 1, 1}},
           {"select(n[i] < 0, sum(1.0 / (j + 1) for j in 0..H), 5)", {5, 5, 5}}}) {
    SCOPED_TRACE(value);
    const Kernel lazy =
        kernel("kernel k(n: i64[N], none: f32[H % 2]) -> (y: f64[N]) { y[i] = " + value + " }",
               {.on_warning = [](const std::string&) {}});
    expect_outputs(lazy, inputs, {{"y", expected}});
  }
}

TEST_P(Meaning, AWrongScheduleIsWrongOnEmptyInputsToo) {
  for (const std::string rewrite :
       {"frobnicate(i, 3)", "split(q, 4, a, b)", "split(i, 0, a, b)", "nest(z)"}) {
    const Kernel wrong =
        kernel(fmt::format("kernel k(x: f32[N]) -> (y: f32[N]) {{ y[i] = x[i]; schedule cpu {{ {0} }}; "
                           "schedule cuda {{ {0} }} }}",
                           rewrite));
    expect_refusal(wrong, {{"x", vector_of(f32, {})}}, Error::Kind::kernel,
                   {rewrite.substr(0, rewrite.find('('))});
  }
}

TEST_P(Meaning, ASoundScheduleFitsEmptyInputsThatWouldNeedAPlanIfFilled) {
  expect_outputs(kernel(R"(kernel k(A: coo<f32>[M, N], x: f32[N]) -> (y: f32[N], z: f32[N]) {
                   y[j] = max(A[i, j] for i in A[:, j])
                   z[j] = sum(x[p] * x[j] for p in 2..N)
                   schedule cpu { nest(z); split(j, 12, outer, inner); pieces(p, 3, piece) }
                 })"),
                 {{"A", Matrix{4, 0, {}, {}, {}, f32, Format::coo}}, {"x", vector_of(f32, {})}},
                 {{"y", {}}, {"z", {}}});
}

TEST_P(Meaning, AReductionThatALetNamesMayBeUsedTwiceInAnother) {
  expect_outputs(
      kernel(R"(kernel k(A: csr<f32>[N, M], x: f32[N, K]) -> (y: f32 like A) {
                   for c in 0..M {
                     let row = argmax(r for r in A[:, c])
                     y[i, j] = mean(row * row for p in 0..K if x[i, p] >= row)
                   }
                 })"),
      {{"A", random_matrix(std::vector(32, 64), 1)}, {"x", Dense{f32, {32, 16}, Numbers(512, 40)}}},
      {{"y", Numbers(2048, 31 * 31)}});
}

TEST_P(Meaning, AnEmptyRaggedAxisStaysInsideTheLoopOverItsBlocks) {
  const Kernel nested =
      kernel(R"(kernel k(m: i64[G], A: coo<f64>[G, N], R: f64[g: G, m[g]], to: i64[G]) -> (y: i64[N]) {
    y[to[g]] += argmin(R[g, r] * sum(A[g, j] * r for j in A[g, :]) for r)
  })",
             {.unchecked = true});
  expect_outputs(nested,
                 {{"m", vector_of(i64, {})},
                  {"A", Matrix{0, 2, {}, {}, {}, f64, Format::coo}},
                  {"R", vector_of(f64, {})},
                  {"to", vector_of(i64, {})}},
                 {{"y", {0, 0}}});
}

TEST_P(Meaning, AHalfIsCappedByAComparisonAndAChoice) {
  expect_outputs(kernel(R"(kernel k(x: f16[N]) -> (low: f16[N], high: f16[N]) {
                   for i in 1..N {
                     low[i] = select(x[i] <= 2, x[i], 2)
                     high[i] = select(x[i] >= 2, x[i], 2)
                     low[0] = high[i - 1]
                   }
                 })"),
                 {{"x", vector_of(f16, {0, 1, 3, NAN})}}, {{"low", {3, 1, 2, 2}}, {"high", {0, 2, 3, 2}}});
}

std::string nested_divisions(int depth) {
  std::string value = "x[i]";
  for (int level = 0; level < depth; ++level) value = "x[i] / (" + value + " - z[i])";
  return "kernel k(x: i64[N], z: i64[N]) -> (y: i64[N]) { y[i] = " + value + " }";
}

TEST_P(Meaning, NestedDivisorsAreEachWrittenOnce) {
  const auto size_at = [](int depth) {
    return tools::Variant::direct(kernel(nested_divisions(depth))).source("flatten").size();
  };
  EXPECT_LT(size_at(12), 2 * size_at(6));
  expect_outputs(kernel(nested_divisions(3)),
                 {{"x", vector_of(i64, {100, -7})}, {"z", vector_of(i64, {4, 2})}}, {{"y", {-3, -7}}});
  expect_refusal(kernel(nested_divisions(3)), {{"x", vector_of(i64, {4})}, {"z", vector_of(i64, {2})}},
                 Error::Kind::data, {"division by zero"});
}

TEST_P(Meaning, UnrollingStopsAtABudgetAndKeepsTheAnswer) {
  const std::string rewrites =
      "split(i, 8, a, b); split(j, 8, c, d); split(l, 8, e, f); reorder(a, c, e, b, d, f); "
      "unroll(b); unroll(d); unroll(f)";
  const Kernel twice = kernel(fmt::format(R"(kernel k(A: f32[M, K, N]) -> (C: f32[M, K, N]) {{
    C[i, j, l] = A[i, j, l] * 2
    schedule cpu {{ {0} }}
    schedule cuda {{ {0} }}
  }})",
                                          rewrites));
  const Dense a = random_floats(f32, {9, 11, 13});
  Numbers doubled = a.values;
  for (double& value : doubled) value *= 2;
  const Call call(twice, {{"A", a}});
  // NVRTC takes this much in its stride.
  EXPECT_EQ(twice.explain(call.arguments()).find("stays a loop") != std::string::npos,
            target().kind == Target::Kind::cpu);
  call.run(Mode::Direct);
  call.expect({{"C", doubled}});
}

}  // namespace
}  // namespace sparloom::test
