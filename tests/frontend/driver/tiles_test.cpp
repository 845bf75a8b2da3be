// Pipelines of tiles give what the CPU's plain loops do, through every unit and every way of staging.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "sparloom/tools.h"
#include "tests/support/calls.h"

namespace sparloom::test {
namespace {

using testing::HasSubstr;

constexpr double kOfRoundedWeights = 0.01;

struct Tiling {
  int rows, columns;
  std::string rest;  // the rewrite's arguments after its loops
};
const Tiling kByWarps = {32, 32, "mma, 2, 1, 32, 3, 2, 0"};
const Tiling kByWarpgroup = {64, 32, "wgmma, 1, 1, 32, 4, 2, 0"};
const Tiling kByThreads = {32, 32, "fma, 2, 2, 8, 2, 1, 0"};
const std::vector<Tiling> kOnTensorCores = {kByWarps, kByWarpgroup, {64, 16, "wgmma, 1, 1, 32, 3, 1, 2"}};

// A kernel with one tiled nest. `text` lacks its closing brace.
struct Product {
  std::string text;
  std::string row, column;
  std::string batches = {};  // the other free loops, each with a comma
  std::string before = {};   // other rewrites

  std::string with(const Tiling& tiling) const {
    return fmt::format(
        "{}\n schedule cuda {{ {} split({}, {}, row_tile, row); split({}, {}, column_tile, column)\n"
        "reorder({}row_tile, column_tile, row, column); bind(row_tile, block.x); bind(column_tile, block.y)\n"
        "experimental.tiles(row, column, {}) }} }}",
        text, before, row, tiling.rows, column, tiling.columns, batches, tiling.rest);
  }
  Product swapped() const { return {text, column, row, batches, before}; }
};

Product matrix_product(const std::string& type, const std::string& left, const std::string& right,
                       const std::string& value, const std::string& result = "f32") {
  return {fmt::format("kernel k(A: {0}[{1}], B: {0}[{2}]) -> (C: {3}[M, N]) {{ C[i, j] = {4}", type, left,
                      right, result, value),
          "i", "j"};
}

class Tiles : public OnEveryTarget {
 protected:
  void SetUp() override {
    OnEveryTarget::SetUp();
    if (const std::string obstacle = obstacle_to(Target::cpu()); !obstacle.empty()) GTEST_SKIP() << obstacle;
  }

  static Outputs on_cpu(const Product& product, const Inputs& inputs) {
    return outputs_on_cpu(product.text + "}", inputs);
  }

  static bool has_warpgroups() {
    const Kernel probe = kernel("kernel k(x: f32[N]) -> (y: f32[N]) { y[i] = x[i] }");
    return tools::Variant::direct(probe).explain().find("sm_90") != std::string::npos;
  }

  static void expect_as_on_cpu(const Product& product, const Inputs& inputs,
                               const std::vector<Tiling>& tilings, double tolerance = 0,
                               Mode mode = Mode::Direct, const CompileOptions& options = {}) {
    const Outputs expected = on_cpu(product, inputs);
    for (const Tiling& tiling : tilings) {
      if (tiling.rest.starts_with("wgmma") && !has_warpgroups()) continue;
      SCOPED_TRACE(product.with(tiling));
      const Call call(kernel(product.with(tiling), options), inputs);
      call.run(mode);
      call.expect(expected, tolerance);
    }
  }

