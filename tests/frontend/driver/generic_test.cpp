// Kernels that take their element types from their arguments.
#include <gmock/gmock.h>

#include <thread>

#include "sparloom/program.h"
#include "tests/support/calls.h"

namespace sparloom::test {
namespace {

using testing::HasSubstr;

constexpr const char* kGather = R"(kernel gather<T, I>(x: T[N], at: I[M], scale: T) -> (y: T[M]) {
  y[i] = scale * x[at[i]] + T(0.5)
})";

Inputs gather_inputs(Type element, Type index, const Numbers& at = {1, 0}) {
  return {{"x", vector_of(element, {3, 5})},
          {"at", vector_of(index, at)},
          {"scale", int64_t{2}},
          {"y", vector_of(element, {9, 9})}};
}

class Generic : public OnEveryTarget {};
SPARLOOM_ON_EVERY_TARGET(Generic);

TEST_P(Generic, ServesEachTypeInTurn) {
  const Kernel gather = kernel(kGather);
  for (const Type element : {f32, f64, bf16, i16}) {
    const double half = element == i16 ? 0 : 0.5;
    for (const Type index : {i64, u8})
      expect_outputs(gather, gather_inputs(element, index), {{"y", {10 + half, 6 + half}}});
  }
}

TEST_P(Generic, TakesATypeFromAMatrix) {
  const Kernel sums = kernel(R"(kernel sums<T, Wide>(A: csr<T>[M, K]) -> (y: Wide[M]) {
    temp S: Wide like A
    S[i, j] = Wide(A[i, j]) ** 2
    y[i] = S[i, j]
  })");
  expect_outputs(sums, {{"A", Matrix{1, 2, {0, 2}, {0, 1}, {100, -20}, i8}}, {"y", vector_of(i32, {0})}},
                 {{"y", {10400}}});
}

TEST_P(Generic, ReportsTheFaultsOfEveryInstance) {
  expect_refusal(kernel(kGather), gather_inputs(f64, i32, {0, 7}), Error::Kind::data, {"index 7"});
}

TEST_P(Generic, RefusesTypesThatDoNotFit) {
  const Kernel gather = kernel(kGather);
  Inputs mixed = gather_inputs(f32, i32);
  mixed["y"] = vector_of(f64, {0, 0});
  expect_refusal(gather, mixed, Error::Kind::argument, {"f32", "f64", "both are declared T"});
  expect_refusal(gather, gather_inputs(f32, f64), Error::Kind::kernel, {"must be an integer", "I = f64"});
  expect_refusal(kernel(kGather, {.types = {{"T", f64}}}), gather_inputs(f32, i32), Error::Kind::argument,
                 {"declared f64"});
}

TEST(GenericKernel, IsDescribedWithTypicalTypes) {
  const Kernel gather = compile(parse(kGather), Target::sim());
  const std::vector<Parameter>& parameters = gather.parameters();
  EXPECT_EQ(std::pair(parameters[0].type, parameters[0].type_parameter), std::pair(f32, std::string("T")));
  EXPECT_EQ(std::pair(parameters[1].type, parameters[1].type_parameter), std::pair(i64, std::string("I")));
  const double x = 0;
  EXPECT_THAT(gather.source(), testing::Not(HasSubstr("double")));
  EXPECT_THAT(gather.source({{"x", view(&x, {1})}}), HasSubstr("double"));
  const Kernel typed = gather.instance({{"x", view(&x, {1})}});
  EXPECT_EQ(std::pair(typed.parameters()[3].type, typed.parameters()[3].type_parameter),
            std::pair(f64, std::string()));
}

TEST(GenericKernel, IsCheckedWhenItIsRead) {
  const auto refusal = [](const char* text, const std::vector<std::string>& words) {
    expect_error(Error::Kind::kernel, words, [&] { parse(text); });
  };
  refusal("kernel k<T, I>(x: T[N], at: I[N]) -> (y: T[N]) {\n y[i] = x[at[i]]\n y[i] = z[i] }",
          {"unknown name 'z'"});
  refusal("kernel k<T, T>() {}", {"'T' is already a type"});
  refusal("kernel k<f32>() {}", {"'f32' is already a type"});
  refusal("kernel k<A, B, C, D, E, F, G>() {}", {"at most 6"});
  EXPECT_EQ(compile(parse("kernel k<T>() -> (y: T[]) { y[] = 1e-300 }"), Target::sim()).parameters()[0].type,
            f64);
  expect_error(Error::Kind::argument, {"'U' is not a type parameter"},
               [] { compile(parse(kGather), Target::sim(), {.types = {{"U", f32}}}); });
}

TEST(GenericKernel, WarnsOnceForAllItsInstances) {
  std::vector<std::string> heard;
  const Kernel peak = compile(parse("kernel k<T>(x: T[N]) -> (y: T[N]) { y[i] max= x[i] }"), Target::sim(),
                              {.on_warning = [&](const std::string& report) { heard.push_back(report); }});
  for (const Type type : {f32, f64})
    Call(peak, {{"x", vector_of(type, {1})}, {"y", vector_of(type, {1})}}).run(Mode::Direct);
  EXPECT_THAT(heard, testing::ElementsAre(HasSubstr("starts as zeros")));
}

TEST(GenericKernel, IsSharedByHostThreads) {
  const Kernel gather = compile(parse(kGather), Target::sim());
  std::vector<std::jthread> threads;
  for (const Type element : {f32, f64, f32, f64}) {
    threads.emplace_back([=] {
      const Call call(gather, gather_inputs(element, i32));
      gather.run(call.arguments());
      call.expect({{"y", {10.5, 6.5}}});
    });
  }
}

}  // namespace
}  // namespace sparloom::test
