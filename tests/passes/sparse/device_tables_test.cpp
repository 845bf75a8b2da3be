// Direct calls that group entries or a scatter's iterations on the device, and plans that do so in their
// setup.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/text/print.h"
#include "tests/support/calls.h"
#include "tests/support/jobs.h"

namespace sparloom::test {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

class DeviceTables : public OnEveryTarget {};
SPARLOOM_ON_EVERY_TARGET(DeviceTables);

// More lines than one digit counts, and than one launch sums.
Matrix uneven_matrix() {
  std::vector<int> lengths(300);
  for (int row = 0; row < 300; ++row) lengths[row] = row == 7 ? 400 : row % 4;
  return random_matrix(lengths, 270);
}

std::string with_format(std::string text, const std::string& format) {
  return text.replace(text.find("FORMAT"), 6, format);
}

// ---- Entries

constexpr const char* kColumnMeans = R"(kernel k(A: FORMAT<f32>[M, K], x: f32[M]) -> (y: f32[K]) {
  y[j] = mean(A[i, j] * x[i] for i in A[:, j], empty = -7)
})";

TEST_P(DeviceTables, AReductionThatAtomicsCannotServeWalksColumns) {
  const Matrix a = uneven_matrix();
  const Dense x = random_floats(f32, {a.rows});
  Numbers y(a.columns);
  Numbers counts(a.columns);
  a.for_each([&](int64_t row, int64_t column, int64_t at) {
    y[column] += a.values[at] * x[row];
    ++counts[column];
  });
  for (int64_t at = 0; at < a.columns; ++at) y[at] = counts[at] > 0 ? y[at] / counts[at] : -7;
  for (const bool deterministic : {false, true}) {
    expect_outputs(kernel(with_format(kColumnMeans, "csr"), {.deterministic = deterministic}),
                   {{"A", a}, {"x", x}}, {{"y", y}}, 1e-6);
    expect_outputs(kernel(with_format(kColumnMeans, "coo"), {.deterministic = deterministic}),
                   {{"A", a.as(Format::coo)}, {"x", x}}, {{"y", y}}, 1e-6);
  }
}

TEST_P(DeviceTables, APlainLoopOverAColumnKeepsTheStoredOrder) {
  const Matrix a = uneven_matrix().of(f64);
  Numbers y(a.columns);
  a.for_each([&](int64_t row, int64_t column, int64_t at) {
    y[column] = y[column] / 2 + a.values[at] * static_cast<double>(row);
  });
  for (const Barriers barriers : {Barriers::automatic, Barriers::block, Barriers::manual}) {
    expect_outputs(kernel(R"(kernel k(A: csr<f64>[M, K]) -> (y: f64[K]) {
                               for j in 0..K { for i in A[:, j] { y[j] = y[j] / 2 + A[i, j] * i } }
                             })",
                          {.barriers = barriers}),
                   {{"A", a}}, {{"y", y}}, 1e-14);
  }
}

TEST_P(DeviceTables, PositionsOutsideTheRowsAreNoEntries) {
  const Matrix a = {2, 3, {1, 3, 4}, {99, 2, 0, 2, -5}, {9, 2, 4, 6, 9}};
  for (const bool deterministic : {false, true}) {
    expect_outputs(kernel(with_format(kColumnMeans, "csr"), {.deterministic = deterministic}),
                   {{"A", a}, {"x", vector_of(f32, {1, 10})}}, {{"y", {4, -7, 31}}});
  }
}

