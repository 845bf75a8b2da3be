// New patterns whose lines have the sizes that choose each way of finding and filling them.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include "sparloom/program.h"
#include "tests/frontend/sparse/entries.h"
#include "tests/support/dice.h"

namespace sparloom::test {
namespace {

using Cells = std::map<std::vector<int64_t>, double>;
using testing::HasSubstr;
using testing::Not;

std::vector<Entry> listed(const Cells& cells) {
  std::vector<Entry> entries;
  for (const auto& [place, value] : cells) entries.push_back({place, value});
  return entries;
}

// A row of a product, with so many terms that each bring a row of so many columns, from a stretch of them.
struct Row {
  int64_t terms = 0;
  int64_t each = 0;
  int64_t first = 0;
  int64_t stretch = 1;
};

class LineWork : public OnEveryTarget {
 protected:
  // Small whole numbers, whose sums are exact.
  double value() { return static_cast<double>(dice_.between(1, 9)); }

  // Only the columns that are no multiple of 7 count, so some candidates are none.
  void expect_product(int64_t extent, const std::vector<Row>& rows,
                      const std::vector<Mode>& modes = {Mode::Direct}) {
    Cells a;
    Cells b;
    Cells expected;
    int64_t inner = 0;
    for (int64_t line = 0; line < std::ssize(rows); ++line) {
      const Row& row = rows[line];
      for (int64_t term = 0; term < row.terms; ++term, ++inner) {
        const double factor = a[{line, inner}] = value();
        for (int64_t count = 0; count < row.each;) {
          const int64_t column = row.first + dice_.between(0, row.stretch - 1);
          const auto [entry, is_new] = b.insert({{inner, column}, value()});
          if (is_new && column % 7 != 0) expected[{line, column}] += factor * entry->second;
          count += is_new ? 1 : 0;
        }
      }
    }
    const SparseCall call(kernel("kernel k(A: csr<f64>[M, K], B: csr<f64>[K, N]) -> (C: csr<f64>[M, N]) {\n"
                                 "C[i, k] = A[i, j] * B[j, k] if k % 7 != 0 }"),
                          {{"A", Entries{{std::ssize(rows), inner}, listed(a)}},
                           {"B", Entries{{inner, extent}, listed(b), extent > INT32_MAX ? i64 : i32}}});
    for (const Mode mode : modes) expect_entries(call.run(mode).sparse.at("C"), listed(expected));
  }

  Cells drawn(int64_t rows, int64_t columns, int64_t count) {
    Cells cells;
    while (std::ssize(cells) < count)
      cells[{dice_.between(0, rows - 1), dice_.between(0, columns - 1)}] = value();
    return cells;
  }

