// Sparse with sparse: what each construct means, worked out by hand.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cmath>

#include "sparloom/program.h"
#include "tests/frontend/sparse/entries.h"

namespace sparloom::test {
namespace {

const Entries kA = entries_of({{4, 0, 2}, {0, 0, 1}, {5, 3, 7}});
const Entries kB = entries_of({{0, 1, 1}, {2, 0, 0}, {0, -1, 0}});
// Those of kA, out of order, with 7 as 10 - 3.
const Entries kUntidyA = {
    {3, 3}, {{{2, 2}, 10}, {{0, 2}, 2}, {{2, 0}, 5}, {{0, 0}, 4}, {{2, 2}, -3}, {{1, 2}, 1}, {{2, 1}, 3}}};

class Sparse : public OnEveryTarget {
 protected:
  // `C` is a csr output unless `output` says otherwise. It is tried in every format of `A`, and with untidy
  // entries.
  static void for_each_call(const std::string& body, const std::string& output,
                            const std::function<void(const SparseOutputs&)>& check) {
    SCOPED_TRACE(body);
    for (const auto& [format, a, mode] : {std::tuple("csr", kA, Mode::Direct),
                                          {"csr", kUntidyA, Mode::Constant},
                                          {"csc", kUntidyA, Mode::Direct},
                                          {"coo", kUntidyA, Mode::Constant}}) {
      SCOPED_TRACE(fmt::format("{}, {}", format, name_of(mode)));
      const Kernel made = kernel(fmt::format(
          "kernel k(A: {}<f64>[N, N], B: csr<f64>[N, N]) -> (C: {}) {{\n{}\n}}", format, output, body));
      check(SparseCall(made, {{"A", a}, {"B", kB}}).run(mode));
    }
  }
  static void expect_matrix(const std::string& body, const std::vector<Entry>& expected) {
    for_each_call(body, "csr<f64>[N, N]",
                  [&](const SparseOutputs& got) { expect_entries(got.sparse.at("C"), expected); });
  }
  static void expect_dense(const std::string& body, const std::string& output, const Numbers& expected) {
    for_each_call(body, output,
                  [&](const SparseOutputs& got) { expect_close(got.dense.at("C"), expected, 1e-15); });
  }
  static void expect_in_each_mode(const std::string& text, const SparseInputs& inputs,
                                  const SparseOutputs& expected,
                                  const std::vector<std::string>& constant = {}) {
    const Kernel made = kernel(text);
    for (const Mode mode : kModes) {
      SCOPED_TRACE(name_of(mode));
      const SparseOutputs got = SparseCall(made, inputs).run(mode, constant);
      for (const auto& [name, values] : expected.dense) expect_close(got.dense.at(name), values, 1e-15);
      for (const auto& [name, entries] : expected.sparse) expect_entries(got.sparse.at(name), entries);
    }
  }
};
SPARLOOM_ON_EVERY_TARGET(Sparse);

TEST_P(Sparse, ASumIsAUnionAndAProductAnIntersection) {
  expect_matrix("C[i, j] = A[i, j] - 2 * B[i, j]", {{{0, 0}, 4},
                                                    {{0, 1}, -2},
                                                    {{0, 2}, 0},
                                                    {{1, 0}, -4},
                                                    {{1, 2}, 1},
                                                    {{2, 0}, 5},
                                                    {{2, 1}, 5},
                                                    {{2, 2}, 7}});
  expect_matrix("C[i, j] = A[i, j] * B[i, j]", {{{0, 2}, 2}, {{2, 1}, -3}});
  expect_matrix("C[i, j] = A[j, i] * A[j, i] if i == 2", {{{2, 0}, 4}, {{2, 1}, 1}, {{2, 2}, 49}});
}

TEST_P(Sparse, AProductHasThePlacesThatItsTermsReach) {
  expect_matrix("C[i, k] = A[i, j] * B[j, k]",
                {{{0, 1}, 2}, {{0, 2}, 4}, {{1, 1}, -1}, {{2, 0}, 6}, {{2, 1}, -2}, {{2, 2}, 5}});
  expect_matrix("C[i, k] = min(A[i, j] + B[j, k] for j in A[i, :] & B[:, k])",
                {{{0, 1}, 1}, {{0, 2}, 5}, {{1, 1}, 0}, {{2, 0}, 5}, {{2, 1}, 6}, {{2, 2}, 6}});
  expect_matrix("let p[i, k] = A[i, j] * B[j, k]\n C[i, k] = p[i, k] if abs(p[i, k]) > 3",
                {{{0, 2}, 4}, {{2, 0}, 6}, {{2, 2}, 5}});
  expect_matrix("C[a, b] = B[i, a] * A[i, j] * B[j, b]",
                {{{0, 1}, -2}, {{1, 0}, -6}, {{1, 1}, 4}, {{1, 2}, -1}, {{2, 1}, 2}, {{2, 2}, 4}});
}

TEST_P(Sparse, LaterStatementsAddToAPatternReplaceItOrReadIt) {
  expect_matrix("C[i, j] = A[i, j] if j < i\n C[i, j] = B[i, j] if j > i",
                {{{0, 1}, 1}, {{0, 2}, 1}, {{2, 0}, 5}, {{2, 1}, 3}});
  expect_matrix("C[i, j] = A[i, j]\n C[i, j] = B[i, j] * C[j, i]", {{{0, 2}, 5}, {{2, 1}, -1}});
  expect_matrix(
      "C[i, j] = B[i, j]\n C[i, i] += sum(C[i, j] for j)",
      {{{0, 0}, 2}, {{0, 1}, 1}, {{0, 2}, 1}, {{1, 0}, 2}, {{1, 1}, 2}, {{2, 1}, -1}, {{2, 2}, -1}});
  expect_matrix("C[i, j] = B[i, j]\n for i in 0..N { for j in C[i, :] { C[i, j] *= A[i, i] } }",
                {{{0, 1}, 4}, {{0, 2}, 4}, {{1, 0}, 0}, {{2, 1}, -7}});
  expect_matrix("C[i, j] = B[i, j]\n let old[i, j] = C[i, j]\n C[i, j] = A[i, j]\n C[i, j] *= old[i, j]",
                {{{0, 2}, 2}, {{2, 1}, -3}});
  expect_matrix("let peak = max(max(A[i, j] for j) for i)\n C[i, j] = A[i, j] if A[i, j] > peak - 3",
                {{{2, 0}, 5}, {{2, 2}, 7}});
  expect_matrix("", {});
}

TEST_P(Sparse, AReadOutsideAWalkIsTheSumOfTheEntriesThere) {
  expect_dense("C[i] = 1 / A[i, i]", "f64[N]", {0.25, 0, 1.0 / 7});
  expect_dense("C[i] = exp(A[i, N - 1 - i] - 2)", "f64[N]", {1, std::exp(-2), std::exp(3)});
  expect_dense("C[] = A[i, j] * A[j, k] * B[i, k]", "f64[]", {6 + 8 + 14 + 10 - 21});
  expect_dense("C[i, k] = 1 + sum(A[i, j] * B[j, k] for j)", "f64[N, N]", {1, 3, 5, 1, 0, 1, 7, -1, 6});
  expect_dense("C[i, k] = A[i, j] * B[j, k]", "f64 like B", {2, 4, 0, -2});
  expect_dense("C[i] = mean(A[i, j] for j in A[i, :] | B[i, :])", "f64[N]", {2, 0.5, 5});
}

TEST_P(Sparse, AUnionIsTakenInRisingOrder) {
  expect_dense("for i in 0..N { for j in B[i, :] | A[:, i] { C[i] = 10 * C[i] + j + 1 } }", "f64[N]",
               {123, 13, 123});
}

TEST_P(Sparse, WhatIsAbsentAddsNothingEvenTimesInfinity) {
  expect_in_each_mode(
      "kernel k(A: csr<f64>[N, N], B: csr<f64>[N, N], x: f64[N]) -> (y: f64[N], z: f64[N], w: f64[N]) {\n"
      "y[i] = A[i, i] * x[i]\n z[i] = sum(A[i, j] * B[i, j] for j) * x[i]\n w[i] = (A[i, 1] + B[i, 1]) * "
      "x[i] }",
      {{"A", kA}, {"B", kB}, {"x", vector_of(f64, {1, INFINITY, 2})}},
      {{{"y", {4, 0, 14}}, {"z", {2, 0, -6}}, {"w", {1, 0, 4}}}});
}

TEST_P(Sparse, NorDoesItInAChainThatIsRegroupedThroughVectors) {
  // The middle row of `B` is empty, so the first row of `B B` is too.
  expect_in_each_mode(
      "kernel k(A: csr<f64>[N, N], B: csr<f64>[N, N], x: f64[N]) -> (y: f64[N], z: f64[N]) {\n"
      "y[i] = A[j, i] * B[j, k] * B[l, k] * x[l]\n z[i] = A[i, j] * B[j, k] * B[k, l] * x[l] * A[i, i] }",
      {{"A", entries_of({{2, 0, 1}, {INFINITY, 0, 0}, {INFINITY, 0, 3}})},
       {"B", entries_of({{0, 1, 0}, {0, 0, 0}, {0, 0, 2}})},
       {"x", vector_of(f64, {1, 1, 1})}},
      {{{"y", {INFINITY, 0, 13}}, {"z", {8, 0, 36}}}});
}

TEST_P(Sparse, ALoopSeesTheValuesThatItHasWritten) {
  // An incomplete LU factorisation.
  const std::string text = R"(kernel k(inout A: csr<f64>[N, N]) {
    for i in 0..N { for k in A[i, :] { if k < i {
      A[i, k] = A[i, k] / A[k, k]
      for j in A[i, :] { if j > k { A[i, j] -= A[i, k] * A[k, j] } }
    } } }
  })";
  expect_in_each_mode(text, {{"A", entries_of({{2, 1, 0}, {4, 6, 1}, {2, 9, 5}})}},
                      {{{"A", {2, 1, 2, 4, 1, 1, 2, 3}}}});
}