TEST_P(DeviceTables, ABadPatternIsStillAnError) {
  const Dense x = vector_of(f32, {1, 10});
  for (const bool deterministic : {false, true}) {
    const Kernel rows = kernel(with_format(kColumnMeans, "csr"), {.deterministic = deterministic});
    expect_refusal(rows, {{"A", Matrix{2, 3, {0, 1, 2}, {0, 3}, {1, 2}}}, {"x", x}}, Error::Kind::data,
                   {"'A'", "3"});
    expect_refusal(rows, {{"A", Matrix{2, 3, {0, 2, 1}, {0, 1}, {1, 2}}}, {"x", x}}, Error::Kind::data,
                   {"'A'", "offsets"});
    expect_refusal(kernel(with_format(kColumnMeans, "coo"), {.deterministic = deterministic}),
                   {{"A", Matrix{2, 3, {0, 2}, {0, 1}, {1, 2}, f32, Format::coo}}, {"x", x}},
                   Error::Kind::data, {"'A'", "2"});
  }
}

// ---- Scatters

constexpr const char* kScatterMean = R"(kernel k(to: i64[E], x: f32[E, F]) -> (y: f32[V, F], count: f32[V]) {
  count[to[e]] += 1
  y[to[e], f] += x[e, f] / count[to[e]]
})";

void expect_scatter_mean(const Kernel& kernel, int64_t items, int64_t targets, int64_t width) {
  const Dense to = random_indices(i64, {items}, targets);
  const Dense x = random_floats(f32, {items, width});
  Numbers count(targets);
  Numbers y(targets * width);
  for (int64_t e = 0; e < items; ++e) ++count[static_cast<size_t>(to[e])];
  for (int64_t at = 0; at < items * width; ++at) {
    const auto target = static_cast<int64_t>(to[at / width]);
    y[target * width + at % width] += x[at] / count[target];
  }
  const Call call(kernel, {{"to", to}, {"x", x}, {"V", targets}});
  call.run(Mode::Direct);
  call.expect({{"y", y}, {"count", count}}, 1e-5);
}

TEST_P(DeviceTables, ADeterministicScatterSortsByEveryDigit) {
  for (const int64_t targets : {1, 255, 256, 700})
    expect_scatter_mean(kernel(kScatterMean, {.deterministic = true}), 1500, targets, 2);
}

TEST_P(DeviceTables, ALargeScatterOfRowsIsGrouped) {
  if (target().kind != Target::Kind::cuda) GTEST_SKIP() << "it needs a size that only a GPU groups";
  for (const bool deterministic : {false, true})
    expect_scatter_mean(kernel(kScatterMean, {.deterministic = deterministic}), 140'000, 70'000, 64);
}

constexpr const char* kDeposit = R"(kernel k(x: f64[P], q: f64[P]) -> (rho: f64[G]) {
  rho[i64(abs(x[p]) * (G - 1))] += q[p]
})";

TEST_P(DeviceTables, TargetsMayBeComputedFromFloats) {
  const Dense x = random_floats(f64, {900});
  const Dense q = random_floats(f64, {900}, 2);
  Numbers rho(17);
  for (int64_t p = 0; p < 900; ++p) rho[static_cast<size_t>(std::abs(x[p]) * 16)] += q[p];
  expect_outputs(kernel(kDeposit, {.deterministic = true}), {{"x", x}, {"q", q}, {"G", 17}}, {{"rho", rho}});
  expect_refusal(kernel(kDeposit, {.deterministic = true}),
                 {{"x", vector_of(f64, {0, 2})}, {"q", vector_of(f64, {1, 1})}, {"G", 17}}, Error::Kind::data,
                 {"'rho'", "32"});
}

TEST_P(DeviceTables, OrFoundByAReduction) {
  const Dense x = random_floats(f32, {200, 5});
  Numbers y(5);
  for (int64_t row = 0; row < 200; ++row) {
    const auto first = x.values.begin() + row * 5;
    y[std::max_element(first, first + 5) - first] += x(row, 0);
  }
  expect_outputs(kernel("kernel k(x: f32[N, C]) -> (y: f32[C]) { y[argmax(x[i, c] for c)] += x[i, 0] }",
                        {.deterministic = true}),
                 {{"x", x}}, {{"y", y}});
}

