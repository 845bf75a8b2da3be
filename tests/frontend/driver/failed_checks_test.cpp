// After a failed check a GPU goes on with index 0. It must stay within memory that is the call's own.
#include <gmock/gmock.h>

#include "ir/build.h"
#include "ir/traverse.h"
#include "tests/support/calls.h"
#include "tests/support/interpreted.h"

namespace sparloom::test {
namespace {

namespace testing = ::testing;

constexpr int64_t kWide = 600;  // a row of so many floats is far more than a placeholder

ir::Launch going_on_after_checks(ir::Launch launch) {
  launch.body = ir::rewrite_exprs(launch.body, [](const ir::Expr& expr) {
    const auto* check = expr.as<ir::Check>();
    if (check == nullptr) return expr;
    return ir::select(
        ir::both(ir::less_equal(check->begin, check->value), ir::less(check->value, check->end)),
        check->value, check->begin);
  });
  return launch;
}

// Interprets launches as a GPU runs them. An empty array may be used to the end of the block that it is in.
class ForgivingDevice {
 public:
  Kernel compile(const std::string& text, bool deterministic) {
    const Allocator allocator = {[this](size_t bytes, Stream) {
                                   std::vector<char> block(bytes + kAlignment);
                                   const uintptr_t start =
                                       (reinterpret_cast<uintptr_t>(block.data()) | (kAlignment - 1)) + 1;
                                   blocks_[start + bytes] = std::move(block);
                                   return std::bit_cast<void*>(start);
                                 },
                                 [](void*, Stream) {}};
    return sparloom::testing::compile_interpreted(
        parse(text), {.deterministic = deterministic, .allocator = allocator},
        [this](const ir::Launch& launch) {
          return [this, launch = going_on_after_checks(launch)](const sim::Invocation& call) {
            run(launch, call);
          };
        });
  }

 private:
  static constexpr uintptr_t kAlignment = 64;

  void run(const ir::Launch& launch, const sim::Invocation& call) const {
    std::vector<ir::Interval> bounds(call.bounds.begin(), call.bounds.end());
    for (size_t at = 0; at < bounds.size(); ++at) {
      if (bounds[at].low <= bounds[at].high) continue;
      const auto bytes =
          static_cast<int64_t>(blocks_.upper_bound(call.arguments[at])->first - call.arguments[at]);
      bounds[at] = {0, bytes / ir::size_in_bytes(launch.buffers[at].buffer->type) - 1};
    }
    try {
      sim::run_in_lockstep(launch, {call.grid, call.arguments, bounds});
    } catch (const ir::UserError& error) {
      ADD_FAILURE() << launch.name << ": " << error.message;
    }
  }

  std::map<uintptr_t, std::vector<char>> blocks_;  // by their ends
};

class FailedChecks : public OnEveryTarget {
 protected:
  // T is too large for a plan to compile it in, so no pass sees the extent 0.
  static Inputs with_size(Inputs inputs) {
    inputs["T"] = int64_t{5000};
    return inputs;
  }

  static void expect_to_stay_in_bounds(const std::string& text, const Inputs& inputs) {
    for (const bool deterministic : {false, true}) {
      expect_refusal(kernel(text, {.deterministic = deterministic}), with_size(inputs), Error::Kind::data,
                     {"out of range"});
      if (target().kind != Target::Kind::sim) continue;
      ForgivingDevice device;
      const Call call(device.compile(text, deterministic), with_size(inputs));
      for (const Mode mode : {Mode::Direct, Mode::Planned}) call.run(mode);
      call.expect({});
    }
  }
};
SPARLOOM_ON_EVERY_TARGET(FailedChecks);

TEST_P(FailedChecks, GatherFromAnEmptyInput) {
  expect_to_stay_in_bounds(
      "kernel k(at: i32[E], x: f32[T / 8192, F]) -> (y: f32[E, F]) { y[e, f] = x[at[e], f] }",
      {{"at", vector_of(i32, {0, 3})}, {"x", random_floats(f32, {0, kWide})}});
}

TEST_P(FailedChecks, ScatterIntoAnEmptyOutput) {
  for (const std::string op : {"+=", "="}) {
    expect_to_stay_in_bounds(
        "kernel k(at: i32[E], x: f32[E, F]) -> (y: f32[T / 8192, F]) { y[at[e], f] " + op + " x[e, f] }",
        {{"at", vector_of(i32, {0, 3})}, {"x", random_floats(f32, {2, kWide})}});
  }
}

TEST_P(FailedChecks, ScatterThroughATableOfAllTheTargets) {
  for (const std::string op : {"+=", "="}) {
    expect_to_stay_in_bounds(
        "kernel k(a: i32[E], b: i32[E], x: f32[E]) -> (y: u8[T / 8192, N]) {\n"
        "  y[a[e], b[e]] " +
            op + " u8(x[e])\n}",
        {{"a", random_indices(i32, {2000}, 4)},
         {"b", random_indices(i32, {2000}, kWide)},
         {"x", random_floats(f32, {2000})},
         {"N", kWide}});
  }
}

TEST_P(FailedChecks, GatherFromAnEmptyWorkspace) {
  expect_to_stay_in_bounds(
      "kernel k(at: i32[E], inout x: f32[T / 8192, F]) { x[at[e], f] += x[at[E - 1 - e], f] }",
      {{"at", vector_of(i32, {0, 3})}, {"x", random_floats(f32, {0, kWide})}});
}

TEST_P(FailedChecks, WalkARowOfAMatrixThatHasNone) {
  expect_to_stay_in_bounds(
      "kernel k(at: i32[E], A: csr[T / 8192, N], x: f32[N]) -> (y: f32[E]) {\n"
      "  y[e] = sum(x[j] for j in A[at[e], :])\n}",
      {{"at", vector_of(i32, {0, 3})}, {"A", random_matrix({}, 5)}, {"x", random_floats(f32, {5})}});
}

TEST_P(FailedChecks, AreNotNeededToKeepPiecesOutOfSegmentsThatDoNotExist) {
  expect_outputs(kernel("kernel k(at: i32[T / 8192 + 1], x: f32[P, F]) -> (y: f32[T / 8192, F]) {\n"
                        "  y[g, f] = sum(x[p, f] for p in at[g]..at[g + 1])\n"
                        "  schedule cuda { pieces(p, 64, piece); bind(piece, block.x) }\n}"),
                 with_size({{"at", vector_of(i32, {0})}, {"x", random_floats(f32, {3000, 8})}}), {{"y", {}}});
}

}  // namespace
}  // namespace sparloom::test