  static void expect_fault(const Product& product, const Inputs& inputs,
                           const std::vector<std::string>& words) {
    for (const Tiling& tiling : kOnTensorCores) {
      if (tiling.rest.starts_with("wgmma") && !has_warpgroups()) continue;
      const Call call(kernel(product.with(tiling)), inputs);
      expect_error(Error::Kind::data, words, [&] { call.run(Mode::Direct); });
    }
  }
};

TEST_P(Tiles, TakeEitherOperandEitherWayRound) {
  constexpr int64_t kRows = 72;
  constexpr int64_t kColumns = 40;
  constexpr int64_t kDepth = 104;
  for (const bool across_left : {false, true}) {
    for (const bool across_right : {false, true}) {
      const Type type = across_left ? f16 : bf16;
      const Product product = matrix_product(
          across_left ? "f16" : "bf16", across_left ? "K, M" : "M, K", across_right ? "K, N" : "N, K",
          fmt::format("A[{}] * B[{}]", across_left ? "l, i" : "i, l", across_right ? "l, j" : "j, l"));
      const Inputs inputs = {
          {"A", random_floats(type, across_left ? Extents{kDepth, kRows} : Extents{kRows, kDepth})},
          {"B",
           random_floats(type, across_right ? Extents{kDepth, kColumns} : Extents{kColumns, kDepth}, 2)}};
      expect_as_on_cpu(across_left == across_right ? product : product.swapped(), inputs, kOnTensorCores);
    }
  }
}

TEST_P(Tiles, KeepALoopOverAStepThatIsTooDeepToUnroll) {
  const Product product = matrix_product("f32", "K, M", "K, N", "A[l, i] * B[l, j]");
  const Inputs inputs = {{"A", random_floats(f32, {16, 8})}, {"B", random_floats(f32, {16, 8}, 2)}};
  expect_as_on_cpu(product, inputs, {{64, 64, "fma, 1, 1, 32, 2, 1, 0"}});
}

TEST_P(Tiles, HaveLinesOfEveryLengthAndSeveralPanels) {
  const int64_t side = GetParam() == Target::Kind::cuda ? 136 : 72;
  const Inputs inputs = {{"A", random_floats(bf16, {side, side})},
                         {"B", random_floats(bf16, {side, side}, 2)}};
  const std::vector<Tiling> tilings = {
      {64, 16, "wgmma, 1, 1, 16, 2, 1, 0"},    {64, 128, "wgmma, 1, 1, 80, 2, 1, 0"},
      {128, 128, "wgmma, 1, 1, 128, 2, 1, 0"}, {128, 192, "wgmma, 2, 2, 64, 3, 1, 0"},
      {128, 128, "mma, 1, 4, 128, 2, 1, 0"},   {32, 96, "mma, 2, 2, 16, 4, 3, 0"},
      {32, 64, "mma, 1, 2, 128, 2, 1, 4"}};
  const size_t count = GetParam() == Target::Kind::cuda ? tilings.size() : 2;
  expect_as_on_cpu(matrix_product("bf16", "K, M", "K, N", "A[l, i] * B[l, j]", "bf16"), inputs,
                   {tilings.begin(), tilings.begin() + count});
  expect_as_on_cpu(matrix_product("bf16", "M, K", "N, K", "A[i, l] * B[j, l]"), inputs,
                   {tilings.end() - count, tilings.end()});
}

TEST_P(Tiles, PassTheirSumsThroughAStageIfThoseFillSharedMemory) {
  const Tiling largest = {256, 192, "wgmma, 2, 1, 64, 4, 2, 0"};
  const Inputs inputs = {
      {"A", with_value(random_floats(bf16, {GetParam() == Target::Kind::cuda ? 520 : 200, 72}), 5, INFINITY)},
      {"B", random_floats(bf16, {72, 72}, 2)}};
  expect_as_on_cpu(matrix_product("bf16", "M, K", "K, N", "A[i, l] * B[l, j]", "bf16"), inputs, {largest});
  // A stage of halves cannot hold sums of f32.
  const Product wide = matrix_product("bf16", "M, K", "K, N", "A[i, l] * B[l, j]");
  if (has_warpgroups())
    expect_error(Error::Kind::kernel, {"do not fit in shared memory"},
                 [&] { Call(kernel(wide.with(largest)), inputs).run(Mode::Direct); });
}

TEST_P(Tiles, TakeOddSizesAndMisalignedViews) {
  const Product product = matrix_product("f16", "M, K", "K, N", "A[i, l] * B[l, j]", "f16");
  for (const auto& [depth, shift] :
       {std::pair(37, 0), std::pair(42, 2), std::pair(40, 1), std::pair(44, 4)}) {
    Dense left = random_floats(f16, {19, depth});
    Dense right = random_floats(f16, {depth, 33 + shift}, 2);
    left.shift = right.shift = shift;
    if (shift == 4) left.strides = {3L * depth, 2};
    expect_as_on_cpu(product, {{"A", left}, {"B", right}}, kOnTensorCores);
  }
}

TEST_P(Tiles, MultiplyBytesExactly) {
  const auto bytes = [](const Extents& shape, int seed) {
    Dense tensor = random_indices(i32, shape, 256, seed);
    for (double& value : tensor.values) value -= 128;
    tensor.type = i8;
    return tensor;
  };
  expect_as_on_cpu(matrix_product("i8", "M, K", "N, K", "sum(i32(A[i, l]) * i32(B[j, l]) for l)", "i32"),
                   {{"A", bytes({70, 80}, 1)}, {"B", bytes({24, 80}, 2)}}, kOnTensorCores);
  expect_as_on_cpu(matrix_product("i8", "M, K", "K, N", "sum(i32(A[i, l]) * i32(B[l, j]) for l)", "i32"),
                   {{"A", bytes({20, 50}, 1)}, {"B", bytes({50, 24}, 2)}}, kOnTensorCores);
}

TEST_P(Tiles, RoundF32OnlyWhenAsked) {
  const Product product = matrix_product("f32", "M, K", "K, N", "A[i, l] * B[l, j]");
  Inputs inputs = {{"A", random_floats(f32, {40, 44})}, {"B", random_floats(f32, {44, 24}, 2)}};
  expect_as_on_cpu(product, inputs, kOnTensorCores, 0, Mode::Direct, {.tf32 = true});
  expect_as_on_cpu(product.swapped(), inputs, {kByThreads});
  expect_error(Error::Kind::kernel, {"tf32"},
               [&] { Call(kernel(product.with(kByWarps)), inputs).run(Mode::Direct); });

  inputs = {{"A", Dense{f32, {16, 8}, Numbers(128, 1 + 0x1p-13)}},
            {"B", Dense{f32, {8, 16}, Numbers(128, 1)}}};
  const Call rounded(kernel(product.with(kByWarps), {.tf32 = true}), inputs);
  rounded.run(Mode::Direct);
  rounded.expect({{"C", Numbers(256, 8)}});
  expect_as_on_cpu(product, inputs, {kByThreads});
}

TEST_P(Tiles, FuseProloguesEpiloguesAndSeveralProducts) {
  const Product product = {
      R"(kernel k(X: f32[M, K], s: f32[K], U: bf16[N, K], V: bf16[K, N], bias: f32[N], rate: f32)
                               -> (Y: f32[M, N]) {
    let gate[i, j] = sum(rate * bf16(X[i, l] * s[l]) * U[j, l] for l)
    Y[i, j] = max(gate[i, j] + bias[j], 0) * sum(V[l, j] * bf16(X[i, l] * s[l]) * -2 for l))",
      "i", "j"};
  const Inputs inputs = {{"X", random_floats(f32, {40, 72})},     {"s", random_floats(f32, {72}, 2)},
                         {"U", random_floats(bf16, {24, 72}, 3)}, {"V", random_floats(bf16, {72, 24}, 4)},
                         {"bias", random_floats(f32, {24}, 5)},   {"rate", 0.5}};
  expect_as_on_cpu(product, inputs, {kByWarps, kByWarpgroup, kByThreads}, 1e-6);
}

const Product kExperts = {
    R"(kernel k(m: i64[G], token: i64[g: G, m[g]], X: bf16[T, K], W: bf16[G, K, N]) -> (Y: bf16[g: G, m[g], N]) {
  Y[g, i, j] = X[token[g, i], l] * W[g, l, j])",
    "i", "j", "g, "};

Inputs for_experts() {
  return {{"m", vector_of(i64, {0, 70, 1, 0})},
          {"token", random_indices(i64, {71}, 30)},
          {"X", random_floats(bf16, {30, 40})},
          {"W", random_floats(bf16, {4, 40, 24}, 2)}};
}

TEST_P(Tiles, GatherRowsForRaggedGroups) {
  Inputs inputs = for_experts();
  for (const Mode mode : kModes) expect_as_on_cpu(kExperts, inputs, kOnTensorCores, 0, mode);
  inputs["token"] = with_value(std::get<Dense>(inputs["token"]), 69, 30);
  expect_fault(kExperts, inputs, {"30", "'X'"});
}

TEST_P(Tiles, GatherAlongARaggedDepth) {
  const Product product = {
      R"(kernel k(m: i64[G], token: i64[g: G, m[g]], X: bf16[T, K], D: bf16[g: G, m[g], 24]) -> (W: f32[G, K, 24]) {
    W[g, l, j] = X[token[g, i], l] * D[g, i, j])",
      "l", "j", "g, "};
  Inputs inputs = for_experts();
  inputs.erase("W");
  inputs["D"] = random_floats(bf16, {71L * 24}, 2);
  expect_as_on_cpu(product, inputs, {kByWarps, kByWarpgroup, kByThreads});
  inputs["token"] = with_value(std::get<Dense>(inputs["token"]), 70, -1);
  expect_fault(product, inputs, {"-1", "'X'"});
}

