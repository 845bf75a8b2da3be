// With no schedule, a product gets tiles whatever stands in and around it, and gives what the CPU does.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cmath>

#include "sparloom/program.h"
#include "sparloom/tools.h"
#include "tests/support/calls.h"

namespace sparloom::test {
namespace {

using testing::HasSubstr;

constexpr int64_t kWidth = 24;  // of the size N, in a run

// Only a large product gets tiles. So the plan is made for a large N, and runs with one that the simulator
// can afford.
class WidePlan {
 public:
  // `others` gives the inputs that are not constant, for a value of N.
  WidePlan(Target target, std::string text, Inputs constants, const std::function<Inputs(int64_t)>& others)
      : text_(std::move(text)),
        kernel_(compile(parse(text_), target)),
        constants_(std::move(constants)),
        inputs_(with_constants(others(kWidth))),
        wide_(kernel_, with_constants(others(8192))),
        plan_(kernel_.plan(wide_.arguments(), {.constant = constant_names(), .dynamic = {"N"}})) {
    EXPECT_THAT(tools::Variant::of(plan_).explain(), HasSubstr("on tensor cores")) << text_;
  }

  void expect_as_on_cpu() {
    SCOPED_TRACE(text_);
    const Call call(kernel_, inputs_);
    run(call);
    call.expect(outputs_on_cpu(text_, inputs_));
  }

  void expect_fault(const std::string& index, size_t at, int value) {
    SCOPED_TRACE(text_);
    Inputs inputs = inputs_;
    inputs[index] = with_value(std::get<Dense>(inputs[index]), at, value);
    expect_error(Error::Kind::data, {fmt::format("index {} is out of range", value)},
                 [&] { run(Call(kernel_, inputs)); });
  }

 private:
  Inputs with_constants(Inputs inputs) const {
    inputs.insert(constants_.begin(), constants_.end());
    return inputs;
  }

  std::vector<std::string> constant_names() const {
    std::vector<std::string> names;
    names.reserve(constants_.size());
    for (const auto& [name, value] : constants_) names.push_back(name);
    return names;
  }

  void run(const Call& call) {
    plan_.run(call.arguments(constant_names()));
    plan_.check();
  }

  std::string text_;
  Kernel kernel_;
  Inputs constants_, inputs_;
  Call wide_;
  Plan plan_;
};

class TiledSpellings : public OnEveryTarget {
 protected:
  void SetUp() override {
    OnEveryTarget::SetUp();
    if (const std::string obstacle = obstacle_to(Target::cpu()); !obstacle.empty()) GTEST_SKIP() << obstacle;
  }
};

constexpr int64_t kRows = 72;
constexpr int64_t kDepth = 128;
constexpr size_t kEmptyRow = 20;
constexpr size_t kUnusedColumn = kDepth - 1;

// One row has no entries, and one column.
Matrix pruned_weights(Type type = bf16) {
  std::vector<int> lengths(kRows, 120);
  lengths[kEmptyRow] = 0;
  Matrix weights = random_matrix(lengths, kUnusedColumn).of(type);
  weights.columns = kDepth;
  return weights;
}

std::string layer(const std::string& others, const std::string& value) {
  return fmt::format("kernel k(X: bf16[N, K], at: i32[N], {}) -> (Y: f32[N, M]) {{ Y[t, o] = {} }}", others,
                     value);
}

Inputs tokens(int64_t count) {
  return {{"X", with_value(random_floats(bf16, {count, kDepth}), 7, INFINITY)},
          {"at", with_value(random_indices(i32, {count}, count), 2, 0)}};
}

Inputs padded_tokens(int64_t count) {
  Inputs inputs = tokens(count);
  inputs["at"] = with_value(std::get<Dense>(inputs["at"]), 3, -1);
  return inputs;
}

const std::string kPruned = "W: csr<bf16>[M, K]";

TEST_P(TiledSpellings, PrunedWeightsTimesGatheredRows) {
  for (const std::string value : {"W[o, c] * X[at[t], c]", "W[o, c] * X[t, c] * X[at[t], 1]"}) {
    WidePlan plan(target(), layer(kPruned, value), {{"W", pruned_weights()}}, tokens);
    plan.expect_as_on_cpu();
    plan.expect_fault("at", 20, kWidth);
  }
}

TEST_P(TiledSpellings, PrunedWeightsCheckOnlyTheIndicesThatTheirEntriesReach) {
  WidePlan by_column(target(), R"(kernel k(W: csr<bf16>[M, K], X: bf16[50, N], at: i32[K]) -> (Y: f32[M, N]) {
    Y[o, t] = W[o, c] * X[at[c], t] })",
                     {{"W", pruned_weights()}}, [](int64_t count) {
                       return Inputs{
                           {"X", random_floats(bf16, {50, count})},
                           {"at", with_value(random_indices(i32, {kDepth}, 50), kUnusedColumn, -1)}};
                     });
  by_column.expect_as_on_cpu();
  by_column.expect_fault("at", 3, 50);

