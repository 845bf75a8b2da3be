// The rules of calls and plans.
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <future>

#include "frontend/driver/call/layout.h"
#include "sparloom/program.h"
#include "sparloom/tools.h"
#include "tests/support/calls.h"

namespace sparloom::test {
namespace {

constexpr Error::Kind kArgument = Error::Kind::argument;

Matrix small() { return {3, 3, {0, 2, 2, 3}, {0, 2, 1}, {1, 2, 3}, f64}; }
Dense powers() { return vector_of(f64, {1, 10, 100}); }

void run(Plan& plan, const std::vector<Argument>& arguments) {
  plan.run(arguments);
  plan.check();
}

Plan plan_for(const Kernel& kernel, const std::vector<Argument>& arguments, const PlanOptions& options = {}) {
  return kernel.plan(arguments, options);
}

TEST(Arguments, EachFaultIsNamed) {
  const Kernel kernel =
      compile(parse(R"(kernel k(A: csr<f64>[M, K], x: f64[K], at: i32[2 * M + 1], S: f64 like A,
      small: i8, scale: f32) -> (y: f64[M]) {
    y[i] = A[i, j] * S[i, j] * x[j] * scale * small
  })"),
              Target::sim());
  const Call call(kernel, {{"A", small()},
                           {"x", powers()},
                           {"at", vector_of(i32, Numbers(7))},
                           {"S", powers()},
                           {"small", int64_t{1}},
                           {"scale", 1.0}});
  const SparseView a = std::get<SparseView>(call.arguments()[0].value);
  const auto changed = [](auto value, const auto& change) {
    change(value);
    return value;
  };
  alignas(16) std::array<double, 9> memory = {};
  const std::vector<std::pair<Argument, std::vector<std::string>>> table = {
      {{"scales", 1.0}, {"no parameter named 'scales'", "did you mean 'scale'"}},
      {{"x", view(memory.data(), {4})}, {"'x'", "K is 3", "extent 4", "'A'"}},
      {{"x", view(memory.data(), {3, 1})}, {"'x'", "rank 1"}},
      {{"x", DenseView{memory.data(), f32, {3}}}, {"'x'", "f64", "f32"}},
      {{"x", view(memory.data(), {3}, {}, Device::cuda())}, {"'x'", "GPU 0", "the host"}},
      {{"x", view<double>(nullptr, {3})}, {"'x'", "no data"}},
      {{"x", DenseView{reinterpret_cast<char*>(memory.data()) + 4, f64, {3}}}, {"'x'", "not aligned"}},
      {{"x", view(memory.data(), {-3})}, {"'x'", "negative"}},
      {{"x", view(memory.data(), {3}, {1, 1})}, {"'x'", "2 strides"}},
      {{"x", view(memory.data(), {3}, {INT64_MAX})}, {"'x'", "too far"}},
      {{"x", view(memory.data(), {1L << 40, 1L << 40})}, {"'x'", "too large"}},
      {{"x", 3}, {"'x'", "dense tensor"}},
      {{"at", DenseView{memory.data(), i32, {9}}}, {"'at'", "extent 9", "is 7", "M is 3"}},
      {{"S", view(memory.data(), {2})}, {"'S'", "like 'A'", "3 entries"}},
      {{"y", view<const double>(memory.data(), {3})}, {"'y'", "read-only"}},
      {{"y", view(memory.data(), {3}, {0})}, {"'y'", "overlap"}},
      {{"small", 128}, {"'small'", "128", "i8"}},
      {{"small", 1.5}, {"'small'", "integer"}},
      {{"scale", 1e300}, {"'scale'", "f32"}},
      {{"scale", call.view("x")}, {"'scale'", "number"}},
      {{"M", 4}, {"M is 4", "extent 3"}},
      {{"M", -1}, {"size M"}},
      {{"A", call.view("x")}, {"'A'", "sparse"}},
      {{"A", changed(a, [](SparseView& it) { it.format = Format::csc; })}, {"'A'", "csr", "csc"}},
      {{"A", changed(a, [](SparseView& it) { it.offsets.shape = {3}; })}, {"'A'", "4 offsets"}},
      {{"A", changed(a, [](SparseView& it) { it.values.shape = {2}; })}, {"'A'", "2 values"}},
      {{"A", changed(a, [](SparseView& it) { it.indices.type = f32; })}, {"'A'", "indices", "i32 or i64"}},
      {{"A", changed(a, [](SparseView& it) { it.indices.strides = {2}; })}, {"'A'", "stride 1"}}};
  for (const auto& [argument, words] : table) {
    std::vector<Argument> arguments = call.arguments({std::string(argument.name)});
    arguments.push_back(argument);
    expect_error(kArgument, words, [&] { kernel.run(arguments); });
  }

