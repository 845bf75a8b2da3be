// Functions that a text defines, several kernels in a text, powers, and the words for what is missing.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cmath>

#include "sparloom/program.h"
#include "tests/support/calls.h"

namespace sparloom::test {
namespace {

std::string kernel_with(const std::string& statements, const std::string& functions = "") {
  return fmt::format("{}\nkernel k(x: f32[N], n: i32[N]) -> (y: f64[N]) {{\n{}\n}}", functions, statements);
}

void expect_result(const std::string& text, const Numbers& y) {
  SCOPED_TRACE(text);
  const Call call(compile(parse(text), Target::sim()),
                  {{"x", vector_of(f32, {-2, 4})}, {"n", vector_of(i32, {3, 5})}});
  call.run(Mode::Direct);
  call.expect({{"y", y}}, 1e-7);
}

void expect_refusal(const std::string& text, const std::vector<std::string>& words) {
  SCOPED_TRACE(text.substr(0, 300));
  expect_error(Error::Kind::kernel, words, [&] { parse(text); });
}

TEST(Functions, TakeTheirArgumentsTypes) {
  const std::string half = "fn half(a) = a / 2";
  expect_result(kernel_with("y[i] = half(f32(n[i]))", half), {1.5, 2.5});
  expect_result(kernel_with("y[i] = f64(half(n[i]))", half), {1, 2});
  expect_result(kernel_with("y[i] = x[half(2)] + half(1.0)", half), {4.5, 4.5});
}

TEST(Functions, SeeOnlyTheirOwnNames) {
  expect_result(kernel_with("y[i] = swap(x[i], n[i])", "fn less(x, n) = x - n\nfn swap(x, n) = less(n, x)"),
                {5, 1});
  expect_result(kernel_with("y[k] = series(k + 2)", "fn series(a) = sum(a ** k for k in 0..3)"), {7, 13});
  expect_result(kernel_with("let inf = 0\ny[i] = lid(x[i]) + inf", "fn lid(a) = min(a, inf)"), {-2, 4});
}

TEST(Functions, TakeOverABuiltInNameFromThereOn) {
  expect_result(kernel_with("y[i] = before(x[i]) + abs(x[i])", "fn before(a) = abs(a)\nfn abs(a) = 100"),
                {102, 104});
}

TEST(Functions, MayStandInShapesAndSums) {
  expect_result(
      "fn same(a) = a\nfn square(a) = a * a\n"
      "kernel k(x: f32[N], n: i32[same(N)]) -> (y: f64[1]) { y[0] = square(x[i]) * n[i] }",
      {92});
}

TEST(Functions, AreRefusedAtTheirFault) {
  const std::vector<std::pair<std::string, std::vector<std::string>>> table = {
      {"fn f(a) = f(a - 1)", {"cannot call itself", "while"}},
      {"fn f(a) = g(a)\nfn g(a) = f(a)", {"'g' must be defined before 'f'"}},
      {"fn f(a) = a + N", {"'N' is not a parameter of 'f'"}},
      {"fn f(a) = x[a]", {"scalars", "let w[i, j]"}},
      {"fn f(a, a) = a", {"'a' is declared twice"}},
      {"fn f(a) = a\nfn f(b) = b", {"'f' is declared twice"}},
      {"fn f(a: f32) = a", {"takes its arguments' types"}},
      {"fn f(a) { a }", {"one expression"}},
      {"fn f(a, b) = a", {"'f' takes 2 arguments, not 1"}},
      {"fn f(a) = a & 1", {"needs integers", "in this call of 'f'"}},
      {"fn f32(a) = a", {"choose another name"}}};
  for (const auto& [functions, words] : table)
    expect_refusal(kernel_with("y[i] = f(x[i])", functions), words);
  expect_refusal(kernel_with("y[i] = laeky(x[i])", "fn leaky(a) = a"), {"did you mean 'leaky'"});
  expect_refusal(kernel_with("y[i] = f(x[i])") + "\nfn f(a) = a",
                 {"unknown function 'f'", "before the kernel"});
}

TEST(Functions, CannotGrowWithoutLimit) {
  for (const char* value : {"g{0}(a)", "g{0}(a) + g{0}(a)", "g{0}(a + a)"}) {
    const int count = std::string_view(value) == "g{0}(a)" ? 20000 : 100;
    std::string functions = "fn g0(a) = a\n";
    for (int at = 0; at < count; ++at)
      functions += fmt::format("fn g{}(a) = {}\n", at + 1, fmt::format(fmt::runtime(value), at));
    expect_refusal(kernel_with(fmt::format("y[i] = g{}(x[i])", count), functions), {"limit"});
  }
}

TEST(SeveralKernels, AreChosenByName) {
  const std::string text = R"(fn twice(a) = 2 * a
    kernel first(inout x: f32[N]) { x[i] = twice(x[i]) }
    schedule cuda { frobnicate(i) }
    kernel second(inout x: f32[N]) { x[i] = twice(twice(x[i])) })";
  const Call call(compile(parse(text, "two.loom", "second"), Target::sim()), {{"x", vector_of(f32, {3})}});
  call.run(Mode::Direct);
  call.expect({{"x", {12}}});
  expect_error(Error::Kind::kernel, {"frobnicate"},
               [&] { compile(parse(text, "two.loom", "first"), Target::sim()).source(); });
  expect_refusal(text, {"several kernels", "first, second"});
  expect_error(Error::Kind::kernel, {"no kernel 'third'", "first, second"},
               [&] { parse(text, "two.loom", "third"); });
  expect_refusal(text + "\nkernel first() {}", {"'first' is declared twice"});
  expect_refusal("fn only(a) = a", {"expected 'kernel'"});
}

TEST(Powers, BindAsInPython) {
  const std::vector<std::pair<std::string, Numbers>> table = {{"-x[i] ** 2", {-4, -16}},
                                                              {"-2 ** 2", {-4, -4}},
                                                              {"2 ** 3 ** 2", {512, 512}},
                                                              {"2 * x[i] ** 3", {-16, 128}},
                                                              {"2 ** -1", {0.5, 0.5}},
                                                              {"2 ** -x[i]", {4, 0.0625}},
                                                              {"n[i] ** -2", {1. / 9, 0.04}},
                                                              {"(-2) ** n[i]", {-8, -32}},
                                                              {"x[i] ** n[i]", {-8, 1024}},
                                                              {"x[i] ** 0.5", {NAN, 2}},
                                                              {"x[i] ** -0.5", {NAN, 0.5}},
                                                              {"x[i] ** 17", {-131072, 0x1p34}},
                                                              {"x[i] ** 1", {-2, 4}},
                                                              {"sum(x[j] ** 0 for j)", {2, 2}},
                                                              {"(-1) ** (n[i] * 1000 + i)", {1, -1}}};
  for (const auto& [value, y] : table) expect_result(kernel_with("y[i] = " + value), y);
}

TEST(Powers, OfIntegersRefuseANegativeExponent) {
  expect_error(Error::Kind::data, {"power -1", "cast it to a float"},
               [] { expect_result(kernel_with("y[i] = 2 ** (4 - n[i])"), {}); });
}

TEST(NewWords, AreStillFreeAsNames) {
  expect_result(R"(kernel fn(x: f32[N], n: i32[N]) -> (y: f64[N]) {
    local while: f32 = 1; local temp: f32; local break: f32[1]; local return: i32; local fetch_add: i32[1]
    while += 1; while max= 3; while *= 2; while -= 1
    temp = while; temp min= 4; break[0] = temp; return = 1; fetch_add[0] = 2
    let sin[var] = x[var]
    y[pow] = sin(sin[pow] * 0) + while + break[0] + return + fetch_add[0]
  })",
                {12, 12});
}