TEST_P(Sparse, AFilterKeepsADenseStatementFromItsIndices) {
  expect_in_each_mode(
      "kernel k(to: i32[E], v: f32[E], inout y: f32[N]) { y[to[e]] += v[e] if to[e] >= 0\n y[i] = 0 if y[i] "
      "> 9 }",
      {{"to", vector_of(i32, {1, -1, 1, 2})},
       {"v", vector_of(f32, {1, 2, 3, 10})},
       {"y", vector_of(f32, {1, 1, 1})}},
      {{{"y", {1, 5, 0}}}});
}

TEST_P(Sparse, SeveralMatricesAreAssembledInOneLoop) {
  const std::string text =
      R"(kernel k(ends: i32[E, 2], w: f32[E]) -> (L: csc<f32>[N, N], P: coo<i32>[N, N], total: f32[]) {
    for e in 0..E {
      let a = ends[e, 0]
      let b = ends[e, 1]
      total[] += w[e]
      if a != b { L[a, b] -= w[e]; L[a, a] += w[e]; P[b, a] = e }
    }
  })";
  expect_in_each_mode(
      text,
      {{"ends", Dense{i32, {4, 2}, {2, 0, 1, 1, 2, 0, 0, 1}}}, {"w", vector_of(f32, {1, 2, 4, 8})}, {"N", 3}},
      {{{"total", {15}}},
       {{"L", {{{0, 0}, 8}, {{0, 1}, -8}, {{2, 0}, -5}, {{2, 2}, 5}}}, {"P", {{{0, 2}, 2}, {{1, 0}, 3}}}}},
      {"ends"});
}