  std::vector<Argument> arguments = call.arguments({"x"});
  expect_error(kArgument, {"'x'", "no argument"}, [&] { kernel.run(arguments); });
  arguments.insert(arguments.end(), 2, {"x", call.view("x")});
  expect_error(kArgument, {"'x'", "twice"}, [&] { kernel.run(arguments); });
  call.expect({});
}

TEST(Arguments, AScalarHasNoExtents) {
  const Kernel kernel =
      compile(parse("kernel k(x: f64[N], scale: f32) -> (y: f64[N]) { y[i] = x[i] * scale }"), Target::sim());
  const Call call(kernel, {{"x", powers()}, {"scale", 1.0}});
  const std::vector<Argument> arguments = call.arguments();
  expect_error(kArgument, {"'scale'", "is a scalar"},
               [&] { tools::known_extents(kernel, "scale", arguments); });
}

TEST(Arguments, ARaggedInputImpliesTheLengthOfAnOutputWithItsUnevenAxes) {
  const Kernel kernel = compile(parse(R"(kernel k(m: i64[G], x: f32[g: G, 2, m[g]]) -> (
      y: f32[g: G, m[g], N], z: f32[g: G, m[g], m[g]]) { y[g, i, n] = x[g, 0, i]; z[g, i, j] = x[g, 1, j] })"),
                                Target::sim());
  const std::vector<int64_t> extents = {1, 3};
  const Array x(f32, {8});
  EXPECT_EQ(kernel.shape_of("y", {{"x", x.view()}, {"G", 2}, {"N", 5}}), Extents{20});
  EXPECT_EQ(kernel.shape_of("z", {{"m", view(extents)}, {"x", x.view()}, {"N", 5}}), Extents{10});
  EXPECT_EQ(kernel.shape_of("y", {{"m", view(extents)}, {"x", Array(f32, {7}).view()}, {"N", 5}}),
            Extents{20});
}

TEST(Options, ManualBarriersStillOrderTheThreadsOfASchedule) {
  const Program product = parse(R"(kernel k(A: f32[8, 8], B: f32[8, 8]) -> (C: f32[8, 8]) {
    C[i, j] = A[i, l] * B[l, j]
    schedule cuda {
      split(i, 8, tile, row); bind(tile, block.x); bind(row, thread.y); bind(j, thread.x); stage(B, shared, tile)
    }
  })");
  const Dense twos = {f32, {8, 8}, Numbers(64, 2)};
  const Call call(compile(product, Target::sim(), {.barriers = Barriers::manual}),
                  {{"A", twos}, {"B", twos}});
  call.run(Mode::Direct);
  call.expect({{"C", Numbers(64, 32)}});
}

TEST(Arguments, SizesAreSolvedFromShapes) {
  const Kernel kernel = compile(
      parse("kernel k(x: f32[2 * M + 1]) -> (y: f32[M, N * N]) { y[i, j] = x[2 * i] }"), Target::sim());
  const Array x(f32, {7});
  EXPECT_EQ(kernel.shape_of("y", {{"x", x.view()}, {"N", 2}}), (Extents{3, 4}));
  expect_error(kArgument, {"size N"}, [&] { kernel.shape_of("y", {{"x", x.view()}}); });
  expect_error(kArgument, {"'y'", "too large"},
               [&] { kernel.shape_of("y", {{"x", x.view()}, {"N", 1L << 32}}); });
  expect_error(kArgument, {"'x'", "extent 8"},
               [&] { kernel.shape_of("y", {{"x", Array(f32, {8}).view()}}); });
}

// Every pair of small layouts, against a map of the bytes that each covers.
TEST(Arguments, OverlapIsExact) {
  std::array<int32_t, 128> memory = {};
  const auto covered = [](const DenseView& view) {
    std::set<const char*> bytes;
    for (int at = 0; at < 6 * size_in_bytes(view.type); ++at) {
      const int64_t offset = at % 2 * view.strides[0] + at / 2 % 3 * view.strides[1];
      bytes.insert(static_cast<const char*>(view.data) + offset * size_in_bytes(view.type) + at / 6);
    }
    return bytes;
  };
  std::vector<DenseView> views;
  for (const Extents& strides : {Extents{3, 1}, {8, 1}, {1, -4}, {12, 2}, {0, 5}}) {
    for (int start = 40; start < 56; start += 2)
      views.push_back({&memory[start], start % 6 == 0 ? i64 : i32, {2, 3}, strides});
  }
  for (const DenseView& left : views) {
    for (const DenseView& right : views) {
      std::set<const char*> all = covered(left);
      std::set<const char*> shared = covered(right);
      all.merge(shared);
      ASSERT_EQ(driver::overlap(left.data, driver::Footprint(left), right.data, driver::Footprint(right)),
                !shared.empty());
    }
  }
}