TEST_P(Tiles, ScatterOnTheStore) {
  const Product product = {R"(kernel k(at: i32[M], A: f16[M, K], B: f16[K, N]) -> (C: f32[9, N]) {
    C[at[i], j] += sum(A[i, l] * B[l, j] for l))",
                           "i", "j"};
  expect_as_on_cpu(product,
                   {{"at", random_indices(i32, {50}, 9)},
                    {"A", random_floats(f16, {50, 32})},
                    {"B", random_floats(f16, {32, 40}, 2)}},
                   kOnTensorCores);
}

TEST_P(Tiles, AddNothingForATermThatAFilterDrops) {
  const Product product = {R"(kernel k(near: i32[P, T], X: bf16[P, C], W: bf16[T, C, O]) -> (Y: f32[P, O]) {
    Y[p, o] = sum(sum(X[near[p, t], c] * W[t, c, o] for c) for t if near[p, t] >= 0))",
                           "p", "o"};
  Dense near = random_indices(i32, {70, 3}, 140);
  for (double& value : near.values) value -= 70;
  const Dense weights = random_floats(bf16, {3, 40, 16}, 2);
  Inputs inputs = {{"near", near}, {"X", random_floats(bf16, {70, 40})}, {"W", weights}};
  const std::vector<Tiling> all = {kByWarps, kByWarpgroup, kByThreads};
  expect_as_on_cpu(product, inputs, all);
  inputs["W"] = with_value(with_value(weights, 5, INFINITY), 700, NAN);
  expect_as_on_cpu(product, inputs, all);
  expect_as_on_cpu(product.swapped(), inputs, {kByWarps});
  inputs["near"] = with_value(near, 209, 70);
  expect_fault(product, inputs, {"70", "'X'"});
}