constexpr const char* kByEdgeType = R"(kernel k(A: csr<f32>[M, K], kind: i64 like A, u: f32[M], x: f32[K, F])
    -> (y: f32[R, F]) {
  y[kind[i, j], f] += A[i, j] * u[i] * x[j, f]
})";

TEST_P(DeviceTables, OrReadAtTheEntriesOfAMatrix) {
  const Matrix a = uneven_matrix();
  const Dense kind = random_indices(i64, {std::ssize(a.indices)}, 3);
  const Dense u = random_floats(f32, {a.rows});
  const Dense x = random_floats(f32, {a.columns, 2}, 2);
  Numbers y(8);
  a.for_each([&](int64_t row, int64_t column, int64_t at) {
    for (int64_t f = 0; f < 2; ++f)
      y[static_cast<size_t>(kind[at]) * 2 + f] += a.values[at] * u[row] * x(column, f);
  });
  expect_outputs(kernel(kByEdgeType, {.deterministic = true}),
                 {{"A", a}, {"kind", kind}, {"u", u}, {"x", x}, {"R", 4}}, {{"y", y}});
}

// ---- Assignments

constexpr const char* kAssignInLoop =
    R"(kernel k(to: i64[E], from: i64[E], x: f32[N, F], inout y: f32[V, F]) {
  for e in 0..E { y[to[e], f] = x[from[e], f] }
})";

TEST_P(DeviceTables, TheLastAssignmentOfALoopWins) {
  const Dense to = random_indices(i64, {700}, 400);
  Dense from = random_indices(i64, {700}, 50, 2);
  const Dense x = random_floats(f32, {50, 3});
  const Dense before = random_floats(f32, {400, 3}, 2);
  Numbers y = before.values;
  for (int64_t at = 0; at < 2100; ++at)
    y[static_cast<size_t>(to[at / 3]) * 3 + at % 3] = x(static_cast<int64_t>(from[at / 3]), at % 3);
  expect_outputs(kernel(kAssignInLoop), {{"to", to}, {"from", from}, {"x", x}, {"y", before}}, {{"y", y}});

  const auto overwritten =
      std::ranges::find_if(to.values, [&](double at) { return std::ranges::count(to.values, at) > 1; });
  from.values[overwritten - to.values.begin()] = 50;
  expect_refusal(kernel(kAssignInLoop), {{"to", to}, {"from", from}, {"x", x}, {"y", before}},
                 Error::Kind::data, {"'x'", "50"});
}

// ---- Ragged tensors

constexpr const char* kScatterOfBlocks =
    R"(kernel k(n: i64[G], to: i64[g: G, n[g]], s: f32[G], x: f32[g: G, n[g], F]) -> (y: f32[50, F]) {
  y[to[g, p], f] += s[g] * x[g, p, f] + p
})";

TEST_P(DeviceTables, AScatterOfRaggedBlocksIsGrouped) {
  const Numbers lengths = {0, 300, 1, 0, 99};
  const Dense to = random_indices(i64, {400}, 50);
  const Dense scales = random_floats(f32, {5});
  const Dense x = random_floats(f32, {800}, 2);
  Numbers y(100);
  for (int64_t block = 0, at = 0; block < 5; ++block) {
    for (int64_t place = 0; place < static_cast<int64_t>(lengths[block]); ++place, ++at) {
      for (const int64_t f : {0, 1})
        y[static_cast<size_t>(to[at]) * 2 + f] += scales[block] * x[at * 2 + f] + static_cast<double>(place);
    }
  }
  Inputs inputs = {
      {"n", vector_of(i64, lengths)}, {"to", to}, {"s", scales}, {"x", x}, {"y", Dense{f32, {50, 2}}}};
  const Kernel in_order = kernel(kScatterOfBlocks, {.deterministic = true});
  expect_outputs(in_order, inputs, {{"y", y}});
  inputs["to"] = with_value(to, 399, 50);
  expect_refusal(in_order, inputs, Error::Kind::data, {"'y'", "50"});
}

