// Kinds of fault that other sparse libraries and compilers have shipped.
#include <clocale>
#include <cmath>
#include <cstring>
#include <locale>
#include <numeric>

#include "sparloom/program.h"
#include "tests/support/calls.h"

namespace sparloom::test {
namespace {

// Its middle row is empty.
Matrix small() { return {3, 3, {0, 2, 2, 3}, {0, 2, 1}, {1, 2, 3}, f64}; }
Dense powers() { return vector_of(f64, {1, 10, 100}); }

Numbers counting(int first, int count) {
  Numbers values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

std::string scheduled(const std::string& rewrites) {
  return "schedule cpu {\n" + rewrites + "\n}\nschedule cuda {\n" + rewrites + "\n}\n";
}

class Pitfalls : public OnEveryTarget {
 protected:
  static Kernel spmv() { return kernel(example("spmv")); }
  static Kernel gather() {
    return kernel("kernel pick(x: f64[N], at: i64[M]) -> (y: f64[M]) { y[i] = x[at[i]] }");
  }
};
SPARLOOM_ON_EVERY_TARGET(Pitfalls);

class HugePitfalls : public OnEveryTarget {
 protected:
  void SetUp() override {
    if (!runs_huge_tests()) GTEST_SKIP() << "set SPARLOOM_HUGE_TESTS to run it";
    if (GetParam() == Target::Kind::sim) GTEST_SKIP() << "too large to simulate";
    OnEveryTarget::SetUp();
  }
};
SPARLOOM_ON_EVERY_TARGET(HugePitfalls);

TEST_P(HugePitfalls, AnOffsetPassesTwoToThe31With32BitIndices) {
  constexpr int64_t kLast = 1 << 23;
  const Array b(f16, {kLast + 1, 256}, target().device());
  DenseView last_row = b.view();
  last_row.data = static_cast<const uint16_t*>(b.data()) + kLast * 256;
  last_row.shape = {256};
  kernel("kernel fill() -> (y: f16[N]) { y[i] = 7 }").run({{"y", last_row}});

  const Kernel spmm = kernel(R"(kernel spmm(A: csr<f32>[M, K], B: f16[K, N]) -> (C: f32[M, N]) {
    C[i, k] = A[i, j] * B[j, k]
  })");
  for (const bool planned : {false, true}) {
    const Call call(spmm, {{"A", Matrix{1, kLast + 1, {0, 1}, {kLast}, {1}}}, {"N", int64_t{256}}});
    std::vector<Argument> arguments = call.arguments();
    arguments.emplace_back("B", b.view());
    planned ? spmm.plan(arguments).run(arguments) : spmm.run(arguments);
    call.expect({{"C", Numbers(256, 7)}});
  }
}

TEST_P(HugePitfalls, ALoopCounterDoesNotWrap) {
  const Kernel total = kernel("kernel total(x: i64[N]) -> (y: i64[]) { y[] = sum(x[i] for i) }");
  const Placed one(vector_of(i64, {1}), target().device());
  DenseView ones = one.view();
  ones.shape = {INT32_MAX - 4};
  ones.strides = {0};
  for (const bool planned : {false, true}) {
    const Placed y({i64, {}}, target().device());
    const std::vector<Argument> arguments = {{"x", ones}, {"y", y.view()}};
    planned ? total.plan(arguments).run(arguments) : total.run(arguments);
    EXPECT_EQ(y.read(), Numbers{2147483643});
  }
}

TEST_P(Pitfalls, GridsFoldPastTheirLimits) {
  constexpr int kCount = 70000;
  expect_outputs(kernel(R"(kernel number() -> (y: i32[N]) {
    for b in 0..N bind block.y { y[b] = i32(b) }
  })"),
                 {{"N", int64_t{kCount}}}, {{"y", counting(0, kCount)}});
}

TEST_P(Pitfalls, SeventyThousandGroups) {
  if (GetParam() == Target::Kind::sim) GTEST_SKIP() << "too large to simulate";
  constexpr int kCount = 70000;
  const Dense ones = vector_of(i64, Numbers(kCount, 1));
  expect_outputs(kernel(example("grouped_gemm")),
                 {{"m", ones},
                  {"k", ones},
                  {"n", ones},
                  {"A", vector_of(f32, counting(0, kCount))},
                  {"B", vector_of(f32, Numbers(kCount, 1))}},
                 {{"C", counting(0, kCount)}});
}

TEST_P(Pitfalls, OutputsAreWrittenWithNothingToLaunch) {
  const Kernel layer =
      kernel(R"(kernel layer(A: csr<f32>[M, K], B: f32[K, N]) -> (C: f32[M, N], total: f32[]) {
    C[i, k] = 5 + sum(A[i, j] * B[j, k] for j)
    total[] = 1 + sum(sum(C[i, k] for k) for i)
  })");
  expect_outputs(layer, {{"A", Matrix{2, 3, {0, 0, 0}}}, {"B", random_floats(f32, {3, 2})}},
                 {{"C", {5, 5, 5, 5}}, {"total", {21}}});
  expect_outputs(layer, {{"A", Matrix{0, 3, {0}}}, {"B", random_floats(f32, {3, 2})}},
                 {{"C", {}}, {"total", {1}}});
  expect_outputs(layer, {{"A", Matrix{2, 0, {0, 0, 0}}}, {"B", Dense{f32, {0, 2}}}},
                 {{"C", {5, 5, 5, 5}}, {"total", {21}}});
}

