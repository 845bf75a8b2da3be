// What gradients are at ties, zeros and arms not taken; how they read; and what is refused.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cmath>
#include <regex>

#include "ir/text/print.h"
#include "sparloom/program.h"
#include "sparloom/tools.h"
#include "tests/frontend/gradient/differences.h"
#include "tests/support/jobs.h"

namespace sparloom::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

constexpr const char* kAttention = R"(
kernel attention(A: csr[V, V], Q: f64[V, D], K: f64[V, D], X: f64[V, D]) -> (Y: f64[V, D]) {
  let score[i, j] = sum(Q[i, c] * K[j, c] for c)
  let peak[i] = max(score[i, j] for j in A[i, :])
  let total[i] = sum(exp((score[i, j] - peak[i]) * 0.5) for j in A[i, :])
  Y[i, d] = sum(exp((score[i, j] - peak[i]) * 0.5) / total[i] * X[j, d] for j in A[i, :])
})";

std::string gradient_text(const std::string& text, const std::vector<std::string>& with_respect_to) {
  return tools::gradient_texts(parse(text), with_respect_to).whole;
}

// No two are equal, and none is zero.
Dense smooth(const Extents& shape, int seed) {
  Dense tensor = random_floats(f64, shape, seed);
  for (size_t at = 0; at < tensor.values.size(); ++at)
    tensor.values[at] = std::sin(1.7 * static_cast<double>(at) + seed);
  return tensor;
}

Matrix graph() { return random_matrix({3, 0, 1, 5, 2, 0}, 6).of(f64); }

class Gradient : public OnEveryTarget {
 protected:
  static void expect_gradient(const std::string& text, const std::vector<std::string>& with_respect_to,
                              const Inputs& inputs, const Outputs& expected) {
    expect_outputs(compile(gradient(parse(text), with_respect_to), target()), inputs, expected, 1e-12);
  }

  // Also in the two parts that training runs, and differentiated again.
  static void expect_differences(const std::string& text, const std::vector<std::string>& with_respect_to,
                                 const Inputs& inputs) {
    SCOPED_TRACE(text);
    const Comparison whole =
        compare_with_differences(text, inputs, with_respect_to, target(), Mode::Direct, false);
    EXPECT_EQ(whole.verdict, Verdict::Agrees) << whole.report;
    const Comparison parts =
        compare_with_differences(text, inputs, with_respect_to, target(), Mode::Planned, true);
    EXPECT_EQ(parts.verdict, Verdict::Agrees) << parts.report;
    const Comparison second =
        compare_with_differences(gradient_text(text, with_respect_to), with_slopes(text, inputs, target()),
                                 with_respect_to, target(), Mode::Direct, false);
    EXPECT_THAT(second.verdict, ::testing::AnyOf(Verdict::Agrees, Verdict::AllZero)) << second.report;
  }
};

TEST_P(Gradient, OfEveryFunction) {
  for (const std::string value :
       {"sin(x[i]) * cos(x[i]) + tanh(x[i]) - erf(x[i]) / expm1(x[i] + 2)",
        "log1p(abs(x[i])) * rsqrt(2 + x[i]) + log(sqrt(3 - x[i]))",
        "(2 + x[i]) ** (x[i] * s) + (3 + x[i]) ** 2.5 + atan2(x[i], s) + 7 * x[i] % s",
        "floor(3 * x[i]) * min(x[i] * x[i], s * x[i])"}) {
    expect_differences("kernel k(x: f64[N], s: f64) -> (y: f64[N]) { y[i] = " + value + " }", {"x", "s"},
                       {{"x", smooth({9}, 1)}, {"s", 0.37}});
  }
}