  WidePlan(target(), layer(kPruned + ", group: i32[M], s: f32[4]", "s[group[o]] * W[o, c] * X[t, c]"),
           {{"W", pruned_weights()},
            {"group", with_value(random_indices(i32, {kRows}, 4), kEmptyRow, -1)},
            {"s", Dense{f32, {4}, {1, 2, -4, 0.5}}}},
           tokens)
      .expect_as_on_cpu();
}

TEST_P(TiledSpellings, AnEmptyRowOfPrunedWeightsIsZeroWhateverItsScale) {
  const auto finite_tokens = [](int64_t count) {
    Inputs inputs = tokens(count);
    inputs["X"] = random_floats(bf16, {count, kDepth});
    return inputs;
  };
  WidePlan(target(), layer(kPruned + ", n: f32[M]", "sum(W[o, c] * X[t, c] / n[o] for c in W[o, :])"),
           {{"W", pruned_weights()}, {"n", with_value({f32, {kRows}, Numbers(kRows, 4)}, kEmptyRow, 0)}},
           finite_tokens)
      .expect_as_on_cpu();
}

TEST_P(TiledSpellings, PrunedWeightsMayBeFilteredOrRounded) {
  for (const std::string filter : {"s[0] * at[t] > 0", "c < 8 * o"}) {
    WidePlan(
        target(),
        layer(kPruned + ", s: f32[K]", fmt::format("sum(W[o, c] * X[t, c] for c in W[o, :] if {})", filter)),
        {{"W", pruned_weights()}, {"s", random_floats(f32, {kDepth})}}, tokens)
        .expect_as_on_cpu();
  }
  WidePlan(target(), layer("W: csr<f32>[M, K]", "bf16(W[o, c]) * X[t, c]"), {{"W", pruned_weights(f32)}},
           tokens)
      .expect_as_on_cpu();
}

TEST_P(TiledSpellings, PrunedProductsMayStandBesideOthers) {
  WidePlan(target(),
           layer(kPruned + ", L: bf16[M, 8]",
                 "sum(W[o, c] * X[t, c] for c) + sum(L[o, r] * X[t, r + 8] for r in 0..8)"),
           {{"W", pruned_weights()}, {"L", random_floats(bf16, {kRows, 8}, 2)}}, tokens)
      .expect_as_on_cpu();
}

TEST_P(TiledSpellings, MaskedRowsAreNotRead) {
  const auto expect_masked = [](const std::string& text, const Inputs& constants) {
    WidePlan plan(target(), text, constants, padded_tokens);
    plan.expect_as_on_cpu();
    plan.expect_fault("at", 20, kWidth);
  };
  for (const std::string value : {"select(at[t] >= 0, sum(W[o, c] * X[at[t], c] for c), -1)",
                                  "select(at[t] < 0, 0, sum(X[at[t], 1] * W[o, c] * X[at[t], c] for c))",
                                  "sum(select(at[t] >= 0, W[o, c] * X[at[t], c], 0) for c)",
                                  "W[o, c] * select(at[t] >= 0, X[at[t], c], 0)"})
    expect_masked(layer("W: bf16[M, K]", value), {{"W", random_floats(bf16, {kRows, kDepth})}});
  expect_masked(layer(kPruned, "select(at[t] < 0, 1, sum(X[at[t], c] * W[o, c] for c in W[o, :]))"),
                {{"W", pruned_weights()}});
}