  Dice dice_{1};
};
SPARLOOM_ON_EVERY_TARGET(LineWork);

TEST_P(LineWork, ShortLinesAreHashed) {
  expect_product(1 << 30, {{},
                           {1, 1, 7},
                           {4, 4, 0, 9},
                           {1, 17, 0, 99},
                           {3, 0},
                           {40, 3, 5, 60},
                           {2, 256, 0, 1 << 30},
                           {16, 32, 0, 40},
                           {}});
}

TEST_P(LineWork, LongLinesOfANarrowMatrixAreMarked) {
  expect_product(3000, {{1, 513, 0, 3000}, {2, 3, 0, 9}, {9, 300, 2700, 300}, {600, 1, 14}});
}

TEST_P(LineWork, SoAreThoseOfAWideOneThatKeepToAFewWindows) {
  expect_product(1 << 30, {{3, 200, 123456789, 40000}, {4, 500, 1 << 29, 100000}, {600, 1, 14}});
}

TEST_P(LineWork, OthersAreSortedInRunsAndMerged) {
  expect_product(1 << 30, {{3, 200, 0, 1 << 30}, {2, 3, 0, 9}, {2, 2100, 0, 1 << 22}, {3, 5500, 0, 1 << 22}});
}

TEST_P(LineWork, EachWayTakesWideCoordinates) {
  constexpr int64_t kFar = int64_t{1} << 40;
  expect_product(kFar, {{5, 9, 0, kFar}, {3, 200, kFar - 900, 900}, {2, 2100, 0, kFar}});
}

TEST_P(LineWork, ALongLineIsCutIntoTilesAndManyTermsShareABlock) {
  expect_product(900,
                 {{127, 2, 0, 900}, {300, 6, 0, 900}, {33, 40, 0, 900}, {129, 3, 1, 6}, {2, 700, 0, 900}},
                 {Mode::Direct, Mode::Planned});
}

TEST_P(LineWork, AFewLinesOfVeryManyTermsGetLargerBlocks) {
  expect_product(900, {{2100, 2, 0, 900}, {5, 80, 0, 900}});
}

TEST_P(LineWork, ManyShortLinesTakeAPartOfAWarpEach) {
  std::vector<Row> rows(40, {2, 3, 0, 9});
  rows[7] = {12, 12, 0, 900};
  rows[8] = {};
  expect_product(900, rows, {Mode::Direct, Mode::Planned});
}

TEST_P(LineWork, SortedLinesAreUnited) {
  // Enough entries for several blocks of the scan, each of several rounds.
  const Extents shape = {90, 700};
  const Cells a = drawn(60, 700, 900);
  const Cells b = drawn(90, 300, 9000);
  const Cells d = drawn(1, 700, 500);
  Cells expected = a;
  for (const auto& [place, value] : b) expected[place] -= value;
  for (const auto& [place, value] : d) expected[place] += 2 * value;
  const Kernel made = kernel(
      "kernel k(A: csr<f32>[M, N], B: csr<f32>[M, N], D: csr<f32>[M, N]) -> (C: csr<f32>[M, N]) {\n"
      "C[i, j] = A[i, j] - B[i, j] + 2 * D[i, j] }");
  const SparseCall call(made, {{"A", Entries{shape, listed(a), i64}},
                               {"B", Entries{shape, listed(b)}},
                               {"D", Entries{shape, listed(d)}}});
  expect_entries(call.run(Mode::Direct).sparse.at("C"), listed(expected));
  EXPECT_THAT(made.explain(call.arguments()), Not(HasSubstr("k_list_C")));
}

TEST_P(LineWork, AProductHasTheSameBitsOnEveryRunWithNoAtomicSum) {
  Cells a = drawn(3, 200, 450);
  Cells b = drawn(200, 20, 1500);
  for (Cells* cells : {&a, &b}) {
    for (auto& [place, value] : *cells) value = 1 / (value + static_cast<double>(place[0] + place[1]));
  }
  const Kernel made = kernel(
      "kernel k(A: csr<f64>[M, K], B: csr<f64>[K, N]) -> (C: csr<f64>[M, N]) { C[i, k] = A[i, j] * B[j, k] }",
      {.deterministic = true});
  const SparseCall call(made, {{"A", Entries{{3, 200}, listed(a)}}, {"B", Entries{{200, 20}, listed(b)}}});
  const std::vector<Entry> first = call.run(Mode::Direct).sparse.at("C");
  EXPECT_EQ(call.run(Mode::Direct).sparse.at("C"), first);
  EXPECT_EQ(call.run(Mode::Planned).sparse.at("C"), first);
  if (target().kind != Target::Kind::cpu) {
    EXPECT_THAT(made.explain(call.arguments()), HasSubstr("k_tile_C"));
  }
}

TEST_P(LineWork, AssemblyAddsItsTermsInOneOrderWithNoPlan) {
  // Their sum depends on their order.
  Numbers terms;
  for (int at = 0; at < 100; ++at) terms.insert(terms.end(), {1e30, 1, -1e30});
  const auto sum_of = [&](const CompileOptions& options) {
    const Kernel made =
        kernel("kernel k(at: i32[E], v: f32[E]) -> (C: csr<f32>[2, 2]) { C[at[e], 1] += v[e] }", options);
    const SparseCall call(made,
                          {{"at", vector_of(i32, Numbers(terms.size(), 1))}, {"v", vector_of(f32, terms)}});
    const std::string explained = made.explain(call.arguments());
    EXPECT_THAT(explained.substr(explained.rfind("with no plan")), Not(HasSubstr("uses atomics")));
    return call.run(Mode::Direct).sparse.at("C");
  };
  EXPECT_EQ(sum_of({}), sum_of({.deterministic = true}));
}

TEST_P(LineWork, AProductNeedsNoWrittenBarriers) {
  const Kernel made =
      kernel("kernel k(A: csr<f64>[N, N]) -> (C: csr<f64>[N, N]) { C[i, k] = A[i, j] * A[j, k] }",
             {.barriers = Barriers::manual});
  expect_entries(SparseCall(made, {{"A", entries_of({{1, 2}, {0, 3}})}}).run(Mode::Direct).sparse.at("C"),
                 {{{0, 0}, 1}, {{0, 1}, 8}, {{1, 1}, 9}});
}

TEST(BlockProduct, TakesNoLaunchToZeroItsOutput) {
  const auto launches = [](const std::string& body) {
    return compile(parse(fmt::format("kernel k(A: bsr<f32, 3, 3>[M, K], x: f32[K]) -> (y: f32[M]) {{ {} }}",
                                     body)),
                   Target::sim())
        .explain();
  };
  EXPECT_THAT(launches("y[i] = A[i, j] * x[j]"), Not(HasSubstr("zero_y")));
  EXPECT_THAT(launches("y[i] += A[i, j] * x[j]"), HasSubstr("zero_y"));
}

}  // namespace
}  // namespace sparloom::test
