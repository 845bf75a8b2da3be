// A direct call reuses what an earlier one worked out, and must still follow its own arguments.
#include <gmock/gmock.h>

#include <list>

#include "sparloom/program.h"
#include "tests/support/calls.h"

namespace sparloom::test {
namespace {

class RepeatedCalls : public OnEveryTarget {};
SPARLOOM_ON_EVERY_TARGET(RepeatedCalls);

TEST_P(RepeatedCalls, FollowTheirOwnArraysScalarsAndAlignment) {
  const Kernel made = kernel(
      "kernel k(A: csr<f32>[M, K], x: f32[M, 4], rate: f32) -> (y: f32[K, 4]) {\n"
      "temp t: f32[M, 4]\n t[i, f] = rate * x[i, f]\n y[j, f] = A[i, j] * t[i, f] }");
  // All stay alive, so that no two have the same addresses.
  std::list<Call> calls;
  for (int turn = 0; turn < 6; ++turn) {
    const Matrix a = random_matrix({3, 0, 5}, 4, turn);
    Dense x = random_floats(f32, {3, 4}, turn);
    x.shift = turn == 3 ? 1 : 0;
    const double rate = turn == 4 ? 2 : 1;
    Numbers expected(16);
    a.for_each([&](int64_t row, int64_t column, int64_t at) {
      for (int64_t f = 0; f < 4; ++f) expected[column * 4 + f] += a.values[at] * rate * x(row, f);
    });
    const Call& call = calls.emplace_back(made, Inputs{{"A", a}, {"x", x}, {"rate", rate}});
    call.run(Mode::Direct);
    call.expect({{"y", expected}});
  }
}

TEST_P(RepeatedCalls, AreStillRefusedIfTheyOverlap) {
  const Kernel made = kernel("kernel k(x: f32[N]) -> (y: f32[N]) { y[i] = 2 * x[i] }");
  const Placed x(random_floats(f32, {8}), target().device());
  const Placed y(random_floats(f32, {8}), target().device());
  made.run({{"x", x.view()}, {"y", y.view()}});
  expect_error(Error::Kind::argument, {"overlaps"}, [&] { made.run({{"x", x.view()}, {"y", x.view()}}); });
  made.check();
}

TEST_P(RepeatedCalls, ReadARaggedOutputsExtentsAgain) {
  const Kernel made = kernel("kernel k(m: i64[G]) -> (y: f32[g: G, m[g]]) { y[g, i] = f32(i) }");
  for (const double first : {2, 5}) {
    const Placed m(vector_of(i64, {first, 1}), target().device());
    EXPECT_EQ(made.shape_of("y", {{"m", m.view()}})[0], first + 1);
  }
}

}  // namespace
}  // namespace sparloom::test