TEST_P(Pitfalls, ColumnsMayBeUnsortedAndRepeated) {
  expect_outputs(spmv(), {{"A", Matrix{1, 3, {0, 3}, {2, 0, 2}, {1, 2, 4}, f64}}, {"x", powers()}},
                 {{"y", {502}}});
  expect_outputs(kernel("kernel spmv(A: coo<f64>[M, K], x: f64[K]) -> (y: f64[M]) { y[i] = A[i, j] * x[j] }"),
                 {{"A", Matrix{3, 3, {0, 2, 0}, {2, 1, 0}, {2, 3, 1}, f64, Format::coo}}, {"x", powers()}},
                 {{"y", {201, 0, 30}}});
}

TEST_P(Pitfalls, BadOffsetsAndColumnsAreErrorsAndTheNextRunWorks) {
  struct Bad {
    Numbers offsets, indices;
    std::vector<std::string> words;
  };
  const std::vector<Bad> table = {{{0, 9, 1, 3}, {0, 2, 1}, {"'A'", "offsets", "position"}},
                                  {{0, 2, 2, 9}, {0, 2, 1}, {"'A'", "offsets", "position 3", "9"}},
                                  {{0, 2, 1, 3}, {0, 2, 1}, {"'A'", "offsets", "position 2", "1"}},
                                  {{-7, 2, 2, 3}, {0, 2, 1}, {"'A'", "offsets", "position 0", "-7"}},
                                  {{0, 2, 2, 3}, {0, 77, 1}, {"'A'", "77"}},
                                  {{0, 2, 2, 3}, {0, 2, -5}, {"'A'", "-5"}}};
  for (const auto& [name, good] : Outputs{{"spmv", {201, 0, 30}}, {"spmv_transposed", {1, 300, 2}}}) {
    SCOPED_TRACE(name);
    const Kernel product = kernel(example(name));
    for (const Bad& bad : table) {
      SCOPED_TRACE(testing::PrintToString(bad.words));
      expect_refusal(product,
                     {{"A", Matrix{3, 3, bad.offsets, bad.indices, {1, 2, 3}, f64}}, {"x", powers()}},
                     Error::Kind::data, bad.words);
    }
    expect_outputs(product, {{"A", small()}, {"x", powers()}}, {{"y", good}});
  }
}