TEST_P(Gradient, OfEveryReduction) {
  for (const std::string op : {"sum", "prod", "max", "min", "mean", "var", "logsumexp"}) {
    expect_differences(
        "kernel k(A: csr<f64>[M, M], x: f64[M, F]) -> (y: f64[M, F]) { y[i, f] = " + op +
            "(A[i, j] * x[j, f] + x[i, f] for j in A[i, :] if j != 2, empty = x[i, f] * x[i, f]) }",
        {"A", "x"}, {{"A", graph()}, {"x", smooth({6, 3}, 2)}});
  }
}

TEST_P(Gradient, OfEveryScatter) {
  for (const std::string op : {"=", "+=", "-=", "*=", "max=", "min="}) {
    expect_differences(
        "kernel k(to: i64[E], x: f64[E, F], b: f64[V, F]) -> (y: f64[V, F]) { y[v, f] = sin(b[v, f])\n"
        "y[to[e], f] " +
            op + " x[e, f] * x[e, f] - 0.3 }",
        {"x", "b"},
        {{"to", random_indices(i64, {9}, 3)}, {"x", smooth({9, 2}, 3)}, {"b", smooth({4, 2}, 4)}});
  }
}

TEST_P(Gradient, OfAttention) {
  expect_differences(
      kAttention, {"Q", "K", "X"},
      {{"A", graph()}, {"Q", smooth({6, 3}, 1)}, {"K", smooth({6, 3}, 2)}, {"X", smooth({6, 3}, 3)}});
}

// Attention whose score has a part from the row and one from the column.
std::string attention_by_parts(const std::string& raw = "left[i, h] + right[j, h]",
                               const std::string& filter = "") {
  std::string text = std::regex_replace(example("gat"), std::regex("f32"), "f64");
  text = std::regex_replace(text, std::regex(R"(left\[i, h\] \+ right\[j, h\])"), raw);
  return std::regex_replace(text, std::regex(R"(A\[i, :\])"), "A[i, :]" + filter);
}

Inputs for_attention_by_parts() {
  return {
      {"A", graph()}, {"left", smooth({6, 2}, 1)}, {"right", smooth({6, 2}, 2)}, {"X", smooth({6, 2, 4}, 3)}};
}

TEST_P(Gradient, OfARowsPartOfAScoreComesFromSumsOfTheForwardPass) {
  for (const char* raw :
       {"left[i, h] + right[j, h]", "right[j, h] - left[i, 0]", "left[i, h] * right[j, h]"}) {
    expect_differences(attention_by_parts(raw), {"left", "right", "X"}, for_attention_by_parts());
    const auto [whole, forward, backward] =
        tools::gradient_texts(parse(attention_by_parts(raw)), {"left", "right"});
    EXPECT_THAT(forward, HasSubstr("line_sum: f64[V, H, D]"));
    EXPECT_THAT(backward, Not(HasSubstr("like A")));
  }
}

TEST_P(Gradient, OfTheScoresOfFilteredEntriesIsStoredForBothParts) {
  const std::string text = attention_by_parts("left[i, h] + right[j, h]", " if j != i");
  expect_differences(text, {"left", "right", "X"}, for_attention_by_parts());
  EXPECT_THAT(gradient_text(text, {"left", "right"}), HasSubstr("f64[H] like A"));
}

TEST_P(Gradient, OfAnEmptyRowsPartIsZeroWhateverItsResultsIs) {
  Inputs inputs = for_attention_by_parts();
  Dense slope = smooth({6, 2, 4}, 4);
  std::ranges::fill(slope.values, 0);
  slope.values[8] = INFINITY;  // in the second row, which has no entries
  inputs["d_Y"] = slope;
  const std::vector<double> zeros(12);
  expect_gradient(attention_by_parts(), {"left", "right"}, inputs, {{"d_left", zeros}, {"d_right", zeros}});
}