TEST_P(Sparse, TakesEveryElementType) {
  for (const char* type : {"f16", "bf16", "f32", "i8", "u16", "i32", "i64"}) {
    expect_in_each_mode(fmt::format("kernel k(A: csr<{0}>[N, N]) -> (C: csr<{0}>[N, N], d: {0}[N]) {{ C[i, "
                                    "k] = A[i, j] * A[j, k] if i == 1\n"
                                    "d[i] = A[i, i] * A[i, i] }}",
                                    type),
                        {{"A", kA}},
                        {{{"d", {16, 0, 49}}}, {{"C", {{{1, 0}, 5}, {{1, 1}, 3}, {{1, 2}, 7}}}}});
  }
  const Entries links = {{3, 3}, {{{0, 1}, 1}, {{0, 1}, 1}, {{1, 2}, 1}, {{1, 0}, 0}}};
  expect_in_each_mode(
      "kernel k(A: coo<bool>[N, N]) -> (C: csr<bool>[N, N], n: i64[]) { C[i, k] = max(A[i, j] and A[j, k] "
      "for j)\n n[] = i64(A[0, 1]) }",
      {{"A", links}}, {{{"n", {1}}}, {{"C", {{{0, 0}, 0}, {{0, 2}, 1}, {{1, 1}, 0}}}}});
}

