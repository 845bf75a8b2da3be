// Lowering passes as text in and text out.
#include <gmock/gmock.h>

#include <sstream>

#include "ir/build.h"
#include "ir/text/parse.h"
#include "ir/text/print.h"
#include "ir/verify.h"
#include "passes/analysis/simplify.h"
#include "passes/graph/graph.h"
#include "passes/loops/loops.h"

namespace sparloom::passes {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr std::string_view kDeclarations = R"(
var M: i64 @range(1, 1000)
var N: i64 @range(1, 1000000000000)
buffer X: f32[M, M]
buffer x: f32[M]
buffer y: f32[M]
buffer z: f32[M]
buffer at: i64[M]
)";

ir::Stmt tree(const std::string& text) { return ir::parse_stmt(std::string(kDeclarations) + text); }

// The statements on one line, with no declarations.
std::string text_of(const ir::Stmt& root) {
  ir::verify(root);
  std::istringstream lines(ir::print(root));
  std::string text;
  bool in_reducer = false;
  for (std::string line; std::getline(lines, line);) {
    in_reducer = in_reducer || line.starts_with("reducer ");
    if (!in_reducer && !line.starts_with("var ") && !line.starts_with("buffer "))
      text += (text.empty() ? "" : " ") + line.substr(line.find_first_not_of(' '));
    in_reducer = in_reducer && line != "}";
  }
  return text;
}

ir::Stmt lowered(const ir::Stmt& root) { return lower_reductions(root, {}); }

std::string freed(const std::string& text) { return text_of(free_plain_loops(tree(text))); }

TEST(Simplify, DropsOnlyTheChecksAndGuardsThatRangesDecide) {
  EXPECT_EQ(text_of(simplify(tree(
                R"(for i in 0..M { if i < M { y[check(i, 0, M, "a")] = x[check(i + 1, 0, M, "b")] } })"))),
            R"(for i in 0..M { y[i] = x[check(i + 1, 0, M, "b")] })");
}

TEST(Simplify, KeepsAnUnusedLetThatMayFault) {
  EXPECT_EQ(text_of(simplify(tree("let a = at[0]\nlet b = check(at[1], 0, M, \"b\")\ny[0] = 1.0"))),
            R"(let b = check(at[1], 0, M, "b") y[0] = 1.0)");
}

TEST(Simplify, UndoesASplitOfAnIndex) {
  EXPECT_EQ(text_of(simplify(
                tree("for a in 0..4 { for b in 0..8 { X[(a * 8 + b) / 8, (a * 8 + b) % 8] = 1.0 } }"))),
            "for a in 0..4 { for b in 0..8 { X[a, b] = 1.0 } }");
}

TEST(Simplify, FollowsAChainOfAliases) {
  EXPECT_EQ(text_of(drop_aliases(tree("for i in 0..M { let a = i\nlet b = a\nlet c = b + 1\ny[b] = x[c] }"))),
            "for i in 0..M { let c = i + 1 y[i] = x[c] }");
}

TEST(PlainLoops, AGatherIsFreed) {
  EXPECT_EQ(freed("for i in 0..M { y[i] = x[at[i]] }"), "for i in 0..M free { y[i] = x[at[i]] }");
}

TEST(PlainLoops, ALoopThatOnlyAccumulatesBecomesAReduction) {
  EXPECT_EQ(freed("for i in 0..M { for j in 0..M { if j < i { y[i] = y[i] + X[i, j] } } }"),
            "for i in 0..M free { y[i] += sum(for j in 0..M if j < i: X[i, j]) }");
}

TEST(PlainLoops, AnIndependentLoopMovesOutsideADependentOne) {
  EXPECT_EQ(freed("for i in 1..M { for j in 0..M { X[i, j] = X[i - 1, j] } }"),
            "for j in 0..M free { for i in 1..M { X[i, j] = X[i - 1, j] } }");
}

TEST(PlainLoops, StoresThatMayCollideStayInOrder) {
  EXPECT_EQ(freed("for i in 0..M { y[at[i]] = x[i] }"), "for i in 0..M { y[at[i]] = x[i] }");
}

std::vector<std::string> fused(const std::string& text) {
  ir::Module module;
  for (const ir::Stmt& part : ir::statements_of(tree(text))) module.run.emplace_back(ir::Nest{.body = part});
  fuse_nests(module, {});
  std::vector<std::string> texts;
  for (const ir::Nest& nest : ir::steps_of<ir::Nest>(module.run)) texts.push_back(text_of(nest.body));
  return texts;
}

TEST(Fusion, JoinsNestsOnlyIfEachReadsTheOthersOwnElement) {
  const std::string first = "for i in 0..M free { y[i] = x[i] }\n";
  EXPECT_THAT(fused(first + "for k in 0..M free { z[k] = y[k] }"),
              ElementsAre("for i in 0..M free { y[i] = x[i] z[i] = y[i] }"));
  EXPECT_EQ(fused(first + "for k in 0..M free { z[k] = y[0] }").size(), 2);
  EXPECT_EQ(fused(first + "for k in 1..M free { z[k] = y[k] }").size(), 2);
}

TEST(Reductions, ThoseOverOneDomainShareALoop) {
  EXPECT_EQ(text_of(lowered(tree("y[0] = sum(for i in 0..M: x[i]) * min(for j in 0..M: z[j])"))),
            "local sum: f32 sum = 0.0 local lowest: f32 lowest = inf "
            "for i in 0..M @sum_f32(sum) @min_f32(lowest) { sum += x[i] lowest min= z[i] } "
            "let total = sum let least = lowest y[0] = total * least");
}

TEST(Reductions, AnInvariantLoadLeavesTheLoopUnlessItMayFault) {
  EXPECT_THAT(text_of(lowered(tree("y[0] = sum(for i in 0..M: x[i] + z[0])"))),
              ::testing::StartsWith("let z_value = z[0] "));
  EXPECT_THAT(text_of(lowered(tree(R"(y[0] = sum(for i in 0..M: x[i] + z[check(5, 0, M, "z")]))"))),
              HasSubstr(R"({ sum += x[i] + z[check(5, 0, M, "z")] })"));
}

TEST(Reductions, ASumOfShiftedExponentialsJoinsItsMaximum) {
  const std::string text =
      text_of(lowered(tree("y[0] = sum(for i in 0..M: exp(x[i] - max(for j in 0..M: x[j])))")));
  EXPECT_THAT(text, HasSubstr("@softmax_f32(highest, scaled_sum)"));
  EXPECT_EQ(text.find("for "), text.rfind("for ")) << text;
}

TEST(Tails, ASerialTileStopsEarlyInPlaceOfItsGuard) {
  EXPECT_EQ(
      text_of(separate_tails(
          tree("for a in 0..M step 8 { for b in 0..8 { let i = a + b\nif i < M @tail { y[i] = 1.0 } } }"),
          false)),
      "for a in 0..M step 8 { for b in 0..min(8, M - a) { let i = a + b y[i] = 1.0 } }");
}

TEST(Narrowing, UsesThirtyTwoBitsOnlyWhereRangesAllow) {
  const std::string text = text_of(
      narrow_integers({.body = tree("for i in 0..M { y[i] = 1.0 }\nfor j in 0..N { at[0] += j }")}).body);
  EXPECT_THAT(text, HasSubstr("for i: i32 in"));
  EXPECT_THAT(text, HasSubstr("for j in 0..N"));
}

}  // namespace
}  // namespace sparloom::passes
