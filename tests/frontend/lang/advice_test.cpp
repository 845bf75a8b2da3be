// Warnings of likely slips, and the hints in errors. Each piece of advice is followed, and must cure.
#include "frontend/lang/advice.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cmath>

#include "frontend/dsl/access.h"
#include "tests/support/calls.h"

namespace sparloom::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

Program program_with(const std::string& type, const std::string& statements) {
  return parse(
      fmt::format("kernel k(x: f32[E], to: i64[E], n: i32[E], c: i8[E], q: u8[E], X: f32[E, E], "
                  "inout u: f32[E]) -> (y: {}[E]) {{\n{}\n}}",
                  type, statements));
}

void expect_result(const Program& program, const Outputs& expected) {
  const Inputs inputs = {
      {"x", vector_of(f32, {-2, -6, 40})},   {"to", vector_of(i64, {0, 0, 2})},
      {"n", vector_of(i32, {2, 4, 100000})}, {"c", vector_of(i8, {100, -50, 3})},
      {"q", vector_of(u8, {0, 200, 255})},   {"X", Dense{f32, {3, 3}, {0.5, 0.75, 1, 2, 3, 4, -1, -2, -3}}},
      {"u", vector_of(f32, {10, 20, 30})}};
  const Call call(compile(program, Target::sim(), {.on_warning = [](const std::string&) {}}), inputs);
  call.run(Mode::Direct);
  call.expect(expected, 1e-6);
}

std::vector<std::string> warnings_of(const Program& program) {
  std::vector<std::string> messages;
  for (const ir::Note& note : checked_program(program).warnings) messages.push_back(note.message);
  return messages;
}

struct Slip {
  std::string type, written;
  Numbers as_written;
  std::string advice, cured;
  Numbers meant;
};

void expect_cures(const std::vector<Slip>& slips) {
  for (const Slip& slip : slips) {
    SCOPED_TRACE(slip.written);
    EXPECT_THAT(warnings_of(program_with(slip.type, slip.written)), ElementsAre(HasSubstr(slip.advice)));
    expect_result(program_with(slip.type, slip.written), {{"y", slip.as_written}});
    EXPECT_THAT(warnings_of(program_with(slip.type, slip.cured)), IsEmpty());
    expect_result(program_with(slip.type, slip.cured), {{"y", slip.meant}});
  }
}

TEST(Slips, NarrowArithmeticThatIsThenWidened) {
  expect_cures({
      {"i32", "y[i] = c[i] * c[i]", {16, -60, 9}, "i32(a) * b", "y[i] = i32(c[i]) * c[i]", {10000, 2500, 9}},
      {"i32",
       "y[i] = c[j] * c[j]",
       {-35, -35, -35},
       "in i8",
       "y[i] = i32(c[j]) * c[j]",
       {12509, 12509, 12509}},
      {"f32",
       "y[i] = 2.0 * (q[i] - 128)",
       {256, 144, 254},
       "i32(a) - b",
       "y[i] = 2.0 * (i32(q[i]) - 128)",
       {-256, 144, 254}},
      {"u8",
       "y[i] = (q[i] + q[i]) / 2",
       {0, 72, 127},
       "in u8",
       "y[i] = (i32(q[i]) + q[i]) / 2",
       {0, 200, 255}},
      {"i32",
       "for i in 0..E { let t = c[i] + c[i]; y[i] = t }",
       {-56, -100, 6},
       "in i8",
       "for i in 0..E { let t = i32(c[i]) + c[i]; y[i] = t }",
       {200, -100, 6}},
      {"i64",
       "y[i] = n[i] * n[i]",
       {4, 16, 1410065408},
       "i64(a) * b",
       "y[i] = i64(n[i]) * n[i]",
       {4, 16, 1e10}},
  });
}

TEST(Slips, AQuotientOfIntegersAmongFloats) {
  expect_cures({
      {"f32",
       "y[i] = 1 / n[i] * x[i]",
       {0, 0, 0},
       "f32(a) / b",
       "y[i] = f32(1) / n[i] * x[i]",
       {-1, -1.5, 4e-4}},
      {"f32", "y[i] = 1 / 2 * x[i]", {0, 0, 0}, "f32(a) / b", "y[i] = f32(1) / 2 * x[i]", {-1, -3, 20}},
      {"f64", "y[i] = n[i] / 8", {0, 0, 12500}, "f64(a) / b", "y[i] = f64(n[i]) / 8", {0.25, 0.5, 12500}},
      {"f32",
       "let w[i] = 4 / n[i]; y[i] = w[i] * x[i]",
       {-4, -6, 0},
       "f32(a / b)",
       "let w[i] = f32(4 / n[i]); y[i] = w[i] * x[i]",
       {-4, -6, 0}},
  });
}

