// What a plan keeps of a new pattern, who owns a result, and what the work grows with.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cstdlib>
#include <utility>

#include "runtime/cuda/compiler.h"
#include "sparloom/program.h"
#include "sparloom/tools.h"
#include "tests/frontend/sparse/entries.h"

namespace sparloom::test {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr const char* kSquare =
    "kernel k(A: csr<f64>[N, N]) -> (C: csr<f64>[N, N]) { C[i, k] = A[i, j] * A[j, k] }";
const Entries kCycle = entries_of({{0, 2, 0}, {0, 0, 3}, {5, 0, 0}});

class SparsePlans : public OnEveryTarget {};
SPARLOOM_ON_EVERY_TARGET(SparsePlans);

TEST_P(SparsePlans, RunsFillValuesIntoThePlansPattern) {
  const Kernel square = kernel(kSquare);
  SparseCall call(square, {{"A", kCycle}});
  Plan plan = square.plan(call.arguments({"C"}));
  const SparseMatrix pattern = plan.pattern_of("C");
  EXPECT_THAT(pattern.indices.to({}).elements<int32_t>(), testing::ElementsAre(2, 0, 1));
  EXPECT_EQ(plan.shape_of("C", {}), Extents{3});

  const Placed other(vector_of(f64, {1, -1, 10}), target().device());
  const Placed values({f64, {3}}, target().device());
  plan.run({{"A", other.view()}, {"C", values.view()}});
  plan.check();
  EXPECT_EQ(values.read(), Numbers({-1, -10, 10}));

  plan.run(call.arguments());
  const void* first = call.matrix("C").values.data();
  plan.run(call.arguments());
  plan.check();
  EXPECT_EQ(call.matrix("C").values.data(), first);
  EXPECT_EQ(call.matrix("C").indices.data(), pattern.indices.data());
  expect_entries(call.read().sparse.at("C"), {{{0, 2}, 6}, {{1, 0}, 15}, {{2, 1}, 10}});

  // A has as many entries as its square, in other places.
  expect_error(Error::Kind::data, {"'C'", "pattern"}, [&] {
    plan.run({{"A", other.view()}, {"C", call.matrix("A")}});
    plan.check();
  });
  expect_error(Error::Kind::argument, {"'A' is not a sparse output"}, [&] { plan.pattern_of("A"); });
}

TEST_P(SparsePlans, APatternThatDependsOnValuesNeedsThemConstant) {
  const Kernel large = kernel(
      "kernel k(A: csr<f64>[N, N], least: f64, x: f64[N, F]) -> (C: csr<f64>[N, N], y: f64[N, F]) {\n"
      "C[i, j] = A[i, j] if A[i, j] > least\n y[i, f] = C[i, j] * x[j, f] }");
  SparseCall call(large, {{"A", kCycle}, {"least", 2.5}, {"x", Dense{f64, {3, 1}, {1, 10, 100}}}});
  expect_error(Error::Kind::argument, {"pattern of 'C' cannot be planned", "values of 'A'", "constant"},
               [&] { call.run(Mode::Planned); });
  expect_error(Error::Kind::argument, {"value of 'least'"}, [&] { call.run(Mode::Planned, {"A"}); });
  Plan plan = large.plan(call.arguments(), {.constant = {"A", "least"}, .dynamic = {"F"}});
  const Placed x({f64, {3, 2}, {1, 2, 10, 20, 100, 200}}, target().device());
  const Placed y({f64, {3, 2}}, target().device());
  plan.run({{"x", x.view()}, {"y", y.view()}, {"C", &call.matrix("C")}});
  plan.check();
  EXPECT_EQ(y.read(), Numbers({0, 0, 300, 600, 5, 10}));
  expect_error(Error::Kind::argument, {"pattern of 'C' depends on them"},
               [&] { plan.set_values("A", call.matrix("A").values); });
}

TEST_P(SparsePlans, BlocksAndCoordinatesAreComparedWithThePlans) {
  const Kernel total = kernel(
      "kernel k(A: bsr<f64, 1, 1>[N, N], T: coo<f64>[N, N, N]) -> (y: f64[N]) { y[i] = A[i, j]\n y[k] += "
      "T[i, j, k] }");
  const Entries point = {{3, 3, 3}, {{{0, 1, 2}, 1}}};
  const SparseCall planned(total, {{"A", kCycle}, {"T", point}});
  for (const SparseInputs& other :
       {SparseInputs{{"A", entries_of({{1, 0, 0}, {0, 1, 0}, {0, 0, 1}})}, {"T", point}},
        SparseInputs{{"A", kCycle}, {"T", Entries{{3, 3, 3}, {{{0, 1, 1}, 1}}}}}}) {
    Plan plan = total.plan(planned.arguments());
    expect_error(Error::Kind::data, {"the plan was made for"}, [&] {
      const SparseCall call(total, other);
      plan.run(call.arguments());
      plan.check();
    });
  }
}

TEST_P(SparsePlans, AResultMayReplaceItsOwnInput) {
  const Kernel square = kernel(kSquare);
  SparseCall call(square, {{"A", kCycle}});
  SparseMatrix& power = call.matrix("C") = std::exchange(call.matrix("A"), {});
  for (int step = 0; step < 2; ++step) square.run({{"A", power}, {"C", &power}});
  square.check();
  expect_entries(call.read().sparse.at("C"), {{{0, 1}, 60}, {{1, 2}, 90}, {{2, 0}, 150}});
  expect_error(Error::Kind::argument, {"address of a matrix"},
               [&] { square.run({{"A", power}, {"C", power}}); });
}

struct CountingAllocator {
  Allocator functions() {
    return {[this](size_t bytes, Stream) {
              void* memory = bytes <= most ? std::aligned_alloc(64, (bytes + 63) / 64 * 64) : nullptr;
              if (memory != nullptr) held[memory] = bytes;
              ++allocations;
              return memory;
            },
            [this](void* memory, Stream) {
              held.erase(memory);
              std::free(memory);
            }};
  }