TEST_P(Tiles, ReadNothingThatOnlyTheOtherSidesFilterKeptInRange) {
  const Product product = {R"(kernel k(A: f16[M, 80], B: f16[K, N]) -> (C: f32[M, N]) {
    C[i, j] = sum(A[i, l] * B[l, j] for l in 0..80 if i + l < K))",
                           "i", "j"};
  const Inputs inputs = {{"A", random_floats(f16, {20, 80})}, {"B", random_floats(f16, {24, 16}, 2)}};
  expect_error(Error::Kind::kernel, {"'B' may be read only under a condition on the other operand"},
               [&] { Call(kernel(product.with(kByWarps)), inputs).run(Mode::Direct); });
  const Call call(kernel(product.text + "}"), inputs);
  call.run(Mode::Direct);
  call.expect(on_cpu(product, inputs));
}

TEST_P(Tiles, FollowBoundsThatRiseWithTheRow) {
  const Product product = {R"(kernel k(L: f16[N, N], B: f16[N, M]) -> (C: f32[N, M]) {
    C[i, j] = sum(L[i, l] * B[l, j] for l in max(0, i - 40)..i + 1))",
                           "i", "j"};
  const Dense right = random_floats(f16, {72, 16}, 2);
  for (const double value : {1.0, double{INFINITY}})
    expect_as_on_cpu(product, {{"L", random_floats(f16, {72, 72})}, {"B", with_value(right, 160, value)}},
                     kOnTensorCores);
}