TEST_P(Gradient, OfASpreadSkipsItsMean) {
  const std::string head =
      "kernel k(A: csr[M, M], x: f64[M]) -> (y: f64[M]) { let mu[i] = mean(x[j] for j in A[i, :])\n";
  for (const std::string spread :
       {"mean((x[j] - mu[i]) ** 2 for j in A[i, :])", "sum(x[i] * (mu[i] - x[j]) ** 2 for j in A[i, :])",
        "sum((x[j] - mu[i]) ** 2 for j in A[i, :] if j != 1)",
        "sum(x[j] * (x[j] - mu[i]) ** 2 for j in A[i, :])"}) {
    const std::string text = head + "y[i] = " + spread + " }";
    expect_differences(text, {"x"}, {{"A", graph()}, {"x", smooth({6}, 1)}});
    const bool is_centred = spread.find(" if ") == std::string::npos && !spread.starts_with("sum(x[j]");
    EXPECT_EQ(gradient_text(text, {"x"}).find("d_mu") == std::string::npos, is_centred) << spread;
  }
}

TEST_P(Gradient, OfAWalkInsideAWalkThatRepeatsAnEntry) {
  const Matrix twice = {1, 1, {0, 2}, {0, 0}, {}, f64};
  expect_gradient(
      "kernel k(A: csr[M, M], w: f64[M] like A) -> (y: f64 like A) { y[i, j] = sum(w[l, j, i] for l in A[:, "
      "j]) }",
      {"w"}, {{"A", twice}, {"w", Dense{f64, {2, 1}, {1, 1}}}, {"d_y", vector_of(f64, {1, 10})}},
      {{"d_w", {11, 11}}});
}

TEST_P(Gradient, OfPlainLoopsWithLocalsAndTemporaries) {
  expect_differences(
      R"(kernel k(at: i64[G + 1], x: f64[P, 3], inout u: f64[G]) -> (y: f64[P], z: f64[G]) {
    temp t: f64[P]
    t[p] = sum(x[p, c] * x[p, c] for c)
    for g in 0..G {
      let peak = max(t[p] for p in at[g]..at[g + 1])
      local total: f64 = 0.5
      local moment: f64[3]
      for p in at[g]..at[g + 1] { total = total + exp(t[p] - peak)
        moment[c] += x[p, c] * t[p] }
      for p in at[g]..at[g + 1] { y[p] = exp(t[p] - peak) / total }
      if total > 2 { z[g] = moment[0] * moment[2] } else { z[g] = u[g] * moment[1] }
    }
    u[g] = u[wrap(g + 1)] * z[g]
  })",
      {"x"}, {{"at", vector_of(i64, {0, 4, 4, 5, 8})}, {"x", smooth({8, 3}, 1)}, {"u", smooth({4}, 2)}});
}

TEST_P(Gradient, IsSharedByTiedTerms) {
  const Inputs inputs = {{"x", vector_of(f64, {3, 1, 3, 3})}, {"d_y", Dense{f64, {}, {6}}}};
  for (const std::string statement :
       {"y[] = max(x[i] for i)", "y[] = -min(-x[i] for i)", "y[] = -inf\n for i in 0..N { y[] max= x[i] }"}) {
    expect_gradient("kernel k(x: f64[N]) -> (y: f64[]) { " + statement + " }", {"x"}, inputs,
                    {{"d_x", {2, 0, 2, 2}}});
  }
  expect_gradient("kernel k(x: f64[N]) -> (y: f64[]) { y[] = max(0.5 * x[i] + 0.1 for i) }", {"x"}, inputs,
                  {{"d_x", {1, 0, 1, 1}}});
}

// The product of 49 and its reciprocal is not 1.
TEST_P(Gradient, FindsTheQuotientThatWon) {
  expect_gradient(
      "kernel k(A: csr[M, N], x: f64[N, F], s: f64) -> (y: f64[M, F]) { y[i, f] = max(x[j, f] / s for j in "
      "A[i, :]) }",
      {"x"},
      {{"A", Matrix{1, 2, {0, 2}, {0, 1}, {}, f64}},
       {"x", Dense{f64, {2, 2}, {49, 0, 0, 49}}},
       {"s", 49.0},
       {"d_y", Dense{f64, {1, 2}, {49, 98}}}},
      {{"d_x", {1, 0, 0, 2}}});
}

