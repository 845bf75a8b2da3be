// Plans whose sizes differ from run to run.
#include <gmock/gmock.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <filesystem>

#include "frontend/driver/plan/plan.h"
#include "sparloom/program.h"
#include "tests/support/calls.h"

namespace sparloom::test {
namespace {

using testing::HasSubstr;
using Names = std::vector<std::string>;
using InputsAt = std::function<Inputs(int64_t size)>;

constexpr Error::Kind kArgument = Error::Kind::argument;
constexpr const char* kLayer =
    "kernel layer(X: f32[T, F], W: f32[F, H]) -> (Y: f32[T, H]) { Y[t, h] = X[t, f] * W[f, h] }";
// It reads a copy of its tensor, which is a workspace.
constexpr const char* kMirror =
    "kernel mirror(inout v: f32[S, T]) { v[s, t] = v[S - 1 - s, T - 1 - t] + v[s, t] }";

Matrix uneven() { return random_matrix({3, 0, 2000, 17, 1, 40, 0, 5}, 30); }

Inputs layer_inputs(int64_t rows) {
  return {{"X", random_floats(f32, {rows, 24})}, {"W", random_floats(f32, {24, 40}, 2)}};
}

Inputs product_inputs(int64_t columns) { return {{"A", uneven()}, {"B", random_floats(f32, {30, columns})}}; }

Plan plan_for(const Kernel& kernel, const Inputs& inputs, const PlanOptions& options) {
  const Call call(kernel, inputs);
  const std::vector<Argument> arguments = call.arguments();
  return kernel.plan(arguments, options);
}

void run(Plan& plan, const std::vector<Argument>& arguments) {
  plan.run(arguments);
  plan.check();
}

// A direct call gives the answer, since it shares no variant, table or workspace with the plan.
void expect_same_as_direct(const Kernel& kernel, Plan& plan, const Inputs& inputs,
                           const Names& constants = {}) {
  const Call direct(kernel, inputs);
  direct.run(Mode::Direct);
  Outputs expected;
  for (const Parameter& parameter : kernel.parameters()) {
    if (parameter.role != Parameter::Role::input) expected[parameter.name] = direct.read(parameter.name);
  }
  const Call planned(kernel, inputs);
  run(plan, planned.arguments(constants));
  planned.expect(expected, 1e-5);
}

size_t variants_of(const Plan& plan) { return driver::core_of(plan).variant_count(); }

class DynamicPlans : public OnEveryTarget {
 protected:
  // Plans at the first size, and runs at each with no more compiling.
  static void expect_to_serve(const std::string& text, const PlanOptions& options, const InputsAt& inputs_at,
                              const std::vector<int64_t>& sizes, const CompileOptions& compile_options = {}) {
    const Kernel compiled = kernel(text, compile_options);
    Plan plan = plan_for(compiled, inputs_at(sizes[0]), options);
    const size_t variants = variants_of(plan);
    for (const int64_t size : sizes) {
      SCOPED_TRACE(testing::Message() << "planned at " << sizes[0] << ", run at " << size);
      expect_same_as_direct(compiled, plan, inputs_at(size), options.constant);
    }
    EXPECT_EQ(variants_of(plan), variants);
  }
};
SPARLOOM_ON_EVERY_TARGET(DynamicPlans);

TEST_P(DynamicPlans, ServeEveryBatchWhicheverTheyWerePlannedAt) {
  for (const int64_t planned : {64, 1, 0})
    expect_to_serve(kLayer, {.constant = {"W"}, .dynamic = {"T"}}, layer_inputs,
                    {planned, 63, 0, 1, 300, 64});
}

TEST_P(DynamicPlans, ServeAContiguousAxisOfAnyLength) {
  for (const char* name : {"spmm", "ge_spmm_scheduled"}) {
    for (const int64_t planned : {64, 7}) {
      expect_to_serve(example(name), {.constant = {"A"}, .dynamic = {"N"}}, product_inputs,
                      {planned, 63, 132, 0, 1, 64});
    }
  }
}

TEST_P(DynamicPlans, GiveEveryVariantAMatrixsNewValues) {
  const Kernel product = kernel(
      "kernel product(A: csr<f32>[M, K], B: f32[M, N]) -> (C: f32[K, N]) { C[j, k] = A[i, j] * B[i, k] }");
  Matrix a = uneven();
  const auto inputs_at = [&](int64_t n) { return Inputs{{"A", a}, {"B", random_floats(f32, {8, n})}}; };
  Plan plan = plan_for(product, inputs_at(16), {.constant = {"A"}, .dynamic = {"N"}});
  a.values = random_floats(f32, {std::ssize(a.values)}, 9).values;
  const Placed values(vector_of(f32, a.values), target().device());
  plan.set_values("A", values.view());
  for (const int64_t n : {15, 32}) expect_same_as_direct(product, plan, inputs_at(n), {"A"});
}

TEST_P(DynamicPlans, GroupAScatterAfreshIfItsTargetsDependOnTheSize) {
  const InputsAt into_more_rows = [](int64_t rows) {
    return Inputs{{"src", random_floats(f32, {500, 8})},
                  {"index", random_indices(i64, {500}, 5)},
                  {"out", random_floats(f32, {rows, 8}, 3)}};
  };
  const InputsAt from_more_rows = [](int64_t rows) {
    return Inputs{{"src", random_floats(f32, {rows, 8})},
                  {"index", random_indices(i64, {rows}, 5)},
                  {"out", random_floats(f32, {5, 8}, 3)}};
  };
  for (const bool deterministic : {false, true}) {
    expect_to_serve(example("scatter_add"), {.constant = {"index"}, .dynamic = {"V"}}, into_more_rows,
                    {6, 5, 700}, {.deterministic = deterministic});
    expect_to_serve(example("scatter_add"), {.dynamic = {"E"}}, from_more_rows, {300, 0, 1, 1001},
                    {.deterministic = deterministic});
  }
  expect_to_serve("kernel fold(x: f32[T]) -> (h: f32[7]) { h[t % 7] += x[t] }", {.dynamic = {"T"}},
                  [](int64_t length) { return Inputs{{"x", random_floats(f32, {length})}}; },
                  {200, 3, 0, 999});
}

TEST_P(DynamicPlans, WalkRaggedBlocksForEachItemOfABatch) {
  const auto inputs_at = [](int64_t batch) {
    return Inputs{{"n", vector_of(i64, {3, 0, 70, 9})},
                  {"R", random_floats(f32, {82})},
                  {"x", random_floats(f32, {batch}, 2)}};
  };
  expect_to_serve(
      "kernel blocks(n: i64[G], R: f32[g: G, n[g]], x: f32[T]) -> (y: f32[T, G], S: f32[g: G, n[g]]) {\n"
      "  y[t, g] = R[g, i] * x[t]\n  S[g, i] = R[g, i] * x[t]\n}",
      {.constant = {"R"}, .dynamic = {"T"}}, inputs_at, {8, 0, 1, 77});
}

TEST_P(DynamicPlans, ServeAnyNumberOfSegments) {
  const auto inputs_at = [](int64_t segments) {
    Numbers offsets = {0};
    for (int64_t at = 1; at <= segments; ++at)
      offsets.push_back(
          std::floor(9000 * std::pow(static_cast<double>(at) / static_cast<double>(segments), 2)));
    return Inputs{{"at", vector_of(i32, offsets)}, {"x", random_floats(f32, {9000})}};
  };
  expect_to_serve(
      "kernel sums(at: i32[G + 1], x: f32[E]) -> (y: f32[G]) { y[g] = sum(x[p] for p in at[g]..at[g + 1]) }",
      {.dynamic = {"G"}}, inputs_at, {3, 0, 1, 200});
  expect_to_serve(
      "kernel scale(at: i32[G + 1], inout x: f32[E]) {\n"
      "  for g in 0..G { for p in at[g]..at[g + 1] { x[p] = x[p] * f32(g) } }\n}",
      {.dynamic = {"G"}}, inputs_at, {3, 0, 1, 200});
}

TEST_P(DynamicPlans, FollowStridesThatFollowFromTheSize) {
  const auto laid_out = [](const std::function<Extents(int64_t)>& strides_at) {
    return [=](int64_t rows) {
      Inputs inputs = layer_inputs(rows);
      std::get<Dense>(inputs["X"]).strides = strides_at(rows);
      return inputs;
    };
  };
  const PlanOptions options = {.constant = {"W"}, .dynamic = {"T"}};
  expect_to_serve(kLayer, options, laid_out([](int64_t rows) { return Extents{1, rows}; }),
                  {64, 63, 1, 0, 68});
  expect_to_serve(kLayer, options, laid_out([](int64_t) { return Extents{-28, 1}; }), {63, 1, 64});

  // The first columns of a larger array, which is row-major when it is planned whole.
  const InputsAt slice = [](int64_t columns) {
    Inputs inputs = product_inputs(columns);
    std::get<Dense>(inputs["B"]).strides = {64, 1};
    return inputs;
  };
  expect_to_serve(example("spmm"), {.dynamic = {"N"}}, slice, {64, 32, 5});
}

TEST_P(DynamicPlans, CompileOnceForAnotherLayoutOrAlignment) {
  const Kernel product = kernel(example("spmm"));
  Plan plan = plan_for(product, product_inputs(64), {.constant = {"A"}, .dynamic = {"N"}});
  const size_t at_first = variants_of(plan);
  for (const int64_t columns : {8, 5, 100}) {
    Inputs transposed = product_inputs(columns);
    std::get<Dense>(transposed["B"]).strides = {1, 30};
    Inputs shifted = product_inputs(columns);
    std::get<Dense>(shifted["B"]).shift = 1;
    for (const Inputs& inputs : {transposed, shifted, product_inputs(columns)})
      expect_same_as_direct(product, plan, inputs, {"A"});
  }
  EXPECT_EQ(variants_of(plan), at_first + 2);
}

TEST_P(DynamicPlans, ShareRaggedTablesWithAMisalignedVariantAsFixedOnesDo) {
  const Kernel sums = kernel(
      "kernel sums(n: i64[G], R: f32[g: G, n[g]], x: f32[T]) -> (y: f32[G, T]) { y[g, t] = R[g, i] * x[t] }");
  Inputs inputs = {
      {"n", vector_of(i64, {3, 0, 3000})}, {"R", random_floats(f32, {3003})}, {"x", random_floats(f32, {8})}};
  Plan fixed = plan_for(sums, inputs, {});
  Plan dynamic = plan_for(sums, inputs, {.dynamic = {"T"}});
  std::get<Dense>(inputs["R"]).shift = 1;
  for (Plan* plan : {&fixed, &dynamic}) expect_same_as_direct(sums, *plan, inputs);
}

TEST_P(DynamicPlans, SolveForSizesInExtentsOrTakeThemByName) {
  const Kernel pairs = kernel(
      "kernel pairs(x: f32[2 * T + 1]) -> (y: f32[T], z: f32[S * S]) {\n"
      "  y[t] = x[2 * t] + x[2 * t + 2]\n  z[i] = f32(i)\n}");
  const auto inputs_at = [](int64_t length, int64_t side) {
    return Inputs{{"x", random_floats(f32, {length})}, {"S", side}};
  };
  Plan plan = plan_for(pairs, inputs_at(9, 2), {.dynamic = {"T", "S", "T"}});
  expect_same_as_direct(pairs, plan, inputs_at(21, 3));
  const Call call(pairs, inputs_at(7, 5));
  EXPECT_EQ(plan.shape_of("y", {{"x", call.view("x")}}), Extents{3});
  EXPECT_EQ(plan.shape_of("z", {{"S", 5}}), Extents{25});
  expect_error(kArgument, {"no argument fixes the size T"}, [&] { plan.shape_of("y", {}); });
  expect_error(kArgument, {"no argument fixes the size S"}, [&] { run(plan, call.arguments({"S"})); });
  expect_error(kArgument, {"'x'", "no size T makes"},
               [&] { plan.shape_of("y", {{"x", DenseView{call.view("x").data, f32, {6}}}}); });
  expect_error(kArgument, {"size S is given twice"}, [&] { plan.shape_of("z", {{"S", 5}, {"S", 5}}); });
  expect_error(kArgument, {"size S must be from 0"}, [&] { plan.shape_of("z", {{"S", -1}}); });
  expect_same_as_direct(pairs, plan, inputs_at(1, 0));
}

TEST_P(DynamicPlans, RefuseARunWhoseShapesDisagree) {
  const Kernel layer = kernel(kLayer);
  Plan plan = plan_for(layer, layer_inputs(8), {.dynamic = {"T"}});
  const Call five(layer, layer_inputs(5));
  const Call six(layer, layer_inputs(6));
  const Call wider(layer, {{"X", random_floats(f32, {5, 25})}, {"W", random_floats(f32, {25, 40})}});
  const DenseView& x = five.view("X");
  const DenseView& w = five.view("W");
  const DenseView& y = five.view("Y");
  const DenseView inside_y = {y.data, f32, {5, 24}, {}, y.device};
  const std::vector<std::pair<std::vector<Argument>, Names>> table = {
      {{{"X", x}, {"W", w}, {"Y", six.view("Y")}}, {"'Y'", "extent 6", "T is 5, from axis 0 of 'X'"}},
      {{{"X", x}, {"W", w}, {"Y", y}, {"T", 6}}, {"'X'", "T is 6, as given"}},
      {{{"X", wider.view("X")}, {"W", w}, {"Y", y}}, {"'X'", "extent 25", "made for 24", "not dynamic"}},
      {{{"X", x}, {"W", wider.view("W")}, {"Y", y}}, {"'W'", "made for [24, 40]"}},
      {{{"X", x}, {"W", w}, {"Y", y}, {"F", 25}}, {"made for F = 24"}},
      {{{"X", inside_y}, {"W", w}, {"Y", y}}, {"'Y'", "overlaps 'X'"}},
      {{{"X", x}, {"W", w}}, {"'Y'", "no argument"}}};
  for (const auto& row : table) expect_error(kArgument, row.second, [&] { run(plan, row.first); });
  expect_same_as_direct(layer, plan, layer_inputs(5));
}

TEST_P(DynamicPlans, RefuseASizeThatTheyMustFix) {
  const auto refusal = [](const std::string& text, const Inputs& inputs, const PlanOptions& options,
                          const Names& words) {
    expect_error(kArgument, words, [&] { plan_for(kernel(text), inputs, options); });
  };
  refusal(kLayer, layer_inputs(4), {.dynamic = {"TT"}}, {"no size named 'TT'"});
  refusal(kLayer, layer_inputs(4), {.dynamic = {"X"}}, {"'X' is a parameter"});
  refusal(kLayer, layer_inputs(4), {.constant = {"W"}, .dynamic = {"H"}},
          {"'W' is constant", "H cannot be dynamic"});
  refusal(example("spmm"), product_inputs(4), {.dynamic = {"M"}},
          {"'A' has a pattern", "M cannot be dynamic"});
  const std::string ragged =
      "kernel k(n: i64[G], R: f32[g: G, n[g], F]) -> (y: f32[G, F]) { y[g, f] = R[g, i, f] }";
  const Inputs blocks = {{"n", vector_of(i64, {1, 2})}, {"R", random_floats(f32, {6})}, {"F", int64_t{2}}};
  refusal(ragged, blocks, {.dynamic = {"G"}}, {"'n' holds ragged extents", "G cannot be dynamic"});
  refusal(ragged, blocks, {.dynamic = {"F"}}, {"'R' has ragged extents", "F cannot be dynamic"});
}

// A GPU goes on after a bad index, with index 0, although these tensors then have no such row.
TEST_P(DynamicPlans, ReportAnIndexIntoAnEmptyTensorAndGoOn) {
  const auto inputs_at = [](int64_t rows) {
    return Inputs{{"src", random_floats(f32, {40, 2048})},
                  {"index", random_indices(i64, {40}, 3)},
                  {"out", random_floats(f32, {rows, 2048}, 3)}};
  };
  for (const bool deterministic : {false, true}) {
    const Kernel scatter = kernel(example("scatter_add"), {.deterministic = deterministic});
    Plan plan = plan_for(scatter, inputs_at(3), {.dynamic = {"V"}});
    const Call empty(scatter, inputs_at(0));
    expect_error(Error::Kind::data, {"out of range", "'out'"}, [&] { run(plan, empty.arguments()); });
    empty.expect({});
    expect_same_as_direct(scatter, plan, inputs_at(4));
  }
}

TEST_P(DynamicPlans, AreTunedApartFromFixedOnes) {
  const std::string path = testing::TempDir() + "sparloom-dynamic-" + std::to_string(getpid()) + ".json";
  const Kernel product = kernel(example("spmm"));
  const auto trials = [&](const Names& dynamic, const std::vector<int64_t>& sizes) {
    int tried = 0;
    Plan plan = plan_for(product, product_inputs(16),
                         {.constant = {"A"},
                          .tune = true,
                          .tune_seconds = 1,
                          .tuning_file = path,
                          .progress = [&](int done, int) { tried = done; },
                          .dynamic = dynamic});
    for (const int64_t size : sizes) expect_same_as_direct(product, plan, product_inputs(size), {"A"});
    return tried;
  };
  EXPECT_GE(trials({}, {16}), 1);
  EXPECT_GE(trials({"N"}, {16, 15, 40}), 1);
  EXPECT_EQ(trials({"N"}, {3}), 0);
  std::filesystem::remove(path);
}

TEST(DynamicPlansMemory, IsTakenOnlyWhenASizePassesItsLargest) {
  int taken = 0;
  size_t room = SIZE_MAX;
  std::map<void*, size_t> held;
  const Allocator allocator = {
      [&](size_t bytes, Stream) -> void* {
        if (bytes > room) return nullptr;
        ++taken;
        return held.emplace(::operator new(bytes, std::align_val_t{64}), bytes).first->first;
      },
      [&](void* memory, Stream) {
        held.erase(memory);
        ::operator delete(memory, std::align_val_t{64});
      }};
  {
    const Kernel mirror = compile(parse(kMirror), Target::sim(), {.allocator = allocator});
    Plan plan = mirror.plan({{"S", 4}, {"T", 4}}, {.dynamic = {"S", "T"}});
    const auto allocations_at = [&](int64_t rows, int64_t columns) {
      const int before = taken;
      std::vector<float> v(rows * columns, 1);
      plan.run({{"v", view(v, {rows, columns})}});
      EXPECT_THAT(v, testing::Each(2));
      return taken - before;
    };
    EXPECT_EQ(allocations_at(3, 4), 0);
    EXPECT_EQ(allocations_at(50, 1), 1);
    EXPECT_EQ(allocations_at(1, 60), 1);
    EXPECT_EQ(allocations_at(50, 60) + allocations_at(0, 7) + allocations_at(49, 59), 0);
    EXPECT_EQ(plan.memory_bytes(), sizeof(float) * 50 * 60);

    // There is room for this run, though not for both sizes at their largest.
    room = 20000;
    EXPECT_EQ(allocations_at(1, 4000), 1);
    expect_error(Error::Kind::out_of_memory, {"out of memory"}, [&] { allocations_at(100, 100); });
    EXPECT_EQ(allocations_at(50, 60), 0);
  }
  EXPECT_THAT(held, testing::IsEmpty());
}

TEST(DynamicPlansIndices, BecomeWideWhenOffsetsOrSizesNeedIt) {
  constexpr int64_t kFar = (int64_t{1} << 32) + 5;
  // Only the pages that are touched take memory.
  void* memory =
      mmap(nullptr, kFar + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) GTEST_SKIP() << "there is no room for 4 GB of addresses";
  auto* x = static_cast<uint8_t*>(memory);
  x[0] = 1;
  x[1] = 2;
  x[kFar] = 3;
  for (const Target target : {Target::cpu(), Target::sim()}) {
    if (!obstacle_to(target).empty()) continue;
    const Kernel ends = compile(parse("kernel ends(A: csr<f64>[M, M], x: u8[T]) -> (y: f64[M]) {\n"
                                      "  y[j] = A[i, j] * f64(x[i * (T - 1)])\n}"),
                                target);
    const Call call(ends,
                    {{"A", Matrix{2, 2, {0, 1, 2}, {1, 0}, {10, 100}, f64}}, {"x", vector_of(u8, {0, 0})}});
    const std::vector<Argument> arguments = call.arguments();
    Plan plan = ends.plan(arguments, {.constant = {"A"}, .dynamic = {"T"}});
    for (const auto& [given, last] :
         {std::pair(view(x, {kFar + 1}), 3.0), {view(x, {2}, {kFar}), 3.0}, {view(x, {2}), 2.0}}) {
      plan.run({{"x", given}, {"y", call.view("y")}});
      call.expect({{"y", {100 * last, 10}}});
    }
  }
  munmap(memory, kFar + 1);
}

TEST(DynamicPlansReport, NamesTheSizesAndKeepsThemOutOfTheCode) {
  const Kernel product = compile(parse(example("spmm")), Target::sim());
  const Plan fixed = plan_for(product, product_inputs(64), {});
  const Plan dynamic = plan_for(product, product_inputs(64), {.dynamic = {"N"}});
  EXPECT_THAT(dynamic.explain(), HasSubstr("Dynamic: N, scheduled for 64"));
  EXPECT_THAT(fixed.explain(), testing::Not(HasSubstr("Dynamic")));
  EXPECT_THAT(dynamic.source(), HasSubstr("int N"));
  EXPECT_THAT(fixed.source(), testing::Not(HasSubstr("int N")));
}

}  // namespace
}  // namespace sparloom::test