TEST_P(Tiles, WalkTheBlocksOfAMatrix) {
  const Product product = {
      R"(kernel k(A: csr[M, K], W: bf16[16, 24] like A, X: bf16[K, 24, T]) -> (Y: bf16[M, 16, T]) {
    Y[i, a, t] = sum(sum(W[i, j, a, b] * X[j, b, t] for b) for j in A[i, :]))",
      "a", "t", "i, "};
  Matrix pattern = random_matrix({3, 0, 1, 5}, 4);
  Inputs inputs = {
      {"A", pattern}, {"W", random_floats(bf16, {9, 16, 24})}, {"X", random_floats(bf16, {4, 24, 72}, 2)}};
  expect_as_on_cpu(product, inputs, {kByWarps, kByThreads}, 0, Mode::Constant);
  expect_as_on_cpu(product.swapped(), inputs, {kByWarpgroup});
  pattern.indices.back() = 4;
  inputs["A"] = pattern;
  expect_fault(product, inputs, {"column indices", "4"});
}

TEST_P(Tiles, KeepAbsentEntriesOutOfAPrunedProduct) {
  const Product product = {
      "kernel k(W: csr<bf16>[M, K], X: bf16[T, K]) -> (Y: f32[T, M]) { Y[t, o] = W[o, c] * X[t, c]", "o", "t",
      "", "experimental.densify(c, narrow);"};
  std::vector<int> lengths(70, 4);
  std::fill_n(lengths.begin(), 16, 400);
  lengths[20] = 0;
  Matrix weights = random_matrix(lengths, 72).of(bf16);
  const Dense x = random_floats(bf16, {9, 72}, 2);
  const std::vector<Tiling> tilings = {
      kByWarps, {16, 16, "mma, 1, 1, 64, 2, 1, 0, packed"}, {64, 16, "wgmma, 1, 1, 32, 3, 1, 0, packed"}};
  expect_as_on_cpu(product, {{"W", weights}, {"X", x}}, tilings, 0, Mode::Constant);
  expect_as_on_cpu(product, {{"W", weights}, {"X", with_value(with_value(x, 3, INFINITY), 100, NAN)}},
                   tilings, 0, Mode::Constant);
  // Two entries of one place add up to what bf16 cannot hold.
  weights.indices.back() = weights.indices[weights.indices.size() - 2];
  weights.values.back() = 256;
  weights.values[weights.values.size() - 2] = 0.5;
  expect_as_on_cpu(product, {{"W", weights}, {"X", x}}, tilings, 0, Mode::Constant);
}

TEST_P(Tiles, PackAFilteredMatrixOnlyIfItsRowsAreFilteredAlike) {
  const auto filtered = [](const std::string& filter) {
    return Product{
        "kernel k(W: csr<bf16>[M, K], X: bf16[T, K], s: f32[K]) -> (Y: f32[T, M]) {\n"
        "Y[t, o] = sum(W[o, c] * X[t, c] for c in W[o, :] if " +
            filter + ")",
        "o", "t", "", "experimental.densify(c, narrow);"};
  };
  const Tiling packed = {16, 16, "mma, 1, 1, 64, 2, 1, 0, packed"};
  const Inputs inputs = {{"W", random_matrix(std::vector<int>(20, 30), 72).of(bf16)},
                         {"X", with_value(random_floats(bf16, {9, 72}, 2), 3, NAN)},
                         {"s", random_floats(f32, {72}, 3)}};
  expect_as_on_cpu(filtered("s[c] > 0"), inputs, {kByWarps, packed}, 0, Mode::Constant);
  expect_as_on_cpu(filtered("s[c] * o > 1"), inputs, {kByWarps}, 0, Mode::Constant);
  expect_error(Error::Kind::kernel, {"no filter that differs by row"},
               [&] { Call(kernel(filtered("s[c] * o > 1").with(packed)), inputs).run(Mode::Constant); });
}

Product attention(const std::string& keys, const std::string& score, const std::string& value) {
  return {fmt::format(
              R"(kernel k(Q: bf16[N, D], K: bf16[S, D], V: bf16[S, E], bias: f32[N, S]) -> (O: f32[N, E]) {{
    let score[i, j] = {1}
    let peak[i] = max(score[i, j] for j in {0})
    let weight[i, j] = exp((score[i, j] - peak[i]) * 0.5)
    let total[i] = sum(weight[i, j] for j in {0})
    O[i, d] = {2})",
              keys, score, fmt::format(fmt::runtime(value), keys)),
          "i", "d"};
}
const std::string kScore = "sum(Q[i, c] * K[j, c] for c)";
const std::string kWeighted = "sum(bf16(weight[i, j]) * V[j, d] for j in {}) / total[i]";