TEST_P(Sparse, AnExtentPast32BitsGetsWideIndicesAndNoDenseLine) {
  constexpr int64_t kFar = int64_t{1} << 40;
  const Entries wide = {{3, kFar}, {{{0, kFar - 1}, 2}, {{0, 5}, 1}, {{2, kFar - 1}, 3}}, i64};
  expect_in_each_mode(
      "kernel k(A: csr<f64>[M, M], B: csr<f64>[M, N]) -> (C: csr<f64>[M, N]) { C[i, k] = A[i, j] * B[j, k] "
      "if i == 0 }",
      {{"A", kA}, {"B", wide}}, {{}, {{"C", {{{0, 5}, 4}, {{0, kFar - 1}, 14}}}}});
}

TEST_P(Sparse, BlocksAreReadAsElements) {
  // Two blocks of 2 x 3 in the second row of blocks, the right one first.
  Entries blocks = {{4, 6}};
  for (int64_t at = 0; at < 12; ++at)
    blocks.list.push_back({{2 + at % 6 / 3, (at < 6 ? 3 : 0) + at % 3}, static_cast<double>(at + 1)});
  const std::string text =
      R"(kernel k(A: bsr<f32, 2, 3>[M, K], x: f32[K]) -> (y: f32[M], z: f32[K], at: i64[M], S: f32[2] like A, C: csr<f32>[M, K]) {
    y[i] = A[i, j] * x[j]
    z[j] = A[i, j] * A[3, j]
    at[i] = argmin(A[i, j] for j in A[i, :])
    S[i, j, h] = select(h == 0, i, j)
    C[i, j] = A[i, j] if j == 4
  })";
  expect_in_each_mode(text, {{"A", blocks}, {"x", vector_of(f32, {1, 0, 0, 0, 0, 10})}},
                      {{{"y", {0, 0, 37, 70}},
                        {"z", {170, 209, 252, 20, 35, 54}},
                        {"at", {-1, -1, 3, 3}},
                        {"S", {2, 3, 2, 4, 2, 5, 3, 3, 3, 4, 3, 5, 2, 0, 2, 1, 2, 2, 3, 0, 3, 1, 3, 2}}},
                       {{"C", {{{2, 4}, 2}, {{3, 4}, 5}}}}});
}

TEST_P(Sparse, ACooTensorHasUpToEightAxes) {
  const Entries cube = {{2, 3, 2}, {{{1, 2, 0}, 3}, {{0, 1, 1}, 2}, {{1, 2, 0}, -5}, {{1, 0, 1}, 1}}};
  const std::string text =
      R"(kernel k(T: coo<f64>[I, J, K], w: f64[K]) -> (y: f64[J], z: f64[I], n: f64[], R: f64 like T, C: csr<f64>[I, J]) {
    y[j] = T[i, j, k] * w[k]
    z[i] = abs(sum(sum(T[i, j, k] for j) for k))
    n[] = sum(sum(sum(abs(T[i, j, k]) for i) for j) for k)
    R[i, j, k] = T[i, j, k] - w[k] * j
    C[i, j] = T[i, j, k] * w[k]
  })";
  const Kernel made = kernel(text);
  for (const Mode mode : kModes) {
    const SparseOutputs got = SparseCall(made, {{"T", cube}, {"w", vector_of(f64, {1, 10})}}).run(mode);
    EXPECT_THAT(got.dense, testing::ElementsAre(
                               testing::Pair("R", Numbers{1, -8, -7, 1}), testing::Pair("n", Numbers{5}),
                               testing::Pair("y", Numbers{10, 20, -2}), testing::Pair("z", Numbers{2, 1})));
    expect_entries(got.sparse.at("C"), {{{0, 1}, 20}, {{1, 0}, 10}, {{1, 2}, -2}});
  }
  expect_in_each_mode(
      "kernel k(v: coo<f64>[N], T: coo<f64>[N, N, N, N, N, N, N, N]) -> (y: f64[N], z: f64[N]) {\n"
      "y[i] = 2 * v[i]\n z[h] = T[a, b, c, d, e, f, g, h] }",
      {{"v", Entries{{3}, {{{2}, 4}}}},
       {"T", Entries{{3, 3, 3, 3, 3, 3, 3, 3}, {{{0, 1, 2, 0, 1, 2, 0, 1}, 6}}, i64}}},
      {{{"y", {0, 0, 8}}, {"z", {0, 6, 0}}}});
}

