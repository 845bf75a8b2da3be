// Random kernels with several sparse operands, beside their meaning. SPARLOOM_SPARSE_COUNT and
// SPARLOOM_SPARSE_SEED ask for others.
#include <fmt/format.h>

#include <algorithm>

#include "sparloom/program.h"
#include "tests/frontend/sparse/formulas.h"
#include "tests/support/settings.h"

namespace sparloom::test {
namespace {

using Cells = std::map<std::vector<int64_t>, double>;

class RandomCase {
 public:
  explicit RandomCase(int64_t seed) : dice_(seed), world_(SparseWorld::drawn(dice_)) {
    if (dice_.chance(20)) {
      body_ = fmt::format("  temp W: {}<f64>[N, N]\n", dice_.one_of<std::string>({"csr", "csc"}));
      world_.tensors["W"] = {{}, entries_of(write_matrix("W", true))};
      world_.formats["W"] = {};
    }
    const int64_t kind = dice_.between(0, 9);
    if (kind < 5) {
      output_ = dice_.one_of<std::string>({"csr", "csr", "csc", "coo"}) + "<f64>[N, N]";
      expected_.sparse["C"] = entries_of(write_matrix("C", true));
    } else if (kind < 7) {
      output_ = "f64[N, N]";
      expected_.dense["C"].resize(world_.extent * world_.extent);
      for (const auto& [place, value] : write_matrix("C", false))
        expected_.dense["C"][place[0] * world_.extent + place[1]] = value;
    } else {
      kind == 7 ? write_vector() : kind == 8 ? write_loops() : write_masked();
    }
  }

  std::string text() const {
    return fmt::format("kernel k({}) -> (C: {}) {{\n{}}}", world_.parameters(), output_, body_);
  }

  void check(Target target) {
    const SparseCall call(
        compile(parse(text()), target,
                {.threads = static_cast<int>(dice_.between(1, 3)), .on_warning = [](const std::string&) {}}),
        world_.inputs());
    const Mode mode = dice_.chance(50) ? Mode::Direct : Mode::Constant;
    SCOPED_TRACE(name_of(mode));
    const SparseOutputs got = call.run(mode);
    constexpr double kTolerance = 1e-11;
    for (const auto& [name, entries] : expected_.sparse)
      expect_entries(got.sparse.at(name), entries, kTolerance);
    for (const auto& [name, values] : expected_.dense) expect_close(got.dense.at(name), values, kTolerance);
  }

 private:
  static std::vector<Entry> entries_of(const Cells& cells) {
    std::vector<Entry> entries;
    for (const auto& [place, value] : cells) entries.push_back({place, value});
    return entries;
  }

  Cells write_matrix(const std::string& name, bool is_sparse) {
    Cells cells;
    for (int64_t count = dice_.one_of<int64_t>({1, 1, 1, 2, 3}); count > 0; --count) {
      // A later formula may compare a temporary's values.
      FormulaDrawer drawer(dice_, world_, is_sparse, /*is_exact=*/name == "W");
      const Formula value = dice_.chance(35)
                                ? drawer.chain("i", "j")
                                : drawer.value({"i", "j"}, static_cast<int>(dice_.between(1, 3)));
      const bool scatters = dice_.chance(15);
      const bool adds = scatters || dice_.chance(30);
      const bool is_filtered = dice_.chance(25) || (is_sparse && !value.is_sparse);
      const Formula filter = is_filtered ? drawer.condition({"i", "j"}, 1) : Formula();
      const std::string statement =
          fmt::format("{}[{}, j] {} {}", name, scatters ? "at[i]" : "i", adds ? "+=" : "=", value.text);
      if (dice_.chance(15)) {
        body_ += fmt::format("  for i in 0..N {{ for j in 0..N {{ {} }} }}\n",
                             is_filtered ? fmt::format("if {} {{ {} }}", filter.text, statement) : statement);
      } else {
        body_ += fmt::format("  {}{}\n", statement, is_filtered ? " if " + filter.text : "");
      }
      for (int64_t at = 0; at < world_.extent * world_.extent; ++at) {
        const Point point = {{{"i", at / world_.extent}, {"j", at % world_.extent}}};
        if (is_filtered && filter.at(point).value == 0) continue;
        const int64_t row = point.variables.at("i");
        const std::vector<int64_t> place = {scatters ? static_cast<int64_t>(world_.places[row]) : row,
                                            point.variables.at("j")};
        if (!adds) cells.erase(place);
        if (const MaybeAbsent found = value.at(point); found.is_present) cells[place] += found.value;
      }
    }
    return cells;
  }