TEST(Slips, AnExtremumOverInitialZeros) {
  expect_cures({
      {"f32",
       "y[to[e]] max= x[e]",
       {0, 0, 40},
       "y[a] = -inf",
       "y[a] = -inf; y[to[e]] max= x[e]",
       {-2, -INFINITY, 40}},
      {"f32", "y[to[e]] max= x[e]", {0, 0, 40}, "assign 0", "y[a] = 0; y[to[e]] max= x[e]", {0, 0, 40}},
      {"i32",
       "y[to[e]] min= n[e]",
       {0, 0, 0},
       "y[a] = 2147483647",
       "y[a] = 2147483647; y[to[e]] min= n[e]",
       {2, 2147483647, 100000}},
      {"f32",
       "for i in 0..E { local m: f32; for j in 0..E { m max= X[i, j] }; y[i] = m }",
       {1, 4, 0},
       "m = -inf",
       "for i in 0..E { local m: f32; m = -inf; for j in 0..E { m max= X[i, j] }; y[i] = m }",
       {1, 4, -1}},
  });
}

TEST(Slips, CommonIdiomsAreNone) {
  for (const auto& [type, statements] : std::vector<std::pair<std::string, std::string>>{
           {"i8", "y[i] = c[i] * c[j] * c[j]"},
           {"i32", "y[i] = n[i] * n[j] * n[j]"},
           {"i32", "y[i] = (q[i] & 15) + (q[i] >> 4)"},
           {"i32", "y[i] = (c[i] << 4) >> 4"},
           {"i32", "y[i] = select(q[i] > q[0], q[i] - q[0], q[0] - q[i])"},
           {"f32", "y[i] = x[n[i] * 2 + 1] / sqrt(n[i] * n[0])"},
           {"f32", "y[i] = (i - E / 2) * x[i] + x[i / 2] * (8 / 4)"},
           {"f32", "let row[i] = i / 2; y[i] = row[i] * x[i]"},
           {"f32", "y[to[e]] max= abs(x[e]) + x[e] * x[e]"},
           {"i64", "y[to[e]] max= e"},
           {"bool", "y[to[e]] max= x[e] > 0"},
           {"f32", "u[to[e]] min= x[e]"}}) {
    EXPECT_THAT(warnings_of(program_with(type, statements)), IsEmpty()) << statements;
  }
}

TEST(Hints, TheFormulaForAMissingFunctionGivesItsValue) {
  constexpr double kX = 0.5;
  const double sigmoid = 1 / (1 + std::exp(-kX));
  const std::map<std::string, double> values = {{"tan", std::tan(kX)},
                                                {"asin", std::asin(kX)},
                                                {"acos", std::acos(kX)},
                                                {"atan", std::atan(kX)},
                                                {"sinh", std::sinh(kX)},
                                                {"cosh", std::cosh(kX)},
                                                {"exp2", std::exp2(kX)},
                                                {"log2", -1},
                                                {"log10", std::log10(kX)},
                                                {"cbrt", std::cbrt(kX)},
                                                {"erfc", std::erfc(kX)},
                                                {"sign", 1},
                                                {"isinf", 0},
                                                {"isfinite", 1},
                                                {"relu", kX},
                                                {"sigmoid", sigmoid},
                                                {"silu", kX * sigmoid},
                                                {"gelu", kX * std::erfc(-kX / std::sqrt(2)) / 2},
                                                {"softplus", std::log(1 + std::exp(kX))}};
  for (const auto& [name, value] : values) {
    const std::string advice = lang::advice_for(lang::Missing::Function, name).value_or("");
    std::string formula = advice.substr(advice.rfind("write ") + 6);
    if (formula.starts_with("'fn"))
      formula = formula.substr(formula.find('=') + 1, formula.size() - formula.find('=') - 2);
    SCOPED_TRACE(advice);
    const Call call(
        compile(parse(fmt::format("kernel k(x: f64) -> (y: f64[]) {{ y[] = {} }}", formula)), Target::sim()),
        {{"x", kX}});
    call.run(Mode::Direct);
    call.expect({{"y", {value}}}, 1e-14);
  }
}