Dense features() { return random_floats(bf16, {40, 64}); }
Inputs one_map(int64_t width) { return {{"W", random_floats(bf16, {64, width}, 2)}}; }
Inputs three_maps(int64_t width) { return {{"W", random_floats(bf16, {3, 64, width}, 2)}}; }

TEST_P(TiledSpellings, AScatterInOrderReadsItsStoredProducts) {
  WidePlan(target(),
           R"(kernel k(m: i64[G], token: i64[g: G, m[g]], X: bf16[T, K], W: bf16[G, K, N]) -> (Y: f32[T, N]) {
             Y[token[g, i], j] += X[token[g, i], l] * W[g, l, j] })",
           {{"m", vector_of(i64, {70, 0, 61})}, {"token", random_indices(i64, {131}, 40)}, {"X", features()}},
           three_maps)
      .expect_as_on_cpu();
  WidePlan(target(), R"(kernel k(from: i32[E], to: i32[E], X: bf16[T, K], W: bf16[K, N]) -> (Y: f32[T, N]) {
             Y[to[e], j] += X[from[e], l] * W[l, j] })",
           {{"from", random_indices(i32, {128}, 40)},
            {"to", random_indices(i32, {128}, 40, 2)},
            {"X", features()}},
           one_map)
      .expect_as_on_cpu();
}

TEST_P(TiledSpellings, EachEntryMayHaveAProduct) {
  std::vector<int> lengths(40, 4);
  lengths[3] = 0;
  WidePlan(target(), R"(kernel k(A: csr[T, T], X: bf16[T, K], W: bf16[K, N]) -> (Y: f32[T, N]) {
             Y[i, o] = max(sum(bf16(X[j, l] - X[i, l]) * W[l, o] for l) for j in A[i, :]) })",
           {{"A", random_matrix(lengths, 40)}, {"X", features()}}, one_map)
      .expect_as_on_cpu();
  WidePlan(target(), R"(kernel k(A: csr<f32>[G, T], X: bf16[T, K], W: bf16[G, K, N]) -> (Y: f32[T, N]) {
             Y[t, j] = sum(A[g, t] * sum(X[t, l] * W[g, l, j] for l) for g in A[:, t]) })",
           {{"A", random_matrix({70, 0, 61}, 40)}, {"X", features()}}, three_maps)
      .expect_as_on_cpu();
}

TEST_P(TiledSpellings, AMatrixMayRouteTokensWithNoPlan) {
  const Matrix routes = random_matrix({90, 0, 70}, 40);
  Matrix broken = routes;
  broken.indices.back() = 40;
  for (const std::string rest : {"(Y: f32[N] like A) { Y[g, t, j] = X[t, l] * W[g, l, j] }",
                                 "(Y: f32[T, N]) { for g in 0..G { for t in A[g, :] {\n"
                                 "Y[t, j] += A[g, t] * sum(X[t, l] * W[g, l, j] for l) } } }"}) {
    const std::string text = "kernel k(A: csr<f32>[G, T], X: bf16[T, K], W: bf16[G, K, N]) -> " + rest;
    const Kernel routed = kernel(text);
    Inputs inputs = three_maps(64);
    inputs.insert({{"A", routes}, {"X", features()}});
    const Call call(routed, inputs);
    EXPECT_THAT(tools::Variant::direct(routed, call.arguments()).explain(), HasSubstr("on tensor cores"));
    call.run(Mode::Direct);
    call.expect(outputs_on_cpu(text, inputs));
    inputs["A"] = broken;
    expect_error(Error::Kind::data, {"column indices", "40"},
                 [&] { Call(routed, inputs).run(Mode::Direct); });
  }
}

INSTANTIATE_TEST_SUITE_P(, TiledSpellings, testing::Values(Target::Kind::sim, Target::Kind::cuda),
                         target_name);

}  // namespace
}  // namespace sparloom::test