// To search the whole list for each look-up would take billions of steps.
TEST_P(Sparse, ACooTensorIsSearchedByTheCoordinatesThatAreKnown) {
  const int64_t n = target().kind == Target::Kind::sim ? 3000 : 200000;
  Entries untidy = {{n, n, n}};
  SparseOutputs expected = {{{"y", {}}, {"z", {}}, {"n", {static_cast<double>(2 * n)}}}};
  for (int64_t at = n; at-- > 0;) {
    untidy.list.push_back({{at, (at + 1) % n, at}, 5});
    untidy.list.push_back({{at, (at + 1) % n, at}, -3});
    expected.dense["y"].push_back(2);
    expected.dense["z"].push_back(4);
  }
  expect_in_each_mode(R"(kernel k(T: coo<f64>[N, N, N]) -> (y: f64[N], z: f64[N], n: f64[]) {
    for i in 0..N { y[i] = T[i, (i + 1) % N, i] }
    z[a] = T[a, b, c] * T[b, d, e]
    n[] = sum(sum(sum(abs(T[i, j, k]) for i) for j) for k)
  })",
                      {{"T", untidy}}, expected);
}

TEST_P(Sparse, LongAndManyLinesComeInBatches) {
  // Its square is dense. On a CPU, the first row alone has more candidates than a batch.
  const int64_t n = target().kind == Target::Kind::sim ? 30 : 600;
  Entries star = {{n, n}};
  std::vector<Entry> expected;
  for (int64_t at = 0; at < n * n; ++at) {
    const int64_t row = at / n;
    const int64_t column = at % n;
    if (row == 0 || column == 0 || column % 2 == row % 2) star.list.push_back({{row, column}, 1});
  }
  for (int64_t at = 0; at < n * n; ++at) {
    const int64_t row = at / n;
    const int64_t column = at % n;
    const auto others = [&](int64_t line) { return line % 2 == 0 ? n / 2 - 1 : n / 2; };
    const int64_t paths = row == 0 && column == 0   ? n
                          : row == 0 || column == 0 ? 1 + others(row + column)
                                                    : 1 + (row % 2 == column % 2 ? others(row) : 0);
    expected.push_back({{row, column}, static_cast<double>(paths)});
  }
  for (const int threads : {1, 3}) {
    const Kernel square =
        kernel("kernel k(A: csr<f32>[N, N]) -> (C: csr<f32>[N, N]) { C[i, k] = A[i, j] * A[j, k] }",
               {.threads = threads});
    expect_entries(SparseCall(square, {{"A", star}}).run(Mode::Direct).sparse.at("C"), expected);
  }
}