TEST_P(Pitfalls, JunkOutsideTheRowsIsIgnored) {
  const Matrix after = {3, 3, {0, 2, 2, 3}, {0, 2, 1, 77, -5}, {1, 2, 3, NAN, NAN}, f64};
  const Matrix before = {3, 3, {2, 4, 4, 5}, {77, -5, 0, 2, 1}, {NAN, NAN, 1, 2, 3}, f64};
  const Kernel entries =
      kernel(R"(kernel entries(A: csr<f64>[M, K], x: f64[K]) -> (y: f64[M], S: f64 like A) {
    S[i, j] = A[i, j] * x[j]
    y[i] = sum(S[i, j] for j in A[i, :])
  })");
  for (const Matrix& a : {after, before}) {
    expect_outputs(spmv(), {{"A", a}, {"x", powers()}}, {{"y", {201, 0, 30}}});
    expect_outputs(entries, {{"A", a}, {"x", powers()}}, {{"y", {201, 0, 30}}});
    expect_outputs(kernel(example("spmv_transposed")), {{"A", a}, {"x", powers()}}, {{"y", {1, 300, 2}}});
  }
}

TEST_P(Pitfalls, ABadIndexLeavesTheProcessWorking) {
  const Kernel pick = gather();
  expect_refusal(pick, {{"x", powers()}, {"at", vector_of(i64, {0, 3})}}, Error::Kind::data, {"'x'", "3"});
  expect_refusal(pick, {{"x", powers()}, {"at", vector_of(i64, {4294967297})}}, Error::Kind::data,
                 {"'x'", "4294967297"});
  expect_refusal(pick, {{"x", Dense{f64, {0}}}, {"at", vector_of(i64, {0, 0})}}, Error::Kind::data,
                 {"'x'", "0"});
  expect_outputs(pick, {{"x", powers()}, {"at", vector_of(i64, {2, 0})}}, {{"y", {100, 1}}});
}

TEST_P(Pitfalls, AScattersIndexMayReduceOverARow) {
  const Matrix a = {3, 3, {0, 2, 3, 5}, {0, 2, 1, 1, 2}, {1, 5, 2, 3, 4}};
  expect_outputs(kernel(R"(kernel k(A: csr<f32>[E, E], x: f32[E]) -> (y: f32[E]) {
                   y[argmax(A[e, j] for j in A[e, :])] += x[e] })"),
                 {{"A", a}, {"x", vector_of(f32, {1, 10, 100})}}, {{"y", {0, 10, 101}}});
}

TEST_P(Pitfalls, AScatterWritesNothingOutOfBounds) {
  const Kernel scatter = kernel(example("scatter_add"));
  for (const int64_t rows : {3, 0}) {
    expect_refusal(scatter,
                   {{"src", random_floats(f32, {2, 500})},
                    {"index", vector_of(i64, {412, 412})},
                    {"out", random_floats(f32, {rows, 500})}},
                   Error::Kind::data, {"'out'", "412"});
  }
}

TEST_P(Pitfalls, APlanRunsAgainAfterAFault) {
  const Kernel lookup = kernel(R"(kernel lookup(A: csr<f64>[M, K], at: i64[K], x: f64[N]) -> (y: f64[M]) {
    y[i] = sum(A[i, j] * x[at[j]] for j in A[i, :])
  })");
  Matrix a = {2, 3, {0, 5000, 5001}, Numbers(5001, 0), Numbers(5001, 1), f64};
  a.indices[4000] = 2;
  const Call bad(lookup, {{"A", a}, {"at", vector_of(i64, {0, 1, 3})}, {"x", powers()}});
  const Call good(lookup, {{"A", a}, {"at", vector_of(i64, {0, 1, 2})}, {"x", powers()}});
  const std::vector<Argument> bad_arguments = bad.arguments();
  const std::vector<Argument> good_arguments = good.arguments();
  Plan plan = lookup.plan(bad_arguments);
  expect_error(Error::Kind::data, {"'x'", "3"}, [&] {
    plan.run(bad_arguments);
    plan.check();
  });
  plan.run(good_arguments);
  plan.check();
  good.expect({{"y", {5099, 1}}});
}