Inputs for_attention() {
  return {{"Q", random_floats(bf16, {70, 24})},
          {"K", random_floats(bf16, {75, 24}, 2)},
          {"V", random_floats(bf16, {75, 24}, 3)},
          {"bias", random_floats(f32, {70, 75}, 4)}};
}

TEST_P(Tiles, ChainTwoProductsAroundARunningSoftmax) {
  const std::vector<Tiling> tilings = {kByWarps, kByWarpgroup, {32, 16, "mma, 1, 1, 16, 2, 1, 0"}};
  expect_as_on_cpu(attention("0..S", kScore, kWeighted), for_attention(), tilings, kOfRoundedWeights);
  for (const std::string keys : {"0..min(i + 1, S)", "max(0, i - 20)..min(i, S)", "0..S if j % 3 != i % 3"})
    expect_as_on_cpu(attention(keys, fmt::format("2 * {}", kScore), kWeighted), for_attention(),
                     kOnTensorCores, kOfRoundedWeights);
  expect_as_on_cpu(attention("0..S", kScore, "sum(V[j, d] * bf16(weight[i, j] / total[i]) for j in {})"),
                   for_attention(), {kByWarps}, kOfRoundedWeights);
  expect_as_on_cpu(
      attention("0..S", kScore,
                "sum(bf16(select(bias[i, j] > 0, weight[i, j], 0)) * V[j, d] for j in {}) / total[i]"),
      for_attention(), {kByWarpgroup}, kOfRoundedWeights);
}

TEST_P(Tiles, GiveARunningSoftmaxsInfinitiesAsWritten) {
  const Product product = attention("0..min(i + 1, S)", kScore + " + bias[i, j]", kWeighted);
  Inputs inputs = for_attention();
  Dense bias = std::get<Dense>(inputs["bias"]);
  std::fill_n(bias.values.begin() + 40L * 75, 33, -INFINITY);
  inputs["bias"] = bias;
  expect_as_on_cpu(product, inputs, kOnTensorCores, kOfRoundedWeights);
  inputs["bias"] = with_value(with_value(with_value(bias, 0, -INFINITY), 75, INFINITY), 20L * 75, NAN);
  inputs["V"] = with_value(std::get<Dense>(inputs["V"]), 60L * 24, INFINITY);
  expect_as_on_cpu(product, inputs, kOnTensorCores, kOfRoundedWeights);
}

TEST_P(Tiles, TakeARateOfAnySignInASoftmax) {
  Product product = attention("0..S", kScore, kWeighted);
  product.text.replace(product.text.find("0.5"), 3, "bias[0, 0]");
  Inputs inputs = for_attention();
  for (const double rate : {0.25, 0.0, -0.25}) {
    inputs["bias"] = with_value(std::get<Dense>(inputs["bias"]), 0, rate);
    expect_as_on_cpu(product, inputs, {kByWarps}, kOfRoundedWeights);
  }
}

TEST_P(Tiles, ChainProductsWithNoSoftmax) {
  const Product product = {
      R"(kernel k(Q: bf16[N, D], K: bf16[S, D], V: bf16[S, D], bias: f32[N, S]) -> (O: f32[N, D]) {
    O[i, d] = sum(bf16(max(sum(Q[i, c] * K[j, c] for c), 0) * (sum(V[j, c] * Q[i, c] for c) - bias[i, j])) * K[j, d] for j))",
      "i", "d"};
  expect_as_on_cpu(product, for_attention(), kOnTensorCores, 1e-6);
}

