// `while` in one thread, in a block, and around launches.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "sparloom/program.h"
#include "tests/support/calls.h"

namespace sparloom::test {
namespace {

using testing::HasSubstr;

// Enough for a loop of launches on every target.
constexpr int64_t kLarge = 300000;

class While : public OnEveryTarget {
 protected:
  static int64_t large() { return target().kind == Target::Kind::cpu ? kLarge : kLarge / 50; }
  static bool is_on_host(const Kernel& kernel, const Inputs& inputs) {
    return kernel.explain(Call(kernel, inputs).arguments()).find("turn while") != std::string::npos;
  }
};
SPARLOOM_ON_EVERY_TARGET(While);

TEST_P(While, RunsInEachIterationOfAParallelLoop) {
  const Kernel collatz = kernel(R"(kernel k(x: i64[N]) -> (steps: i32[N], Y: i32[N, 8]) {
    for i in 0..N {
      local n: i64 = x[i]
      while n != 1 {
        n = select(n % 2 == 0, n / 2, 3 * n + 1)
        steps[i] += 1
      }
      Y[i, f] = steps[i] + f
    }
  })");
  Numbers x;
  Outputs expected;
  for (int64_t start = 1; start <= 700; ++start) {
    int steps = 0;
    for (int64_t n = start; n != 1; ++steps) n = n % 2 == 0 ? n / 2 : 3 * n + 1;
    x.push_back(static_cast<double>(start));
    expected["steps"].push_back(steps);
    for (int column = 0; column < 8; ++column) expected["Y"].push_back(steps + column);
  }
  expect_outputs(collatz, {{"x", vector_of(i64, x)}}, expected);
}

TEST_P(While, ComputesItsConditionAgainForEachTurn) {
  for (const char* loop :
       {"while max(x[i] for i) > 1 { x[i] = x[i] / 2; n[] += 1 }",
        "local peak: f32 = max(x[i] for i)\n"
        "while peak > 1 { temp t: f32[N]; t[i] += x[i] / 2; x[i] = t[i]; peak = max(t[i] for i); n[] += 1 }",
        "while n[] < 5 { local turns: i32; while turns < 2 { x[i] = x[i] * (0.25 + 1.75 * turns); turns += 1 "
        "}; n[] += 1 }",
        "if x[0] > 0 { while n[] < 5 { x[i] *= 0.5; n[] += 1 } } else { while n[] < 9 { x[i] = 0; n[] += 1 } "
        "}"}) {
    const Kernel halve = kernel(fmt::format("kernel k(inout x: f32[N]) -> (n: i32[]) {{ {} }}", loop));
    for (const int64_t count : {int64_t{40}, large()}) {
      SCOPED_TRACE(fmt::format("{} on {}", loop, count));
      Numbers x(count, 8);
      Numbers halved(count, 0.25);
      x.back() = 24;
      halved.back() = 0.75;
      const Inputs inputs = {{"x", vector_of(f32, x)}};
      expect_outputs(halve, inputs, {{"x", halved}, {"n", {5}}});
      EXPECT_EQ(is_on_host(halve, inputs), count > 40);
    }
  }
}

TEST_P(While, ThatIsNeverEnteredRaisesNoFault) {
  const Kernel idle = kernel(R"(kernel k(x: f32[N], at: i64[N], inout n: i32[]) -> (y: f32[N]) {
    while n[] > 0 { y[i] += sum(x[at[j]] for j); n[] -= 1 }
  })");
  for (const int64_t count : {int64_t{3}, large()}) {
    expect_outputs(idle,
                   {{"x", vector_of(f32, Numbers(count, 1))},
                    {"at", vector_of(i64, Numbers(count, -1))},
                    {"n", Dense{i32, {}, {0}}}},
                   {{"y", Numbers(count)}});
  }
}

TEST_P(While, EndsAtAFaultWhoseStandInWouldGoOnForEver) {
  const Kernel chase = kernel(R"(kernel k(next: i32[N]) -> (y: i32[N]) {
    for i in 0..N {
      local at: i32 = i
      while next[at] != -1 { at = next[at] }
      y[i] = at
    }
  })");
  expect_refusal(chase, {{"next", vector_of(i32, {1, 7})}}, Error::Kind::data, {"index 7"});
  const Kernel jump = kernel(R"(kernel k(inout next: i32[N]) {
    while max(next[i] for i) > 0 { next[i] = next[next[i]] }
  })");
  expect_refusal(jump, {{"next", vector_of(i32, Numbers(large(), 9e6))}}, Error::Kind::data,
                 {"index 9000000"});
}

TEST_P(While, AccumulatesHalvesInF32) {
  expect_outputs(kernel("kernel k(inout y: f16[]) { local n: i32; while n < 4 { y[] += 1; n += 1 } }"),
                 {{"y", Dense{f16, {}, {2048}}}}, {{"y", {2052}}});
}

TEST_P(While, GetsBarriersInsideBoundLoops) {
  const Kernel tree = kernel(R"(kernel k(x: i32[B, 128]) -> (y: i32[B]) {
    for b in 0..B bind block.x {
      shared s: i32[128]
      for t in 0..128 bind thread.x { s[t] = x[b, t] }
      local width: i64 = 64
      while width > 0 {
        for t in 0..128 bind thread.x { if t < width { s[t] += s[t + width] } }
        width = width / 2
      }
      y[b] = s[0]
    }
  })");
  Numbers x(256);
  std::ranges::generate(x, [next = 0]() mutable { return next++; });
  expect_outputs(tree, {{"x", Dense{i32, {2, 128}, x}}}, {{"y", {8128, 24512}}});
}

TEST(WhileLoop, ThatCannotEndIsRefused) {
  for (const char* loop : {"while n > 0 { y[] += 1 }", "let left = y[]; while left > 0 { y[] -= 1 }",
                           "let now[] = y[]; while now[] > 0 { y[] -= 1 }", "while 1 < 2 { y[] += 1 }"}) {
    expect_error(Error::Kind::kernel, {"never end"},
                 [&] { parse(fmt::format("kernel k(n: i32, inout y: i32[]) {{ {} }}", loop)); });
  }
}

TEST(WhileLoop, HasAStepLimitOnTheSimulator) {
  const Kernel spin =
      compile(parse("kernel k(inout n: i32[]) { while n[] != 1 { n[] += 2 } }"), Target::sim());
  expect_error(Error::Kind::kernel, {"gave up"},
               [&] { Call(spin, {{"n", Dense{i32, {}, {0}}}}).run(Mode::Direct); });
  // The loop over `p` may be long, so it gets a launch of its own.
  const Kernel launches = compile(parse("kernel k(inout n: i32[], inout x: f32[N]) { while n[] < 2 { for p "
                                        "in 0..n[] { x[p] = 0 }; n[] = 0 } }"),
                                  Target::sim());
  EXPECT_THAT(launches.explain({{"N", 100000}}), HasSubstr("turn while"));
}

}  // namespace
}  // namespace sparloom::test