  size_t most = SIZE_MAX;
  std::map<const void*, size_t> held;
  int allocations = 0;
};

TEST(SparseMemory, TheHostsAllocatorGivesAResultAndARunNeedsNoMore) {
  CountingAllocator allocator;
  {
    const Kernel square = compile(parse(kSquare), Target::sim(), {.allocator = allocator.functions()});
    SparseCall call(square, {{"A", kCycle}});
    call.run(Mode::Direct);
    for (const Array& array : {call.matrix("C").offsets, call.matrix("C").indices, call.matrix("C").values})
      EXPECT_TRUE(allocator.held.contains(array.data()));
    Plan plan = square.plan(call.arguments());
    plan.run(call.arguments());
    const int before = allocator.allocations;
    plan.run(call.arguments());
    EXPECT_EQ(allocator.allocations, before);
  }
  EXPECT_TRUE(allocator.held.empty());
}

TEST(SparseMemory, AResultThatIsTooLargeIsAnErrorAndChangesNothing) {
  CountingAllocator allocator = {.most = 1 << 12};
  const Kernel full = compile(parse("kernel k() -> (C: csr<f64>[N, N]) { C[i, j] = 1 if j <= i }"),
                              Target::sim(), {.allocator = allocator.functions()});
  SparseMatrix result;
  full.run({{"N", 3}, {"C", &result}});
  expect_error(Error::Kind::out_of_memory, {"out of memory"},
               [&] { full.run({{"N", 100}, {"C", &result}}); });
  expect_error(Error::Kind::out_of_memory, {"out of memory"},
               [&] { full.run({{"N", int64_t{1} << 60}, {"C", &result}}); });
  EXPECT_EQ(result.indices.size(), 6);
}

TEST(SparseCuda, EveryStageCompilesWithNvrtc) {
  if (const std::string obstacle = runtime::cuda::compiler_obstacle(); !obstacle.empty())
    GTEST_SKIP() << obstacle;
  for (const char* text :
       {kSquare, "kernel k(A: coo<f16>[N, N]) -> (C: csc<f32>[N, N]) { C[i, j] = A[j, i] + A[i, j] }",
        "kernel k(r: i32[E], c: i64[E], v: f64[E]) -> (C: coo<f64>[N, N]) { C[r[e], c[e]] += v[e] }",
        "kernel k(A: csr<f32>[N, N]) -> (n: f32[]) { n[] = A[i, j] * A[j, k] * A[i, k] }",
        "kernel k(A: bsr<f64, 3, 3>[N, N], x: f64[N]) -> (y: f64[N]) { y[i] = A[i, j] * x[j] }",
        "kernel k(T: coo<f32>[I, J, K], x: f32[K]) -> (C: csr<f32>[I, J]) { C[i, j] = T[i, j, k] * x[k] }"}) {
    const Kernel kernel = compile(parse(text), Target::cuda());
    EXPECT_THAT(tools::Variant::direct(kernel).source("ptx"), HasSubstr(".entry")) << text;
  }
}

TEST(SparseWork, AChainIsTakenInTheCheapestOrder) {
  const Kernel chain = compile(
      parse("kernel k(A: csr<f64>[I, J], B: csr<f64>[J, K], D: csr<f64>[K, L]) -> (C: csr<f64>[I, L]) {\n"
            "C[i, l] = A[i, j] * B[j, k] * D[k, l] }"),
      Target::sim());
  const Entries row = entries_of({Numbers(64, 1)});
  const Entries column = entries_of(std::vector<Numbers>(64, {1}));
  // An inner product is one entry, and an outer one 4,096.
  EXPECT_THAT(chain.explain(SparseCall(chain, {{"A", row}, {"B", column}, {"D", row}}).arguments()),
              HasSubstr("sum_over_j"));
  EXPECT_THAT(chain.explain(SparseCall(chain, {{"A", column}, {"B", row}, {"D", column}}).arguments()),
              HasSubstr("sum_over_k"));
}

TEST(SparseWork, AHubCostsNoMoreThanItsEntries) {
  // The square has 400 million products.
  constexpr int64_t kLeaves = 20000;
  Entries star = {{kLeaves, kLeaves}};
  for (int64_t at = 0; at < kLeaves; ++at) star.list.push_back({{0, at}, 1});
  for (int64_t at = 1; at < kLeaves; ++at) star.list.push_back({{at, 0}, 1});
  const Kernel masked =
      compile(parse("kernel k(A: csr<f64>[N, N]) -> (n: f64[], C: csr<f64>[N, N]) {\n"
                    "n[] = A[i, j] * A[j, k] * A[i, k]\n C[i, k] = A[i, k] * sum(A[i, j] * A[j, k] for j) }"),
              Target::sim());
  const SparseOutputs got = SparseCall(masked, {{"A", star}}).run(Mode::Direct);
  EXPECT_EQ(got.dense.at("n"), Numbers{3 * kLeaves - 2});
  EXPECT_EQ(got.sparse.at("C").size(), star.list.size());
}

TEST(SparseWork, AbsentEntriesAreOneZeroInAMaximum) {
  constexpr int64_t kWide = int64_t{1} << 40;
  std::vector<std::string> warnings;
  const auto kernel_of = [&](const std::string& reduction) {
    return compile(
        parse(fmt::format("kernel k(A: csr<f64>[M, N]) -> (y: f64[M]) {{ y[i] = {}(A[i, j] for j) }}",
                          reduction)),
        Target::sim(), {.on_warning = [&](const std::string& report) { warnings.push_back(report); }});
  };
  const auto rows_of = [&](const std::string& reduction, int64_t width) {
    const Entries matrix = {{3, width}, {{{0, 0}, -2}, {{0, 1}, -3}, {{2, 1}, 4}}, i64};
    return SparseCall(kernel_of(reduction), {{"A", matrix}}).run(Mode::Direct).dense.at("y");
  };
  EXPECT_EQ(rows_of("max", kWide), (Numbers{0, 0, 4}));
  EXPECT_EQ(rows_of("min", kWide), (Numbers{-3, 0, 0}));
  EXPECT_EQ(rows_of("max", 2), (Numbers{-2, 0, 4}));
  EXPECT_EQ(rows_of("prod", 2), (Numbers{6, 0, 0}));
  EXPECT_THAT(warnings, testing::IsEmpty());
  EXPECT_EQ(rows_of("argmax", 3), (Numbers{2, 0, 1}));
  EXPECT_THAT(warnings, testing::ElementsAre(HasSubstr("a step for every 'j'")));
}

TEST(SparseWork, AProductInPlainLoopsAddsUpWholeLinesToo) {
  if (const std::string obstacle = obstacle_to(Target::cpu()); !obstacle.empty()) GTEST_SKIP() << obstacle;
  const Entries repeated = {{2, 2}, {{{0, 1}, 1}, {{0, 0}, 2}, {{0, 1}, 3}, {{1, 0}, 5}}};
  const std::vector<std::pair<std::string, std::vector<Entry>>> table = {
      {"A[i, j] * A[j, k]", {{{0, 0}, 24}, {{0, 1}, 8}, {{1, 0}, 10}, {{1, 1}, 20}}},
      {"max(A[j, l] for l in A[j, :])", {{{0, 0}, 13}, {{0, 1}, 6}, {{1, 0}, 3}, {{1, 1}, 6}}}};
  for (const auto& [term, expected] : table) {
    const Kernel loops = compile(parse("kernel k(A: csr<f64>[N, N]) -> (C: csr<f64>[N, N]) {\n"
                                       "for i in 0..N { for j in A[i, :] { for k in A[j, :] { C[i, k] += " +
                                       term + " } } } }"),
                                 Target::cpu());
    const SparseCall call(loops, {{"A", repeated}});
    EXPECT_THAT(loops.explain(call.arguments()), HasSubstr("C_line"));
    for (const Mode mode : kModes) expect_entries(call.run(mode).sparse.at("C"), expected);
  }
}

TEST(SparseWork, OnlyAnUnsortedOperandIsCopied) {
  const Kernel both = compile(
      parse("kernel k(A: csr<f64>[N, N]) -> (y: f64[N]) { y[i] = A[i, j] * A[j, i] }"), Target::sim());
  EXPECT_THAT(both.explain(SparseCall(both, {{"A", kCycle}}).arguments()), Not(HasSubstr("A_sorted")));
  const Entries unsorted = {{2, 2}, {{{0, 1}, 1}, {{0, 0}, 1}}};
  EXPECT_THAT(both.explain(SparseCall(both, {{"A", unsorted}}).arguments()), HasSubstr("A_sorted"));
}

}  // namespace
}  // namespace sparloom::test