TEST(Arrays, CopiesKeepALayoutWithNoGaps) {
  std::array<float, 6> memory = {0, 1, 2, 3, 4, 5};
  const auto in_memory = [](const Array& array) {
    return Numbers(array.elements<float>().begin(), array.elements<float>().end());
  };
  const Array transposed = Array::copy_of(view(memory.data(), {3, 2}, {1, 3}));
  const Array reversed = Array::copy_of(view(&memory[5], {3}, {-2}));
  memory.fill(9);
  EXPECT_EQ(transposed.view().strides, (Extents{1, 3}));
  EXPECT_EQ(in_memory(transposed), (Numbers{0, 1, 2, 3, 4, 5}));
  EXPECT_EQ(in_memory(reversed), (Numbers{5, 3, 1}));
  EXPECT_EQ(in_memory(Array(f32, {2})), (Numbers{0, 0}));
  expect_error(kArgument, {"f32", "f64"}, [&] { reversed.elements<double>(); });
  expect_error(Error::Kind::out_of_memory, {"out of memory"}, [] { Array(u8, {1L << 58}); });
}

class Plans : public OnEveryTarget {};
SPARLOOM_ON_EVERY_TARGET(Plans);

TEST_P(Plans, KeepPatternsAndConstantsButReadOtherValuesAfresh) {
  const Kernel spmv = kernel(example("spmv"));
  std::optional<Call> shown(std::in_place, spmv, Inputs{{"A", small()}, {"x", powers()}});
  Plan fresh = plan_for(spmv, shown->arguments({"x", "y"}));
  Plan constant = plan_for(spmv, shown->arguments(), {.constant = {"A"}});
  const Kernel scribble =
      kernel("kernel scribble() -> (a: f64[N], b: i32[N]) {\n a[i] = 1000\n b[i] = 1000\n}");
  scribble.run({{"a", shown->view("A")}, {"b", shown->view("A.indices")}});
  scribble.check();
  shown.reset();

  const Call call(spmv, {{"A", Matrix{3, 3, {0, 2, 2, 3}, {0, 2, 1}, {2, 4, 6}, f64}}, {"x", powers()}});
  run(constant, call.arguments({"A"}));
  call.expect({{"y", {201, 0, 30}}});
  run(fresh, call.arguments());
  call.expect({{"y", {402, 0, 60}}});
  fresh.run({{"A", call.view("x")}, {"x", call.view("x")}, {"y", call.view("y")}});
  call.expect({{"y", {1001, 0, 1000}}});
}

TEST_P(Plans, TakeNewValuesForAConstantMatrix) {
  for (const auto& [name, expected] :
       Outputs{{"spmv", {1001, 0, 1000}}, {"spmv_transposed", {1, 10000, 10}}}) {
    const Kernel product = kernel(example(name));
    const Call call(product, {{"A", small()}, {"x", powers()}});
    Plan plan = plan_for(product, call.arguments(), {.constant = {"A"}});
    plan.set_values("A", call.view("x"));
    run(plan, call.arguments({"A"}));
    call.expect({{"y", expected}});
    const Placed short_values(vector_of(f64, {1}), target().device());
    expect_error(kArgument, {"'A'", "3 entries"}, [&] { plan.set_values("A", short_values.view()); });
    expect_error(kArgument, {"'x'", "constant"}, [&] { plan.set_values("x", call.view("x")); });
  }
}