TEST_P(Gradient, WrapsAndSaturatesIntegersAsTheKernelDoes) {
  const Inputs inputs = {{"x", vector_of(f64, {1, 1})},
                         {"s", vector_of(i32, {-2147483648.0, 5})},
                         {"d", vector_of(i32, {-1, 2})},
                         {"d_y", vector_of(f64, {1, 1})}};
  const auto times = [](std::string_view factor) {
    return fmt::format("kernel k(x: f64[N], s: i32[N], d: i32[N]) -> (y: f64[N]) {{ y[i] = x[i] * {} }}",
                       factor);
  };
  expect_gradient(times("ceil_div(s[i], d[i])"), {"x"}, inputs, {{"d_x", {-2147483648.0, 3}}});
  expect_gradient(times("i8(s[i] + d[i])"), {"x"}, inputs, {{"d_x", {127, 7}}});
  for (const auto* fitting : {"i8(s[i])", "ceil_div(s[i], 4)"})
    EXPECT_EQ(gradient_text(times(fitting), {"x"}).find('&'), std::string::npos) << fitting;
}

TEST_P(Gradient, GivesATieToTheFirstOperand) {
  expect_gradient(
      "kernel k(a: f64[N], b: f64[N]) -> (y: f64[N]) { y[i] = max(a[i], b[i]) + 10 * min(b[i], a[i]) }",
      {"a", "b"},
      {{"a", vector_of(f64, {1, 2})}, {"b", vector_of(f64, {1, 3})}, {"d_y", vector_of(f64, {1, 1})}},
      {{"d_a", {1, 10}}, {"d_b", {10, 1}}});
}

TEST_P(Gradient, GetsNothingFromWhatIsNotEvaluated) {
  const Dense ones = vector_of(f64, {1, 1});
  const Dense x = vector_of(f64, {0, 4});
  for (const std::string value :
       {"select(x[i] > 0, sqrt(x[i]), 0)", "sum(sqrt(x[j]) for j in i..i + 1 if x[j] > 0)",
        "sum(sqrt(x[i]) for j in 0..i)", "select(i > 0, sum(sqrt(x[i + j - j]) for j in 0..1), 1)"})
    expect_gradient("kernel k(x: f64[N]) -> (y: f64[N]) { y[i] = " + value + " }", {"x"},
                    {{"x", x}, {"d_y", ones}}, {{"d_x", {0, 0.25}}});
  expect_gradient("kernel k(x: f64[N], at: i64[N]) -> (y: f64[N]) { y[i] = select(at[i] >= 0, x[at[i]], 0) }",
                  {"x"}, {{"x", x}, {"at", vector_of(i64, {-1, 0})}, {"d_y", ones}}, {{"d_x", {1, 0}}});
}

TEST_P(Gradient, OfAProductWithZeros) {
  expect_gradient(
      "kernel k(x: f64[M, 3]) -> (y: f64[M]) { y[i] = prod(x[i, j] for j) }", {"x"},
      {{"x", Dense{f64, {3, 3}, {2, 3, 4, 2, 0, 4, 0, 0, 4}}}, {"d_y", vector_of(f64, {1, 1, 1})}},
      {{"d_x", {12, 8, 6, 0, 8, 0, 0, 0, 0}}});
}