TEST_P(Sparse, BadIndicesAreReported) {
  const auto expect_fault = [](const std::string& text, const SparseInputs& inputs,
                               const std::vector<std::string>& words) {
    for (const Mode mode : {Mode::Direct, Mode::Constant})
      expect_error(Error::Kind::data, words, [&] { SparseCall(kernel(text), inputs).run(mode); });
  };
  const Dense beyond = vector_of(i32, {0, 3});
  expect_fault("kernel k(A: csr<f64>[N, N], at: i32[E]) -> (y: f64[E]) { y[e] = A[0, at[e]] }",
               {{"A", kA}, {"at", beyond}}, {"index 3", "axis 1 of 'A'"});
  expect_fault("kernel k(at: i32[E]) -> (C: csr<f64>[3, 3]) { C[0, at[e]] += 1 }", {{"at", beyond}},
               {"index 3", "axis 1 of 'C'"});
  expect_fault("kernel k(at: i32[E]) -> (C: csr<f64>[3, 3]) { C[at[e], 0] += 1 }", {{"at", beyond}},
               {"index 3", "axis 0 of 'C'"});
  expect_fault("kernel k(A: csr<f64>[N, N]) -> (C: csr<f64>[N, N]) { C[i, k] = A[i, j] * A[j, k] }",
               {{"A", Entries{{2, 2}, {{{0, 2}, 1}}}}}, {"'A'", "2"});
  expect_fault("kernel k(T: coo<f64>[N, N, N]) -> (y: f64[N]) { y[i] = T[i, j, k] }",
               {{"T", Entries{{2, 2, 2}, {{{2, 0, 0}, 1}}}}}, {"coordinates of 'T'", "axis 0"});
}

TEST(SparseLanguage, RefusesWhatHasNoMeaning) {
  const auto expect_refused = [](const std::string& signature, const std::string& body,
                                 const std::vector<std::string>& words) {
    expect_error(Error::Kind::kernel, words, [&] {
      compile(parse(fmt::format("kernel k{} {{\n{}\n}}", signature, body)), Target::sim()).explain();
    });
  };
  const std::string usual = "(A: csr<f32>[N, N], X: f32[N, N]) -> (C: csr<f32>[N, N])";
  expect_refused(usual, "C[i, j] = A[i, j] + 1", {"present everywhere", "dense", "filter"});
  expect_refused(usual, "C[i, j] = exp(A[i, j])", {"present everywhere"});
  expect_refused(usual, "C[i, j] += X[i, j]", {"present everywhere"});
  expect_refused(usual, "C[i, k] = A[i, j] * A[j, k] if j > 0", {"'j' is not on the left", "sum("});
  expect_refused(usual, "for t in 0..3 { C[i, k] = C[i, j] * A[j, k] }", {"both reads 'C'"});
  expect_refused(usual, "local at: i64\n for e in 0..N { C[at, e] += 1; at = i64(X[e, e]) }",
                 {"depend on 'at'"});
  expect_refused(usual, "for t in 0..3 { temp T: csr<f32>[N, N] }", {"inside a loop"});
  expect_refused("(A: csr<f32>[M, K]) -> (y: f32[M])", "y[i] = sum(1 for j in A[i, :] & A[:, i])",
                 {"different extents"});
  expect_refused("(inout A: csr<f32>[N, N])", "A[0, 0] = 1", {"written outside a walk"});
  expect_refused("() -> (C: csr<f32>[N, N], S: f32 like C)", "", {"pattern of 'C' is new"});
  expect_refused("() -> (C: bsr<f32, 2, 2>[N, N])", "", {"cannot be bsr"});
  expect_refused("() -> (C: coo<f32>[N, N, N])", "", {"2 axes"});
  expect_refused("(A: bsr<f32, 0, 2>[N, N])", "", {"from 1 to"});
  expect_refused("(A: bsr<f32>[N, N])", "", {"bsr<f32, 3, 3>"});
  expect_error(Error::Kind::kernel, {"no gradient yet", "new pattern"},
               [&] { gradient(parse("kernel k" + usual + "{ C[i, j] = A[i, j] }"), {"A"}); });
}

TEST(SparseLanguage, TheDslHasItAll) {
  const Size n("N");
  const Index i("i"), j("j"), k("k");
  Program program("k");
  const Tensor a = program.input("A", bsr(f64, 1, 1), {n, n});
  const Tensor b = program.input("B", csr(f64), {n, n});
  const Tensor c = program.output("C", csr(f64), {n, n});
  c(i, k).where(i > 0).where(k < 2) = max(a(i, j) * b(j, k), over(j, a.row(i) & b.column(k)));
  expect_entries(
      SparseCall(compile(program, Target::sim()), {{"A", kA}, {"B", kB}}).run(Mode::Direct).sparse.at("C"),
      {{{1, 1}, -1}, {{2, 0}, 6}, {{2, 1}, 5}});
}

}  // namespace
}  // namespace sparloom::test
