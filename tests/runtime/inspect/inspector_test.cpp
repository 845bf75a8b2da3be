#include "runtime/inspect/inspector.h"

#include <gmock/gmock.h>

#include "ir/build.h"

namespace sparloom::inspect {
namespace {

using ir::Type;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;
using Values = std::vector<int64_t>;

Integers integers(const Values& values, Type type = Type::I64) {
  Integers result(type, std::ssize(values));
  for (int64_t at = 0; at < result.size(); ++at) result.set(at, values[at]);
  return result;
}

Values values_of(const Integers& array) {
  return array.visit([](auto elements) { return Values(elements.begin(), elements.end()); });
}

ir::Buffer table(Type type = Type::I32) { return ir::make_buffer("table", type, ir::Space::Global); }

Pattern pattern(ir::SparseFormat format, const Values& offsets, const Values& indices,
                Type type = Type::I64) {
  return {{"A", {}, format, 3, 4, std::ssize(indices)}, integers(offsets), [=](int64_t begin, int64_t end) {
            return integers({indices.begin() + begin, indices.begin() + end}, type);
          }};
}

// Junk lies before and after its rows, which hold columns {3, 0, 3}, {} and {0}.
Pattern with_junk() { return pattern(ir::SparseFormat::Csr, {1, 4, 4, 5}, {-9, 3, 0, 3, 0, 99}); }

TEST(Inspections, GroupingKeepsStoredOrderAndSkipsJunk) {
  Pattern csr = with_junk();
  csr.validate_offsets();
  csr.validate_indices();
  const GroupedEntries columns = group_entries({0, 0, table(), table(), table(Type::I64)}, csr, Type::I64);
  EXPECT_THAT(values_of(columns.offsets), ElementsAre(0, 2, 2, 2, 4));
  EXPECT_THAT(values_of(columns.indices), ElementsAre(0, 2, 0, 0, 0, 0));
  EXPECT_THAT(values_of(columns.positions), ElementsAre(2, 4, 1, 3, 0, 0));
  EXPECT_EQ(csr.statistics(0), (ir::LineStatistics{.longest = 2, .empty = 2, .deviation = 1}));
  EXPECT_THAT(values_of(expand_lines({{}, table()}, csr.offsets(), 6)), ElementsAre(-1, 0, 0, 0, 2, -1));

  Pattern coo = pattern(ir::SparseFormat::Coo, {2, 0, 2, 0}, {1, 3, 0, 2});
  const GroupedEntries rows = group_entries({0, 1, table(), table(), table()}, coo, Type::I64);
  EXPECT_THAT(values_of(rows.offsets), ElementsAre(0, 2, 2, 4));
  EXPECT_THAT(values_of(rows.indices), ElementsAre(3, 2, 1, 0));
  EXPECT_THAT(values_of(rows.positions), ElementsAre(1, 3, 0, 2));
}

TEST(Inspections, ABadIndexIsFoundAnywhereInALongArray) {
  for (const Type type : {Type::I32, Type::I64}) {
    for (const int64_t bad : {4, -1, INT32_MIN, INT32_MAX}) {
      for (const int at : {0, 1023, 1024, 2999}) {
        Values indices(3000, 3);
        indices[at] = bad;
        EXPECT_THAT(
            [&] { pattern(ir::SparseFormat::Csr, {0, 0, 0, 3000}, indices, type).validate_indices(); },
            ThrowsMessage<ir::UserError>(HasSubstr("position " + std::to_string(at) +
                                                   " of its indices holds " + std::to_string(bad))));
      }
    }
  }
}

TEST(Inspections, LinesAreCutEvenlyAndSortedInWindows) {
  const Integers offsets = integers({0, 1, 8, 8, 11});
  const Pieces cut = cut_lines({{}, 3, 0, 0, table(), table()}, offsets);
  EXPECT_EQ(values_of(cut.pieces),
            (Values{0, 0, 1, -1, 1, 1, 4, 0, 1, 4, 6, 1, 1, 6, 8, 2, 2, 8, 8, -1, 3, 8, 11, -1}));
  EXPECT_THAT(values_of(cut.slots), ElementsAre(0, 3, 0, 3, 0, 3));
  EXPECT_EQ(values_of(cut_lines({{}, 3, 4, 0, table()}, offsets).pieces),
            (Values{1, 1, 4, 0, 1, 4, 6, 1, 1, 6, 8, 2, 0, 0, 1, -1, 3, 8, 11, -1, 2, 8, 8, -1}));
  EXPECT_THAT(values_of(cut_lines({{}, 1000, 8, 0, table()}, integers({0, 1, 901})).pieces),
              ElementsAre(1, 1, 901, -1, 0, 0, 1, -1));
}

TEST(Inspections, TargetsAreGroupedAndPointsListed) {
  const ir::Var i = ir::make_var("i");
  const ir::Var j = ir::make_var("j");
  const GroupedTargets grouped = group_targets({{i, j},
                                                {ir::integer(2), ir::integer(3)},
                                                {ir::ref(i) + ir::ref(j)},
                                                {ir::integer(5)},
                                                table(),
                                                table()},
                                               {}, {});
  EXPECT_THAT(values_of(grouped.offsets), ElementsAre(0, 1, 3, 5, 6, 6));
  EXPECT_THAT(values_of(grouped.iterations), ElementsAre(0, 1, 3, 2, 4, 5));

  const Points listed = list_points({{i, j}, {ir::integer(3), ir::ref(i)}, ir::ref(i), table()}, {});
  EXPECT_THAT(values_of(listed.points), ElementsAre(2, 0, 2, 1, 1, 0));
}

TEST(Inspections, EqualOnesShareTheirTables) {
  struct OneMatrix : Subject {
    Pattern matrix = with_junk();
    Pattern& pattern(int) override { return matrix; }
    Type index_type(int) const override { return Type::I64; }
    std::optional<Integers> flat_elements(const ir::Buffer&) override { return {}; }
  } subject;
  Inspector inspector(subject);
  const auto pieces_of = [&](int64_t limit, int64_t expected_count) {
    const ir::Buffer offsets = table();
    const ir::Var count = ir::make_var("count");
    ir::Environment environment;
    const std::vector<Finding> findings = inspector.run(
        {ir::GroupEntries{0, 1, offsets}, ir::CutLines{offsets, limit, 0, 0, table(), {}, count}},
        environment);
    EXPECT_EQ(environment.values.at(count), expected_count);
    return findings.at(1).table;
  };
  EXPECT_EQ(pieces_of(2, 4), pieces_of(2, 4));
  EXPECT_NE(pieces_of(2, 4), pieces_of(1, 5));
}

}  // namespace
}  // namespace sparloom::inspect