TEST_P(Gradient, OfAGenericKernelIsGeneric) {
  const std::string text =
      "kernel k<T, I>(x: T[N], at: I[M], w: T[M]) -> (y: T[]) { y[] = max(x[at[i]] * w[i] for i) }";
  for (const Type type : {f16, f32, f64}) {
    // Its square is no f16, so the output that is stored cannot tell which term won.
    constexpr double kOdd = 1 + 1.0 / 1024;
    const Inputs inputs = {{"x", vector_of(type, {kOdd, 0.5})},
                           {"at", vector_of(i32, {1, 0})},
                           {"w", vector_of(type, {1, kOdd})},
                           {"d_y", Dense{type, {}, {1}}},
                           {"d_x", Dense{type, {2}}}};
    const Call call(compile(gradient(parse(text), {"x"}), target()), inputs);
    call.run(Mode::Direct);
    EXPECT_EQ(call.read("d_x"), (Numbers{kOdd, 0}));
  }
}

TEST_P(Gradient, OfAProgramBuiltInCpp) {
  const Size n("N");
  const Index i("i");
  Program program("cube");
  const Tensor x = program.input("x", f64, {n});
  program.output("y", f64, {n})(i) = x(i) * x(i) * x(i);
  const Program second = gradient(gradient(program, {"x"}), {"x"});
  expect_outputs(
      compile(second, target()),
      {{"x", vector_of(f64, {1, 2})}, {"d_y", vector_of(f64, {1, 1})}, {"d_d_x", vector_of(f64, {1, 1})}},
      {{"d_x_2", {6, 12}}});
}

SPARLOOM_ON_EVERY_TARGET(Gradient);

TEST(GradientText, IsWhatAPersonWouldWrite) {
  EXPECT_EQ(gradient_text(example("spmm"), {"A", "B"}),
            "kernel spmm_gradient(A: csr<f32>[M, K], B: f32[K, N], d_C: f32[M, N]) -> (d_A: f32 like A, d_B: "
            "f32[K, N]) {\n"
            "  d_A[i, j] = sum(d_C[i, k] * B[j, k] for k)\n"
            "  d_B[j, k] = sum(d_C[i, k] * A[i, j] for i in A[:, j])\n"
            "}\n");
  EXPECT_THAT(gradient_text(example("gather"), {"src"}),
              HasSubstr("{\n  d_src[index[i, j], j] += d_out[i, j]\n}"));
}

TEST(GradientText, KeepsWhatBelongsToARowAndNothingOfAnEntry) {
  const auto [whole, forward, backward] = tools::gradient_texts(parse(kAttention), {"Q", "K", "X"});
  EXPECT_THAT(forward, HasSubstr("Y: f64[V, D], peak: f64[V], total: f64[V])"));
  EXPECT_THAT(backward, HasSubstr("let score[i, j] = sum(Q[i, c] * K[j, c] for c)"));
  for (const char* waste : {"like A", "d_peak", "[V, V, ", "max("})
    EXPECT_THAT(backward, Not(HasSubstr(waste)));
  EXPECT_LE(std::ranges::count(whole, '\n'), 20);
}

TEST(GradientText, NeitherDividesEachTermOfAWalkNorCountsThem) {
  const std::string backward = tools::gradient_texts(parse(kAttention), {"Q", "K", "X"}).backward;
  EXPECT_THAT(backward, HasSubstr("d_Y[i, d] * (1 / total[i])"));
  EXPECT_THAT(backward, HasSubstr("let d_score[i, j]"));
  EXPECT_THAT(backward, Not(HasSubstr("sum(1 for")));
}

TEST(GradientText, HasTheWalksOfColumnsTogether) {
  const std::string text =
      std::regex_replace(kAttention, std::regex(R"((Q: .*), (X: f64\[V, D\]))"), "$2, $1");
  const std::string backward = tools::gradient_texts(parse(text), {"X", "Q", "K"}).backward;
  EXPECT_THAT(backward, ::testing::ContainsRegex("d_X\\[j.*d_K\\[j.*d_Q\\[i"));
}