TEST_P(Pitfalls, AnyStridesWork) {
  const Kernel spmm = kernel(example("spmm"));
  const Dense b = {f32, {3, 2}, {0, 3, 1, 4, 2, 5}, {1, 3}};
  const Outputs product = {{"C", {4, 13, 0, 0, 3, 12}}};
  expect_outputs(spmm, {{"A", small().of(f32)}, {"B", b}}, product);
  expect_outputs(spmm, {{"A", small().of(f32)}, {"B", b}, {"C", Dense{f32, {3, 2}, {}, {1, 3}}}}, product);
  expect_outputs(spmm,
                 {{"A", small().of(f32)},
                  {"B", Dense{f32, {3, 2}, b.values, {7, 2}}},
                  {"C", Dense{f32, {3, 2}, {}, {-5, 1}}}},
                 product);
  expect_outputs(spmv(), {{"A", small()}, {"x", Dense{f64, {3}, {100, 10, 1}, {-1}}}}, {{"y", {102, 0, 30}}});
  expect_outputs(spmv(), {{"A", small()}, {"x", Dense{f64, {3}, {2, 2, 2}, {0}}}}, {{"y", {6, 0, 6}}});
}

TEST_P(Pitfalls, OneKernelTakesAnyAlignment) {
  const Kernel total = kernel("kernel total(x: f16[N]) -> (y: f32[]) { y[] = sum(x[i] for i) }");
  expect_outputs(total, {{"x", vector_of(f16, counting(0, 16))}}, {{"y", {120}}});
  expect_outputs(total, {{"x", Dense{f16, {16}, counting(1, 16), {}, 1}}}, {{"y", {136}}});
}

TEST_P(Pitfalls, OverlappingArgumentsAreRefusedBeforeAnyLaunch) {
  const Kernel product = spmv();
  const Call call(product, {{"A", small()}, {"x", powers()}});
  const std::vector<Argument> good = call.arguments();
  Plan plan = product.plan(good);
  for (const std::string victim : {"x", "A"}) {
    std::vector<Argument> arguments = call.arguments({"y"});
    arguments.emplace_back("y", call.view(victim));
    expect_error(Error::Kind::argument, {"'y'", "overlaps '" + victim}, [&] { product.run(arguments); });
    expect_error(Error::Kind::argument, {"'y'", "overlaps '" + victim}, [&] { plan.run(arguments); });
  }
  product.check();
  call.expect({});
}

TEST_P(Pitfalls, OldNaNInTheOutputIsNeverRead) {
  for (const std::string& schedule : {std::string(), scheduled("split(i, 2, outer, inner)")}) {
    const Kernel twice = kernel(
        "kernel twice(A: csr<f64>[M, K], x: f64[K]) -> (y: f64[M]) {\n"
        "y[i] = 2 * A[i, j] * x[j]\n" +
        schedule + "}");
    expect_outputs(twice, {{"A", small()}, {"x", powers()}}, {{"y", {402, 0, 60}}});
  }
}

TEST_P(Pitfalls, APlannedScatterGivesTheSameBitsEveryRun) {
  const bool simulated = GetParam() == Target::Kind::sim;
  const int64_t count = simulated ? 4000 : 200000;
  Dense terms = {f32, {count}};
  for (int at = 0; at < count; ++at) terms.values.push_back(at % 2 == 1 ? 1 : at % 4 == 0 ? 1e8 : -1e8);
  const Kernel scatter = kernel("kernel scatter(x: f32[E], at: i64[E]) -> (y: f32[1]) { y[at[e]] += x[e] }");
  const Call call(scatter, {{"x", terms}, {"at", vector_of(i64, Numbers(count, 0))}});
  const std::vector<Argument> shown = call.arguments();
  const std::vector<Argument> arguments = call.arguments({"at"});
  Plan plan = scatter.plan(shown, {.constant = {"at"}});
  plan.run(arguments);
  const Numbers first = call.read("y");
  for (int run = 1; run < (simulated ? 3 : 100); ++run) {
    plan.run(arguments);
    ASSERT_EQ(call.read("y"), first);
  }
}