  void write_vector() {
    FormulaDrawer drawer(dice_, world_, false);
    const Formula value = dice_.chance(40) ? drawer.chain("i", "i") : drawer.value({"i"}, 3);
    const bool is_total = dice_.chance(30);
    output_ = is_total ? "f64[]" : "f64[N]";
    body_ += fmt::format(fmt::runtime(is_total ? "  for i in 0..N {{ C[] += {} }}\n" : "  C[i] = {}\n"),
                         value.text);
    Numbers& values = expected_.dense["C"] = Numbers(is_total ? 1 : world_.extent);
    for (int64_t row = 0; row < world_.extent; ++row)
      values[is_total ? 0 : row] += value.at({{{"i", row}}}).value;
  }

  // The order of an intersection or a union shows in the result. That of a walk is not promised.
  void write_loops() {
    FormulaDrawer drawer(dice_, world_, false);
    const FormulaDrawer::Domain over = drawer.domain("j", {"i"});
    const Formula value = drawer.value(
        {"i", "j"}, 2, over.entry.empty() ? std::vector<std::string>() : std::vector{over.entry});
    const int decay = over.entry.empty() ? 2 : 1;
    output_ = "f64[N]";
    body_ += fmt::format("  for i in 0..N {{ for j in {} {{ C[i] = C[i] / {} + {} }} }}\n", over.text, decay,
                         value.text);
    for (int64_t row = 0; row < world_.extent; ++row) {
      double& total = expected_.dense["C"].emplace_back();
      over.for_each({{{"i", row}}},
                    [&](const Point& point) { total = total / decay + value.at(point).value; });
    }
  }

  void write_masked() {
    if (world_.formats["M"] != "coo<f64>" && world_.formats["M"] != "csr<f64>") return write_vector();
    FormulaDrawer drawer(dice_, world_, false);
    const Formula value =
        dice_.chance(50) ? drawer.chain("i", "j") : drawer.value({"i", "j"}, 2, {"M[i, j]"});
    output_ = "f64 like M";
    body_ += fmt::format("  C[i, j] = {}\n", value.text);
    std::vector<Entry> entries = world_.tensors["M"].list;
    if (world_.formats["M"] == "csr<f64>")
      std::ranges::stable_sort(entries, {}, [](const Entry& entry) { return entry.at[0]; });
    Numbers& values = expected_.dense["C"];
    for (const Entry& entry : entries)
      values.push_back(
          value.at({{{"i", entry.at[0]}, {"j", entry.at[1]}}, {{"M[i, j]", entry.value}}}).value);
  }

  Dice dice_;
  SparseWorld world_;
  std::string output_, body_;
  SparseOutputs expected_;
};

void expect_meaning(int64_t seed, Target target) {
  RandomCase drawn(seed);
  SCOPED_TRACE(fmt::format("seed {}\n{}", seed, drawn.text()));
  EXPECT_NO_THROW(drawn.check(target));
}

class RandomSparse : public OnEveryTarget {};
SPARLOOM_ON_EVERY_TARGET(RandomSparse);

TEST_P(RandomSparse, KernelsGiveTheirMeaningAndItsPattern) {
  const auto first =
      static_cast<int64_t>(setting("SPARLOOM_SPARSE_SEED", target().kind == Target::Kind::cpu ? 0 : 1000000));
  const auto count = static_cast<int64_t>(setting("SPARLOOM_SPARSE_COUNT", 150));
  for (int64_t seed = first; seed < first + count; ++seed) expect_meaning(seed, target());
}

TEST_P(RandomSparse, SoDoThoseThatAreRarelyDrawn) {
  // Two loops over one variable's lines, or its blocks; presence through a stored sum; argmax over a union; a
  // walk that is fused inside another loop; a list of which a stage needs only the length; a range that
  // begins at a local.
  for (const int64_t seed :
       {100023, 101445, 100027, 100445, 100847, 102759, 101538, 200337, 3000145, 6000902, 7000045})
    expect_meaning(seed, target());
}

}  // namespace
}  // namespace sparloom::test