TEST(GradientText, SavesFromTheWalkThatGivesTheOutput) {
  const Kernel forward =
      compile(parse(tools::gradient_texts(parse(kAttention), {"Q"}).forward), Target::sim());
  const Dense x = smooth({6, 4}, 1);
  const Call call(forward, {{"A", graph()}, {"Q", x}, {"K", x}, {"X", x}});
  const std::string lowered = tools::Variant::planned(forward, call.arguments()).source("lower");
  ASSERT_THAT(lowered, HasSubstr("@line("));
  EXPECT_EQ(lowered.find("@line("), lowered.rfind("@line("));
}

TEST(GradientText, OfAttentionByPartsTakesAGpuOneWalkEachWay) {
  const auto walks_in = [](const std::string& text, int64_t width) {
    const std::string lowered =
        ir::print(compiled_for(text, {{{"V", 100000}, {"H", 4}, {"D", width}}}, "lower"));
    const std::regex walk("@line\\(");
    return std::distance(std::sregex_iterator(lowered.begin(), lowered.end(), walk), {});
  };
  const std::string biased =
      std::regex_replace(attention_by_parts(), std::regex(R"(Y\[i, h, d\] =)"), "$& left[i, h] +");
  for (const std::string& text : {attention_by_parts(), biased}) {
    for (const std::vector<std::string>& learned :
         {std::vector<std::string>{"left", "right", "X"}, {"X", "right", "left"}}) {
      const auto [whole, forward, backward] = tools::gradient_texts(parse(text), learned);
      EXPECT_EQ(walks_in(forward, 16), 1) << forward;
      EXPECT_EQ(walks_in(backward, 16), 1) << backward;
      // Each tile of so wide a row would compute an entry's product again.
      EXPECT_EQ(walks_in(backward, 1024), 2);
    }
  }
}

TEST(GradientText, IsRefusedAtTheLineThatHasNone) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"for i in 1..N { y[i] = y[i - 1] * x[i] }", "loop over 'i'"},
      {"while y[0] < 1 { y[0] += x[0] }", "'while'"},
      {"for i in 0..N { let at = fetch_add(n[], 1); y[at] = x[i] }", "'fetch_add'"},
      {"for b in 0..1 bind block.x { shared s: f64[1]; s[0] = x[0]; y[0] = s[0] }", "'shared'"},
      {"for i in 0..N { for j in A[i, :] { y[j] = x[i] } }", "may repeat an entry"},
  };
  for (const auto& [body, reason] : cases) {
    const Program program =
        parse("kernel k(A: csr[N, N], x: f64[N]) -> (y: f64[N], n: i64[]) {\n" + body + "\n}");
    expect_error(Error::Kind::kernel, {"<kernel>:2:", "cannot be differentiated", reason},
                 [&] { gradient(program, {"x"}); });
  }
}

TEST(GradientText, IsOnlyForFloatInputs) {
  const Program program =
      parse("kernel k(A: csr[N, N], at: i64[N], x: f64[N], inout u: f64[N]) -> (y: f64[N]) { y[i] = x[i] }");
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases = {
      {{"A"}, "is a pattern"}, {{"at"}, "holds no floats"}, {{"u"}, "is overwritten"},
      {{"y"}, "is an output"}, {{"z"}, "no parameter 'z'"}, {{"x", "x"}, "twice"},
      {{}, "at least one"}};
  for (const auto& [names, reason] : cases)
    expect_error(Error::Kind::argument, {reason}, [&] { gradient(program, names); });
}

TEST(GradientText, OfLetsThatDoubleAtEachLineIsRefusedQuickly) {
  std::string text = "kernel k(x: f64[]) -> (y: f64[]) {\nlet a0 = x[]\n";
  for (int at = 1; at <= 60; ++at)
    text += "let a" + std::to_string(at) + " = sin(a" + std::to_string(at - 1) + ") * a" +
            std::to_string(at - 1) + "\n";
  expect_error(Error::Kind::kernel, {"too large", "'temp'"},
               [&] { gradient(parse(text + "y[] = a60 }"), {"x"}); });
}

}  // namespace
}  // namespace sparloom::test