TEST_P(Plans, RefuseWhatTheyWereNotMadeFor) {
  const Kernel spmm = kernel(example("spmm"));
  const Matrix a = small().of(f32);
  const Call call(spmm, {{"A", a}, {"B", random_floats(f32, {3, 2})}});
  const Call wider(spmm, {{"A", a}, {"B", random_floats(f32, {3, 4})}});
  const Call transposed(spmm, {{"A", a}, {"B", Dense{f32, {3, 2}, Numbers(6), {1, 3}}}});
  Plan plan = plan_for(spmm, call.arguments(), {.constant = {"A"}});
  expect_error(kArgument, {"'A'", "constant"}, [&] { run(plan, call.arguments()); });
  expect_error(kArgument, {"'B'", "[3, 4]", "[3, 2]"}, [&] { run(plan, wider.arguments({"A"})); });
  expect_error(kArgument, {"'B'", "strides [1, 3]"}, [&] { run(plan, transposed.arguments({"A"})); });
  expect_error(kArgument, {"'C'", "no argument"}, [&] { run(plan, call.arguments({"A", "C"})); });
  expect_error(kArgument, {"'A'", "pattern"}, [&] { plan_for(spmm, call.arguments({"A"})); });
  expect_error(kArgument, {"size N"}, [&] { plan_for(spmm, call.arguments({"B", "C"})); });
  expect_error(kArgument, {"'C'", "constant"},
               [&] { plan_for(spmm, call.arguments(), {.constant = {"C"}}); });
  expect_error(kArgument, {"'Q'"}, [&] { plan_for(spmm, call.arguments(), {.constant = {"Q"}}); });
}

TEST_P(Plans, ScalarsChangeFromRunToRun) {
  const Kernel fill = kernel(R"(kernel fill(count: i32, value: f32, inout y: f32[N]) {
    for b in 0..count bind block.x { y[b] += value }
  })");
  const Placed y(vector_of(f32, {0, 0, 0}), target().device());
  Plan plan = fill.plan({{"y", y.view()}});
  for (int count = 0; count <= 3; ++count)
    run(plan, {{"count", count}, {"value", 0.5 * count}, {"y", y.view()}});
  EXPECT_EQ(y.read(), (Numbers{3, 2.5, 1.5}));
}

TEST_P(Plans, RaggedExtentsAreChecked) {
  const Kernel twice = kernel(
      "kernel twice(n: i64[G], x: f32[g: G, n[g], n[g]], inout y: f32[g: G, n[g], n[g]]) {\n"
      "y[g, i, j] = 2 * x[g, j, i]\n}");
  const auto inputs = [](const Numbers& extents) {
    return Inputs{
        {"n", vector_of(i64, extents)}, {"x", vector_of(f32, {1, 2, 3, 4, 5})}, {"y", Dense{f32, {5}}}};
  };
  expect_outputs(twice, inputs({1, 0, 2}), {{"y", {2, 4, 8, 6, 10}}});
  expect_refusal(twice, inputs({2, 2}), kArgument, {"'x'", "5", "8"});
  expect_refusal(twice, inputs({1, -2}), Error::Kind::data, {"'x'", "-2"});
  expect_refusal(twice, inputs({1, 0x1p32}), Error::Kind::data, {"'x'", "overflows"});
}

TEST_P(Plans, DifferentMatricesShareCode) {
  const Kernel spmm = kernel(example("spmm"));
  const Call first(spmm, {{"A", random_matrix(std::vector(50, 4), 70)}, {"B", random_floats(f32, {70, 8})}});
  const Call second(spmm, {{"A", random_matrix(std::vector(53, 4), 71)}, {"B", random_floats(f32, {71, 8})}});
  EXPECT_EQ(plan_for(spmm, first.arguments()).source(), plan_for(spmm, second.arguments()).source());
}

TEST_P(Plans, WorkIsCounted) {
  const Kernel spmm = kernel(example("spmm"));
  const Call call(spmm, {{"A", small().of(f32)}, {"B", random_floats(f32, {3, 5})}});
  const std::vector<Argument> arguments = call.arguments();
  const tools::Work work = tools::work_of(spmm, arguments);
  EXPECT_EQ(work.operations, 2 * 3 * 5);
  EXPECT_EQ(work.bytes, 4 * (4 + 3 + 3 + 15 + 15));
}

TEST(HostMemory, APlanTakesItFromTheAllocatorAndARunTakesNone) {
  int taken = 0;
  int held = 0;
  bool exhausted = false;
  const Allocator allocator = {[&](size_t bytes, Stream) -> void* {
                                 if (exhausted) return nullptr;
                                 ++taken;
                                 ++held;
                                 return ::operator new(bytes, std::align_val_t{64});
                               },
                               [&](void* memory, Stream) {
                                 --held;
                                 ::operator delete(memory, std::align_val_t{64});
                               }};
  {
    const Kernel product =
        compile(parse(example("spmv_transposed")), Target::sim(), {.allocator = allocator});
    const Call call(product, {{"A", small()}, {"x", powers()}});
    Plan plan = plan_for(product, call.arguments(), {.constant = {"A"}});
    EXPECT_GE(plan.memory_bytes(), 3 * sizeof(double));
    const int by_the_plan = taken;
    run(plan, call.arguments({"A"}));
    call.expect({{"y", {1, 300, 2}}});
    EXPECT_EQ(taken, by_the_plan);
    exhausted = true;
    expect_error(Error::Kind::out_of_memory, {"out of memory"}, [&] { plan_for(product, call.arguments()); });
  }
  EXPECT_GT(taken, 0);
  EXPECT_EQ(held, 0);
}

