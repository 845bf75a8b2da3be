// The GPU's strategies. They choose for a GPU of one multiprocessor, so that small inputs fill it.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "sparloom/program.h"
#include "tests/passes/strategy/candidates.h"

namespace sparloom::test {
namespace {

using testing::HasSubstr;
using testing::Not;

Matrix even_lines(int count, int length, int64_t columns) {
  std::vector<int> lengths(count);
  for (int line = 0; line < count; ++line) lengths[line] = length + line % 3 - 1;
  return random_matrix(lengths, columns);
}

Matrix one_long_line(int count, int longest, int64_t columns) {
  std::vector<int> lengths(count);
  for (int line = 0; line < count; ++line) lengths[line] = line == 2 ? longest : line % 5;
  return random_matrix(lengths, columns);
}

Dense transposed(Dense tensor) {
  tensor.strides = {1, tensor.shape[0]};
  return tensor;
}

class GpuStrategies : public OnEveryTarget {
 protected:
  // The automatic schedule and then the tuner's others.
  static std::vector<std::string> schedules_for(const std::string& text, const Inputs& inputs,
                                                const std::string& varying = {}) {
    return candidate_schedules(kernel(text), inputs,
                               {.backend = ir::Backend::Cuda, .gpu = {.multiprocessors = 1}}, varying);
  }

  static Numbers result_of(std::string text, const std::string& schedule, const Inputs& inputs,
                           const std::string& output) {
    text.insert(text.rfind('}'), "schedule cuda {\n" + schedule + "\n}\n");
    const Call call(kernel(text), inputs);
    call.run(Mode::Constant);
    return call.read(output);
  }

  // The automatic schedule has `rewrites`. It and a sample of the others agree with one thread's result.
  static void expect_strategy(const std::string& text, const Inputs& inputs, const std::string& output,
                              const std::vector<std::string>& rewrites, const std::string& varying = {}) {
    const std::vector<std::string> schedules = schedules_for(text, inputs, varying);
    for (const std::string& rewrite : rewrites) EXPECT_THAT(schedules[0], HasSubstr(rewrite));
    const Numbers expected = result_of(text, "nest(" + output + ")", inputs, output);
    for (size_t at = 0; at < schedules.size(); at = 4 * at + 1) {
      SCOPED_TRACE(schedules[at]);
      expect_close(result_of(text, schedules[at], inputs, output), expected);
    }
  }
};
INSTANTIATE_TEST_SUITE_P(, GpuStrategies, testing::Values(Target::Kind::sim, Target::Kind::cuda),
                         target_name);

TEST_P(GpuStrategies, ALongLineIsCutIntoPiecesSortedByLength) {
  expect_strategy(example("spmm"), {{"A", one_long_line(30, 700, 900)}, {"B", random_floats(f32, {900, 32})}},
                  "C", {"pieces(j, ", ", 1073741824)", "vector(k_item)"});
}

TEST_P(GpuStrategies, LanesShareALineWithNoAxisBesideIt) {
  expect_strategy(example("spmv"),
                  {{"A", one_long_line(30, 3000, 50).of(f64)}, {"x", random_floats(f64, {50})}}, "y",
                  {"experimental.gangs(j, "});
}

TEST_P(GpuStrategies, APanelAbsorbsATransposedOperandUnlessThePlanCanPackItOnce) {
  const Inputs inputs = {{"A", even_lines(130, 17, 300)}, {"B", transposed(random_floats(f32, {300, 36}))}};
  expect_strategy(example("spmm"), inputs, "C", {"stage(B, shared", "experimental.align(j"}, "B");
  expect_strategy(example("spmm"), inputs, "C", {"experimental.pack(B, 1)"});
}

TEST_P(GpuStrategies, ASmallerSharedMemoryGetsThePanelThatFits) {
  const Dense b = random_floats(f32, {768, 64});
  for (const auto& [operand, columns] : {std::pair(b, 32), std::pair(transposed(b), 16)}) {
    const Inputs inputs = {{"A", even_lines(24, 17, 768)}, {"B", operand}};
    const std::vector<std::string> schedules = candidate_schedules(
        kernel(example("spmm")), inputs,
        {.backend = ir::Backend::Cuda, .gpu = {.multiprocessors = 1, .shared_bytes = 99 << 10}});
    const auto staged = std::ranges::find_if(
        schedules, [](const std::string& text) { return text.find("stage(B, shared") != std::string::npos; });
    ASSERT_NE(staged, schedules.end());
    EXPECT_THAT(*staged, HasSubstr("split(k_group, " + std::to_string(columns / 4)));
    expect_close(result_of(example("spmm"), *staged, inputs, "C"),
                 result_of(example("spmm"), "nest(C)", inputs, "C"));
  }
}

TEST_P(GpuStrategies, AStripServesAGather) {
  expect_strategy(example("gather"),
                  {{"src", random_floats(f32, {50, 22})}, {"index", random_indices(i64, {75, 22}, 50)}},
                  "out", {"stage(src, shared", "experimental.stream(index)"});
}

TEST_P(GpuStrategies, ABarelySparseMatrixIsTiledAndItsAbsentEntriesStillAddNothing) {
  Dense b = random_floats(f32, {19, 62});
  b.values[5] = INFINITY;
  const Inputs inputs = {{"A", even_lines(67, 8, 19)}, {"B", b}};
  expect_strategy(example("spmm"), inputs, "C", {"experimental.densify(j)", "stage(B, shared"});
  const Numbers c = result_of(example("spmm"), schedules_for(example("spmm"), inputs)[0], inputs, "C");
  const auto spoilt = std::ranges::count_if(c, [](double value) { return !std::isfinite(value); });
  EXPECT_GT(spoilt, 0);
  EXPECT_LT(spoilt, 67);
}

TEST_P(GpuStrategies, RaggedProductsAreListedInTiles) {
  expect_strategy(example("grouped_gemm"),
                  {{"m", vector_of(i64, {33, 0, 5})},
                   {"k", vector_of(i64, {17, 4, 70})},
                   {"n", vector_of(i64, {9, 3, 35})},
                   {"A", random_floats(f32, {33 * 17 + 5 * 70})},
                   {"B", random_floats(f32, {17 * 9 + 4 * 3 + 70 * 35})}},
                  "C", {"fuse(g, i_tile, j_tile", "stage(A, shared"});
}

TEST_P(GpuStrategies, TilesServeAnyReductionWithReusedOperands) {
  const std::string shortest_paths = R"(kernel relax(P: f32[M, K], Q: f32[K, N]) -> (R: f32[M, N]) {
    R[a, c] = min(P[a, b] + Q[b, c] for b)
  })";
  expect_strategy(shortest_paths, {{"P", random_floats(f32, {35, 37})}, {"Q", random_floats(f32, {37, 30})}},
                  "R", {"stage(P, shared", "stage(Q, shared"});
}