TEST(WhatIsMissing, IsNamedWithTheNearestWay) {
  const std::vector<std::pair<std::string, std::vector<std::string>>> table = {
      {"for i in 0..N { break }", {"no 'break'", "while"}},
      {"for i in 0..N { if x[i] > 0 { continue } }", {"no 'continue'", "if not c"}},
      {"return y", {"no 'return'", "outputs"}},
      {"return", {"no 'return'"}},
      {"if N > 0 { } elif N > 1 { }", {"no 'elif'", "else if"}},
      {"local z: complex64", {"complex numbers", "f32[N, 2]"}},
      {"y[i] = 2j * x[i]", {"complex numbers"}},
      {"y[i] = conj(x[i])", {"complex numbers"}},
      {"local z: u64", {"no 'u64'", "i64"}},
      {"local z: T", {"kernel k<T>("}},
      {"y[i] = tan(x[i])", {"no 'tan'", "sin(x) / cos(x)"}},
      {"y[i] = sigmoid(x[i])", {"fn sigmoid(x)"}},
      {"y[0] = std(x[i] for i)", {"sqrt(var("}},
      {"y[i] = x[i] > 0 ? 1 : 0", {"select(c, a, b)"}},
      {"y[i] /= 2", {"x = x / y"}},
      {"y[i] = fin(x[i])", {"unknown function 'fin'", "can define it"}},
      {"fn f(a) = a", {"before the kernel"}},
      {"y[fetch_add(y[0], 1)] = 1", {"whole value of a 'let'"}},
      {"y[0] *= x[i]", {"'*=' sums nothing", "prod(... for i)"}}};
  for (const auto& [statement, words] : table) expect_refusal(kernel_with(statement), words);
}

}  // namespace
}  // namespace sparloom::test