TEST_P(Tiles, AreChosenForAttentionOverAnyKeys) {
  const auto expect_chosen = [](const std::string& text, const Inputs& inputs) {
    SCOPED_TRACE(text);
    const Kernel automatic = kernel(text);
    const Call call(automatic, inputs);
    EXPECT_THAT(tools::Variant::direct(automatic, call.arguments()).explain(), HasSubstr("on tensor cores"));
    call.run(Mode::Direct);
    call.expect(outputs_on_cpu(text, inputs), kOfRoundedWeights);
  };
  constexpr const char* kOverSequences =
      R"(kernel k(at: i32[B + 1], Q: f16[T, H, D], K: f16[T, H, D], V: f16[T, H, D]) -> (O: f16[T, H, D]) {{
    for b in 0..B {{ for t in at[b]..at[b + 1] {{ for h in 0..H {{
      let score[s] = sum(K[s, h, c] * Q[t, h, c] for c) / 4
      let peak = max(score[s] for s in {0})
      O[t, h, d] = sum(V[s, h, d] * f16(exp(score[s] - peak)) for s in {0}) / sum(exp(score[s] - peak) for s in {0})
    }} }} }} }})";
  for (const char* keys :
       {"at[b]..t + 1", "max(at[b], t - 40)..t + 1", "at[b]..at[b + 1] if s % 3 == t % 3"}) {
    expect_chosen(fmt::format(kOverSequences, keys), {{"at", vector_of(i32, {0, 70, 70, 101})},
                                                      {"Q", random_floats(f16, {101, 2, 32})},
                                                      {"K", random_floats(f16, {101, 2, 32}, 2)},
                                                      {"V", random_floats(f16, {101, 2, 32}, 3)}});
  }
  expect_chosen(
      R"(kernel k(A: csr[N, S], page: i32[S], Q: f16[N, 64, D], K: f16[P, 32, D], V: f16[P, 32, D]) -> (O: f16[N, 64, D]) {
    let score[i, a, j, b] = sum(Q[i, a, c] * K[page[j], b, c] for c)
    let peak[i, a] = max(max(score[i, a, j, b] for b in 0..32) for j in A[i, :])
    let weight[i, a, j, b] = exp(score[i, a, j, b] - peak[i, a])
    let total[i, a] = sum(sum(weight[i, a, j, b] for b in 0..32) for j in A[i, :])
    O[i, a, d] = sum(sum(f16(weight[i, a, j, b]) * V[page[j], b, d] for b in 0..32) for j in A[i, :]) / total[i, a] })",
      {{"A", random_matrix({3, 1}, 4)},
       {"page", vector_of(i32, {2, 0, 1, 2})},
       {"Q", random_floats(f16, {2, 64, 64})},
       {"K", random_floats(f16, {3, 32, 64}, 2)},
       {"V", random_floats(f16, {3, 32, 64}, 3)}});
}

TEST_P(Tiles, SayWhyTheyDoNotApply) {
  const Inputs inputs = {{"A", random_floats(f16, {32, 32})}, {"B", random_floats(f16, {32, 32})}};
  const auto refuses = [&](const std::string& value, const Tiling& tiling, const std::string& words) {
    const Kernel scheduled = kernel(matrix_product("f16", "M, M", "M, N", value).with(tiling));
    expect_error(Error::Kind::kernel, {"experimental.tiles", words},
                 [&] { Call(scheduled, inputs).run(Mode::Direct); });
  };
  refuses("max(A[i, l] * B[l, j] for l)", kByWarps, "must be sums");
  refuses("sum(A[i, l] + B[l, j] for l)", kByWarps, "a product");
  refuses("sum(exp(A[i, l]) * B[l, j] for l)", kByWarps, "two operands of f16");
  refuses("sum(A[i, l] * B[l, j] for l if i + j < l)", kByWarps, "both loops");
  refuses("sum(A[i, m] * sum(A[m, l] * B[l, j] for l if A[i, 0] > 0) for m in 0..2)", kByWarps,
          "between two sums");
  refuses("A[i, l] * B[l, j]", {24, 32, "mma, 1, 1, 16, 2, 1, 0"}, "sixteens");
  refuses("A[i, l] * B[l, j]", {32, 32, "mma, 1, 1, 16, 2, 2, 0"}, "stages");
  refuses("A[i, l] * B[l, j]", {128, 128, "mma, 2, 2, 512, 4, 3, 0"}, "shared memory");
  refuses("A[i, l] * B[l, j]", {128, 128, "mma, 1, 1, 16, 2, 1, 0"}, "registers");
  refuses("A[i, l] * B[l, j]", {32, 32, "mma, 1, 1, 16, 2, 1, 0, packed"}, "dense copy");
}

INSTANTIATE_TEST_SUITE_P(, Tiles, testing::Values(Target::Kind::sim, Target::Kind::cuda), target_name);

}  // namespace
}  // namespace sparloom::test