constexpr const char* kBlockSums =
    R"(kernel k(n: i64[G], x: f32[g: G, n[g]]) -> (y: f32[G], z: f32[g: G, n[g]]) {
  y[g] = sum(x[g, p] for p)
  z[g, p] = x[g, p] - y[g]
})";

TEST_P(DeviceTables, FewBlocksOrManyAreFound) {
  for (const int64_t blocks : {3, 1100}) {
    Dense n = random_indices(i64, {blocks}, 4);
    n.values[1] = 1300;
    const Dense x = random_floats(f32, {static_cast<int64_t>(std::reduce(n.values.begin(), n.values.end()))});
    Numbers y;
    Numbers z;
    for (const double length : n.values) {
      const auto first = x.values.begin() + std::ssize(z);
      y.push_back(std::reduce(first, first + static_cast<int64_t>(length)));
      for (int64_t p = 0; p < static_cast<int64_t>(length); ++p) z.push_back(first[p] - y.back());
    }
    expect_outputs(kernel(kBlockSums), {{"n", n}, {"x", x}}, {{"y", y}, {"z", z}});
  }
}

TEST_P(DeviceTables, BlocksThatDoNotFillTheirTensorTouchNothing) {
  const Kernel doubles = kernel(
      "kernel k(m: i64[G], n: i64[G], inout x: f32[g: G, m[g], n[g]]) { x[g, i, j] = 2 * x[g, i, j] }");
  const auto expect_refused = [&](const Numbers& m, const Numbers& n, const std::string& words) {
    const Call call(
        doubles, {{"m", vector_of(i64, m)}, {"n", vector_of(i64, n)}, {"x", vector_of(f32, {1, 2, 3, 4})}});
    EXPECT_THAT([&] { call.run(Mode::Direct); }, testing::ThrowsMessage<Error>(HasSubstr(words)));
    call.expect({{"x", {1, 2, 3, 4}}});
  };
  expect_refused({2, 1000}, {2, 1000}, "'x' has 4 elements, but its blocks add up to 1000004");
  expect_refused({1, 1}, {2, 1}, "add up to 3");
  expect_refused({2, -1}, {2, 0}, "extent");
  expect_refused({2, 0x1p32}, {2, 0x1p32}, "overflows");
}

// ---- At large sizes

std::string steps_of(const std::string& text, const Job& job) {
  const ir::Module module = compiled_for(text, job);
  EXPECT_THAT(module.warnings, IsEmpty()) << text;
  EXPECT_TRUE(job.planned || ir::steps_of<ir::Inspection>(module.setup).empty()) << text;
  return ir::print(module);
}