TEST(HostThreads, ASecondThreadInAPlanIsRefused) {
  if (!obstacle_to(Target::cpu()).empty()) GTEST_SKIP() << obstacle_to(Target::cpu());
  std::function<void()> meanwhile;
  const ParallelFor in_turn = [&](int count, const std::function<void(int)>& task) {
    std::async(std::launch::async, meanwhile).get();
    for (int at = 0; at < count; ++at) task(at);
  };
  const Kernel number =
      compile(parse("kernel number() -> (y: i64[N]) { for i in 0..N parallel { y[i] = i } }"), Target::cpu(),
              {.threads = 2, .parallel_for = in_turn});
  const Array y(i64, {1 << 20});
  Plan plan = number.plan({{"y", y.view()}});
  int refusals = 0;
  meanwhile = [&] {
    expect_error(kArgument, {"another thread"}, [&] { plan.run({{"y", y.view()}}); });
    ++refusals;
  };
  plan.run({{"y", y.view()}});
  EXPECT_GT(refusals, 0);
  EXPECT_EQ(y.elements<int64_t>().back(), (1 << 20) - 1);
}

class Tuner : public OnEveryTarget {
 protected:
  void TearDown() override { std::filesystem::remove(path_); }

  // Checks the plan's result, and gives how many schedules were tried.
  int tune(const std::string& text, std::optional<Plan>& plan) const {
    const Kernel add = kernel(text);
    const Matrix a = random_matrix({3, 0, 200, 17, 1, 40}, 30);
    const Dense b = random_floats(f32, {30, 16});
    const Dense c = random_floats(f32, {6, 16}, 2);
    const Call call(add, {{"A", a}, {"B", b}, {"C", c}});
    int tried = 0;
    plan = plan_for(add, call.arguments({"B"}),
                    {.constant = {"A"},
                     .tune = true,
                     .tune_seconds = GetParam() == Target::Kind::cuda ? 2.0 : 1.0,
                     .tuning_file = path_,
                     .progress = [&](int done, int) { tried = done; }});
    call.expect({{"C", c.values}});
    Numbers sums = c.values;
    a.for_each([&](int64_t i, int64_t j, int64_t at) {
      for (int k = 0; k < 16; ++k) sums[i * 16 + k] += a.values[at] * b(j, k);
    });
    run(*plan, call.arguments({"A"}));
    call.expect({{"C", sums}});
    return tried;
  }

  static std::string add_product(const std::string& schedule = "") {
    return "kernel add(A: csr<f32>[M, K], B: f32[K, N], inout C: f32[M, N]) {\n"
           "C[i, k] = C[i, k] + sum(A[i, j] * B[j, k] for j)\n" +
           schedule + "}";
  }

  std::string path_ = testing::TempDir() + "sparloom-tuning-" + std::to_string(getpid()) + ".json";
};
SPARLOOM_ON_EVERY_TARGET(Tuner);

TEST_P(Tuner, RemembersItsChoiceAndWritesNoArgument) {
  std::optional<Plan> first;
  std::optional<Plan> second;
  EXPECT_GE(tune(add_product(), first), 1);
  EXPECT_EQ(first->explain().find("differs"), std::string::npos) << first->explain();
  EXPECT_EQ(tune(add_product(), second), 0);
  EXPECT_EQ(first->source(), second->source());
}

TEST_P(Tuner, LeavesADamagedFileAlone) {
  std::ofstream(path_) << "{\"format\": \"sparloom-tun";
  std::optional<Plan> plan;
  EXPECT_GE(tune(add_product(), plan), 1);
  EXPECT_NE(plan->explain().find("not a tuning file"), std::string::npos);
  EXPECT_EQ(std::filesystem::file_size(path_), 24);
}

TEST_P(Tuner, LeavesAProgramsOwnScheduleAlone) {
  std::optional<Plan> plan;
  EXPECT_EQ(
      tune(add_product("schedule cpu { split(k, 4, a, b) }\nschedule cuda { split(k, 4, a, b) }\n"), plan),
      0);
  EXPECT_FALSE(std::filesystem::exists(path_));
}

}  // namespace
}  // namespace sparloom::test