TEST(Hints, FollowingOneGivesWhatWasMeant) {
  struct Hint {
    std::string type, written, advice, followed;
    Outputs meant;
  };
  const std::vector<Hint> hints = {
      {"f32",
       "u[to[e]] /= x[e]",
       "'for e in 0..E { }'",
       "for e in 0..E { u[to[e]] = u[to[e]] / x[e] }",
       {{"u", {10.0 / 12, 20, 0.75}}}},
      {"i32", "y[i] = ~c[i]", "'x ^ -1'", "y[i] = c[i] ^ -1", {{"y", {-101, 49, -4}}}},
      {"i32", "y[i] = c[i] // 8", "'/' rounds integers down", "y[i] = c[i] / 8", {{"y", {12, -7, 0}}}},
      {"bool", "y[i] = x[i] < 0 && i > 0", "'and'", "y[i] = x[i] < 0 and i > 0", {{"y", {0, 1, 0}}}},
      {"bool", "y[i] = x[i] > 0 || i < 1", "'or'", "y[i] = x[i] > 0 or i < 1", {{"y", {1, 0, 1}}}},
      {"i32", "y[i] = !(i > 0) + 1", "(not x)", "y[i] = (not (i > 0)) + 1", {{"y", {2, 1, 1}}}},
      {"f32", "u[i] min= X[i, j]", "min(... for j)", "u[i] min= min(X[i, j] for j)", {{"u", {0.5, 2, -3}}}},
      {"f32",
       "u[i] max= X[i, j] * 20",
       "max(... for j)",
       "u[i] max= max(X[i, j] * 20 for j)",
       {{"u", {20, 80, 30}}}},
      {"f32",
       "y[i] = X[i, j] + 1",
       "sum(... for j)",
       "y[i] = sum(X[i, j] + 1 for j)",
       {{"y", {5.25, 12, -3}}}},
      {"i32", "y[i] = X[i, 0]", "i32(x)", "y[i] = i32(X[i, 0])", {{"y", {0, 2, -1}}}},
      {"i32", "y[i] = X[i, j]", "i32(sum(x for j))", "y[i] = i32(sum(X[i, j] for j))", {{"y", {2, 9, -6}}}},
      {"bool", "y[to[e]] += x[e] < -3", "'max='", "y[to[e]] max= x[e] < -3", {{"y", {1, 0, 0}}}},
      {"bool", "y[i] = true", "bool(1)", "y[i] = bool(1)", {{"y", {1, 1, 1}}}},
      {"f32",
       "y[i] = 1 if x[i] > 0 else 0",
       "select(c, a, b)",
       "y[i] = select(x[i] > 0, 1, 0)",
       {{"y", {0, 0, 1}}}},
      {"f32",
       "y[i] = select(to[i], 1, 0)",
       "'x != 0'",
       "y[i] = select(to[i] != 0, 1, 0)",
       {{"y", {0, 0, 1}}}},
      {"f32", "y[i] = x[abs(X[i, 0])]", "i64(x)", "y[i] = x[i64(abs(X[i, 0]))]", {{"y", {-2, 40, -6}}}},
      {"f32", "y[i] = X[i][0]", "x[i, j]", "y[i] = X[i, 0]", {{"y", {0.5, 2, -1}}}},
      {"f32", "y[i] = max(x[j])", "max(x[i] for i)", "y[i] = max(x[j] for j)", {{"y", {40, 40, 40}}}},
      {"f32", "y[i] = sum(x[j])", "sum(x[i] for i)", "y[i] = sum(x[j] for j)", {{"y", {32, 32, 32}}}},
      {"f32", "y[i] = sum(j for j)", "for j in 0..N", "y[i] = sum(j for j in 0..E)", {{"y", {3, 3, 3}}}},
      {"f32",
       "y[i] = sum(X[j, l] for j for l)",
       "nest one inside another",
       "y[i] = sum(sum(X[j, l] for l) for j)",
       {{"y", {5.25, 5.25, 5.25}}}},
      {"f32", "y[i] = x[wrap(i + 1) + 0]", "x[wrap(i + 1)]", "y[i] = x[wrap(i + 1)]", {{"y", {-6, 40, -2}}}},
      {"f32", "const a = x[0]; y[i] = a", "use 'let'", "let a = x[0]; y[i] = a", {{"y", {-2, -2, -2}}}},
      {"f32",
       "let a = x[0]; a = 3; y[i] = a",
       "'local'",
       "local a: f32; a = x[0]; a = 3; y[i] = a",
       {{"y", {3, 3, 3}}}},
      {"f32",
       "for i in 0..E unroll { y[i] = x[i] }",
       "guard the body with 'if'",
       "for i in 0..4 unroll { if i < E { y[i] = x[i] } }",
       {{"y", {-2, -6, 40}}}},
  };
  for (const Hint& hint : hints) {
    SCOPED_TRACE(hint.written);
    expect_error(Error::Kind::kernel, {hint.advice}, [&] { program_with(hint.type, hint.written); });
    expect_result(program_with(hint.type, hint.followed), hint.meant);
  }
}

}  // namespace
}  // namespace sparloom::test