TEST_P(GpuStrategies, TheEntriesOfAWideMatrixMayGoByColumn) {
  const Inputs inputs = {{"A", even_lines(21, 30, 60)},
                         {"X", random_floats(f32, {21, 32})},
                         {"Y", random_floats(f32, {60, 32}, 2)}};
  expect_strategy(example("sddmm"), inputs, "S", {"fuse(i, j, ", "lanes(f_group, 8"});
  EXPECT_THAT(schedules_for(example("sddmm"), inputs)[1], HasSubstr("experimental.fuse_across(i, j"));
}

TEST_P(GpuStrategies, EntriesAreOneAxisWithNoPlanTooAndEveryOffsetIsStillChecked) {
  const Kernel transposed_product = kernel(example("spmv_transposed"));
  Inputs inputs = {{"A", Matrix{4, 3, {1, 3, 3, 3, 4}, {9, 0, 2, 1, -5}, {NAN, 1, 2, 3, NAN}, f64}},
                   {"x", vector_of(f64, {1, 10, 100, 1000})}};
  EXPECT_THAT(transposed_product.explain(Call(transposed_product, inputs).arguments()),
              HasSubstr("fuse(i, j"));
  expect_outputs(transposed_product, inputs, {{"y", {1, 3000, 2}}});
  std::get<Matrix>(inputs.at("A")).offsets = {0, 0, -1, 0, 0};
  expect_refusal(transposed_product, inputs, Error::Kind::data, {"offsets", "-1"});
}

TEST_P(GpuStrategies, ALongReductionWithFewResultsIsCutRatherThanTiled) {
  const std::string sums = "kernel sums(A: f32[M, N]) -> (y: f32[N]) {\n y[j] = sum(A[i, j] for i)\n }";
  expect_strategy(sums, {{"A", random_floats(f32, {4100, 32})}}, "y", {"pieces(i, "});
}

TEST_P(GpuStrategies, ATransposeTakesWholeSectorsOnBothSides) {
  const std::string flip = "kernel flip(A: f32[M, N]) -> (T: f32[N, M]) {\n T[j, i] = A[i, j]\n }";
  expect_strategy(flip, {{"A", random_floats(f32, {37, 70})}}, "T",
                  {"bind(i_lane, thread.x)", "unroll(j_repeat)"});
}

TEST_P(GpuStrategies, TakeOverWhereAnEmptyMatrixLeavesAScheduleNoLoop) {
  const Kernel scheduled = kernel(example("ge_spmm_scheduled"));
  const Dense b = random_floats(f32, {5, 4});
  expect_outputs(scheduled, {{"A", random_matrix({}, 5)}, {"B", b}}, {{"C", {}}});
  expect_outputs(scheduled, {{"A", random_matrix({0, 0}, 5)}, {"B", b}}, {{"C", Numbers(8, 0)}});
}

TEST_P(GpuStrategies, AMaximumIsNeverTakenOverADenseCopy) {
  const Inputs inputs = {{"A", even_lines(67, 8, 19)}, {"B", random_floats(f32, {19, 62})}};
  const std::string text = R"(kernel best(A: csr<f32>[M, K], B: f32[K, N]) -> (C: f32[M, N]) {
    C[i, k] = max(A[i, j] * B[j, k] for j in A[i, :])
  })";
  EXPECT_THAT(schedules_for(text, inputs), testing::Each(Not(HasSubstr("densify"))));
}

}  // namespace
}  // namespace sparloom::test