TEST_P(Pitfalls, NestedSplitsKeepTheirTails) {
  for (const std::string rewrites :
       {"split(i, 12, a, b)\nsplit(b, 5, c, d)", "split(i, 3, a, b)\nsplit(a, 8, c, d)"}) {
    expect_outputs(kernel("kernel total(x: i64[N]) -> (y: i64[]) {\ny[] = sum(x[i] for i)\n" +
                          scheduled(rewrites) + "}"),
                   {{"x", vector_of(i64, counting(1, 50))}}, {{"y", {1275}}});
  }
}

// As much of a comma-decimal locale as this machine has.
class CommaLocale {
 public:
  CommaLocale() : previous_(std::locale::global(std::locale(std::locale::classic(), new Comma))) {
    for (const char* name : {"de_DE.UTF-8", "fr_FR.UTF-8"}) {
      if (std::setlocale(LC_NUMERIC, name) != nullptr) break;
    }
  }
  CommaLocale(const CommaLocale&) = delete;
  CommaLocale& operator=(const CommaLocale&) = delete;
  ~CommaLocale() { std::locale::global(previous_); }

 private:
  struct Comma : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    char do_thousands_sep() const override { return '.'; }
    std::string do_grouping() const override { return "\3"; }
  };

  std::locale previous_;
};

TEST_P(Pitfalls, LiteralsAreBitExact) {
  const CommaLocale locale;
  const Call call(
      kernel(R"(kernel literals() -> (zero: f32[], above_one: f32[], lowest: i64[], is_lowest: bool[]) {
    zero[] = -0.0
    above_one[] = 1.00000011920928955078125
    lowest[] = -9223372036854775808
    is_lowest[] = lowest[] + 9223372036854775807 == -1
  })"),
      {});
  call.run(Mode::Direct);
  call.expect({{"zero", {0}}, {"above_one", {1 + 0x1p-23}}, {"lowest", {-0x1p63}}, {"is_lowest", {1}}});
  EXPECT_TRUE(std::signbit(call.read("zero")[0]));
}

TEST_P(Pitfalls, NamesDoNotClash) {
  const Kernel clash =
      kernel(R"(kernel clash(A: csr<f64>[M, M], A_ptr: f64[M], A_offsets: f64[M], A_indices: f64[M])
      -> (A_values: f64[M]) {
    A_values[i] = sum(A[i, j] * A_ptr[j] for j) + A_offsets[i] * A_indices[i] * A_indices[i]
  })");
  expect_outputs(clash,
                 {{"A", small()},
                  {"A_ptr", powers()},
                  {"A_offsets", powers()},
                  {"A_indices", vector_of(f64, {1, 2, 3})}},
                 {{"A_values", {202, 40, 930}}});

  const Call call(clash, {{"A", small()}, {"A_ptr", powers()}});
  std::vector<Argument> arguments = call.arguments();
  arguments.insert(arguments.end(), {{"A_offsets", call.view("A_ptr")}, {"A_indices", call.view("A_ptr")}});
  clash.run(arguments);
  call.expect({{"A_values", {202, 1000, 1000030}}});

  expect_error(Error::Kind::kernel, {"'x'"},
               [] { kernel("kernel twice(x: f32[N], x: f32[N]) -> (y: f32[N]) { y[i] = x[i] }"); });
}

TEST_P(Pitfalls, HalvesRoundToEven) {
  expect_outputs(kernel("kernel narrow(x: f32[N]) -> (y: f16[N]) { y[i] = x[i] }"),
                 {{"x", vector_of(f32, {2049, 2051, 65520})}}, {{"y", {2048, 2052, INFINITY}}});
}

}  // namespace
}  // namespace sparloom::test