TEST(LargeDeviceTables, WideRowsAreGroupedAndNarrowOnesKeepAtomics) {
  const auto scatter = [](int64_t items, int64_t width) {
    return steps_of(kScatterMean,
                    {.sizes = {{"E", items}, {"F", width}, {"V", items / 10}}, .planned = false});
  };
  EXPECT_THAT(scatter(1'000'000, 64), HasSubstr("fetch "));
  EXPECT_THAT(scatter(1'000'000, 8), Not(HasSubstr("fetch ")));
  EXPECT_THAT(scatter(10'000, 64), Not(HasSubstr("fetch ")));
  const auto product = [](int64_t width) {
    return steps_of(
        "kernel k(A: coo<f32>[M, K], B: f32[K, N]) -> (C: f32[M, N]) { C[i, k] = A[i, j] * B[j, k] }",
        {.sizes = {{"M", 100'000}, {"K", 100'000}, {"N", width}}, .density = 1e-4, .planned = false});
  };
  EXPECT_THAT(product(128), Not(HasSubstr("@atomic")));
  EXPECT_THAT(product(4), HasSubstr("@atomic"));
}

TEST(LargeDeviceTables, DotProductsWithALinesOwnRowCountTowardsGrouping) {
  const auto peaks = [](int64_t vertices, const std::string& term) {
    return steps_of(
        "kernel k(A: coo[M, M], x: f32[M, 64], y: f32[M, 64], w: f32[64] like A) -> (p: f32[M]) {"
        "  p[i] = max(sum(" +
            term + " for c) for j in A[i, :]) }",
        {.sizes = {{"M", vertices}}, .density = 1e-4, .planned = false});
  };
  EXPECT_THAT(peaks(100'000, "x[i, c] * y[j, c]"), Not(HasSubstr("@atomic")));
  EXPECT_THAT(peaks(100'000, "w[i, j, c] * y[j, c]"), HasSubstr("@atomic"));
  EXPECT_THAT(peaks(10'000, "x[i, c] * y[j, c]"), HasSubstr("@atomic"));
}

TEST(LargeDeviceTables, SeveralReductionsOverTheSameLinesShareAGrouping) {
  const auto steps = [](const std::string& term) {
    return steps_of(R"(kernel k(A: coo[M, M], s: f32[M], x: f32[M, 8]) -> (y: f32[M, 8]) {
                         let peak[i] = max(s[j] for j in A[i, :])
                         let total[i] = sum(exp(s[j] - peak[i]) for j in A[i, :])
                         y[i, c] = sum()" +
                        term + " * x[j, c] for j in A[i, :]) }",
                    {.sizes = {{"M", 100'000}}, .density = 1e-4, .planned = false});
  };
  EXPECT_THAT(steps("exp(s[j] - peak[i]) / total[i]"), Not(HasSubstr("@atomic")));
  EXPECT_THAT(steps("exp(s[j])"), HasSubstr("@atomic"));
}

TEST(LargeDeviceTables, AScheduleForTheAtomicsKeepsThem) {
  EXPECT_THAT(steps_of(R"(kernel k(to: i64[E], x: f32[E, 128]) -> (y: f32[V, 128]) {
                            y[to[e], f] += x[e, f]
                            schedule cuda { bind(e, block.x); bind(f, thread.x) }
                          })",
                       {.sizes = {{"E", 1'000'000}, {"V", 100'000}}, .planned = false}),
              Not(HasSubstr("fetch ")));
}

TEST(LargeDeviceTables, AScatterIntoARaggedTensorIsNotGrouped) {
  const std::string text = R"(kernel k(m: i32[G], at: i64[P], x: f32[P, F]) -> (y: f32[g: G, m[g], F]) {
    y[0, at[p], f] += x[p, f]
  })";
  const Job job = {.sizes = {{"G", 8}, {"P", 4'000'000}, {"F", 128}}, .planned = false};
  EXPECT_THAT(ir::print(compiled_for(text, job)), HasSubstr("@atomic"));
}

TEST(LargeDeviceTables, NothingRunsInOrder) {
  for (const bool planned : {false, true}) {
    const auto expect_parallel = [&](const std::string& text, Job job) {
      job.planned = planned;
      job.deterministic = true;
      EXPECT_THAT(steps_of(text, job), Not(HasSubstr("fetch ")));
    };
    expect_parallel(kScatterMean, {{{"E", 1'000'000}, {"F", 64}, {"V", 1000}}});
    expect_parallel(kDeposit, {.sizes = {{"P", 2'000'000}, {"G", 50'000}}, .constant = {"x"}});
    expect_parallel(kByEdgeType,
                    {.sizes = {{"M", 40'000}, {"K", 40'000}, {"F", 64}, {"R", 8}}, .constant = {"kind"}});
    expect_parallel(with_format(kColumnMeans, "coo"), {{{"M", 40'000}, {"K", 40'000}}});
    expect_parallel(example("grouped_gemm"), {{{"G", 44}}});
    expect_parallel(kAssignInLoop, {{{"E", 1'000'000}, {"N", 1000}, {"F", 4}, {"V", 1000}}});
  }
}

}  // namespace
}  // namespace sparloom::test
