#include <fmt/format.h>
#include <gmock/gmock.h>

#include "ir/traverse.h"
#include "tests/passes/threads/bound_kernel.h"

namespace sparloom::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Decision = ir::BarrierDecision;

const CompileOptions kManual = {.barriers = Barriers::manual};

// A semicolon stands for a line break.
BoundKernel litmus(int threads, std::string body, const CompileOptions& options = {}) {
  std::ranges::replace(body, ';', '\n');
  return BoundKernel::of_threads(threads, body, options);
}

void expect_verdict(const BoundKernel& kernel, const std::string& barriers) {
  EXPECT_EQ(kernel.barriers(), barriers);
  kernel.expect_agreement();
  kernel.expect_every_barrier_needed();
}

struct Litmus {
  const char* name;
  int threads;
  const char* body;
  const char* barriers;

  friend std::ostream& operator<<(std::ostream& out, const Litmus& litmus) { return out << litmus.body; }
};

// clang-format off
const Litmus kLitmus[] = {
    {"OwnCell", 64, "S[t] = v[b, t]; r = S[t]", ""},
    {"PartnerLane", 64, "S[t] = v[b, t]; r = S[t ^ 1]", "W2"},
    {"PartnerLaneInAShortWarp", 40, "S[t] = v[b, t]; r = S[t ^ 1]", "W2"},
    {"AbsOfUnsigned", 64, "S[t] = v[b, t]; r = S[abs(u8(t))]", ""},
    {"NextThread", 64, "S[t] = v[b, t]; r = S[(t + 1) % 64]", "B"},
    {"ReadThenOverwritten", 64, "for i in 0..3 { S[t] = v[b, t] + i; r += S[63 - t] }", "loop{B B}"},
    {"DoubleBuffer", 64, "for i in 0..5 { R[i % 2, t] = v[b, t] + i; r += R[i % 2, 63 - t] }", "loop{B}"},
    {"DistanceTwo", 64, "R[0, t] = 1; R[1, t] = 2; for i in 0..6 { R[i + 2, t] = v[b, t] + i; r += R[i, 63 - t] }",
     "loop{B}"},
    {"WarpBarrierDoesNotCoverBlock", 64, "S[t] = v[b, t]; T[t] = n[b, t]; r = T[t ^ 1]; r += S[63 - t]", "W2 B"},
    {"WithinOneStatement", 32, "S[t] = v[b, t]; S[t] += S[(t + 1) % 32]; r = S[t]", "W32 W32"},
    {"UnderACondition", 64, "if t < 48 { S[t] = v[b, t]; r = S[47 - t] }", "B"},
    {"BetweenTheArms", 64, "if t < 32 { S[t] = v[b, t] } else { r = S[t - 32] }", "B"},
    {"TripCountDiffersByLane", 32, "S[t] = 0; for i in 0..n[b, t] { S[t] = v[b, t] + i; r += S[31 - t] }",
     "vote{W32 W32}"},
    {"RangeConfinesTheIndex", 64, "S[t] = v[b, t]; r = S[t / 32 * 32 + (v[b, t] & 31)]", "W32"},
    {"TreeReduction", 128,
     "S[t] = v[b, t]; for k in 0..7 unroll { let d = 64 >> k; if t < d { S[t] += S[t + d] } }; r = S[t]",
     "B B W32 W16 W8 W4 W2"},

    {"OwnCellsByStride", 32, "for i in 0..4 { S[i * 32 + t] = v[b, t] + i }; for j in 0..4 { r += S[j * 32 + t] }", ""},
    {"OwnCellsByRun", 32, "for i in 0..4 { S[t * 4 + i] = v[b, t] + i }; for j in t * 4..t * 4 + 4 { r += S[j] }", ""},
    {"PingPong", 64, "R[0, t] = v[b, t]; for i in 0..5 { R[1 - (i & 1), t] = R[i & 1, 63 - t] + i }; r = R[1, t]",
     "loop{B}"},
    {"ButterflyInALoop", 64, "for i in 0..6 { S[t] = v[b, t] + r; r += S[t ^ (1 << i % 5)] }", "loop{W32 W32}"},
    {"UniformBranchStaysWhole", 64, "if n[b, 0] < 9 { S[t] = v[b, t]; r = S[63 - t] }", "if{B}"},
    {"WarpUniformBranch", 64, "if n[b, t / 32] < 9 { S[t] = v[b, t]; r = S[t ^ 16] }", "if{W32}"},
    {"ArmsThatAWarpCannotBothTake", 64,
     "S[t] = 1; if n[b, t / 32] < 2 { S[t] = v[b, t]; r = 1 } else { r = S[t ^ 1] }", "W2"},
    {"ALoopThatMayNotRunCoversNothing", 64,
     "S[t] = v[b, t]; for i in 0..n[b, 0] * (1 - b) { T[t] = i; r += T[63 - t] }; r += S[63 - t]", "loop{B B} B"},
    {"ShortLoopUnderAGuardNeedsNoVote", 64, "if t < 48 { for i in 0..3 { S[t] = v[b, t] + i; r += S[47 - t] } }",
     "loop{B B}"},
    {"EqualTripsFromDifferentStarts", 64, "for j in t * 3..t * 3 + 3 { S[t] = j; r += S[63 - t] }", "loop{B B}"},
    {"BlockVote", 64, "S[t] = 0; for i in 0..n[b, t] { S[t] = v[b, t] + i; r += S[63 - t] }", "vote{B B}"},
    {"ConditionReadsSharedMemory", 64, "S[t] = n[b, t]; if S[63 - t] > 1 { S[t] = 9 }; r = S[t]", "B B"},
    {"SharedFlagIsUniform", 64, "if t == 0 { T[0] = 1 }; if T[0] > 0 { S[t] = v[b, t]; r = S[63 - t] }", "B if{B}"},
    {"DivergentLocal", 64, "S[t] = 0; local k: i64; if t < 9 { k = 2 }; for i in 0..k + 1 { S[t] = i + 1; r += S[63 - t] }",
     "vote{B B}"},
    {"GlobalMemory", 64, "out[b, t] = v[b, t]; r = out[b, t ^ 4]", "W8 W8"},
    {"AtomicsCommute", 64, "S[t] = 0; S[n[b, t]] += 1; S[v[b, t] & 63] += 2; r = S[t]", "B B"},
    {"OneThread", 1, "S[0] = v[b, t]; sync block; r = S[0]", ""},
};
// clang-format on

class Litmuses : public ::testing::TestWithParam<Litmus> {};

TEST_P(Litmuses, HasItsVerdict) {
  expect_verdict(litmus(GetParam().threads, GetParam().body), GetParam().barriers);
}

INSTANTIATE_TEST_SUITE_P(Barriers, Litmuses, ::testing::ValuesIn(kLitmus),
                         [](const auto& litmus) { return litmus.param.name; });

TEST(Barriers, EqualIndicesInDifferentThreadsConflict) {
  expect_verdict(BoundKernel(R"(kernel k(v: i64[32]) -> (out: i64[2, 32]) {
    shared S: i64[32]
    for y in 0..2 bind thread.y { for x in 0..32 bind thread.x {
      if y == 0 { S[x] = v[x] }
      out[y, x] = S[x]
    } } })"),
                 "B");
}

// examples/ge_spmm.loom on integers. Row `row` has the first n[row] * 25 entries of v[row, :].
BoundKernel ge_spmm(int lanes, const char* lane_axis, const char* row_axis,
                    const CompileOptions& options = {}) {
  return BoundKernel(fmt::format(R"(kernel k(n: i64[13], v: i64[13, 80]) -> (out: i64[13, 20]) {{
    for tile in 0..2 bind block.x {{
      shared staged: i64[8 * {0}]
      for slot in 0..8 bind thread.{2} {{ for lane in 0..{0} bind thread.{1} {{
        let row = tile * 8 + slot
        if row < 13 {{
          let end = n[row] * 25
          local acc: i64
          for chunk in 0..ceil_div(end, {0}) {{
            let base = chunk * {0}
            if base + lane < end {{ staged[slot * {0} + lane] = v[row, base + lane] }}
            for kk in 0..{0} {{
              if base + kk < end {{ acc += staged[slot * {0} + kk] * (lane + 1) }}
            }}
          }}
          if lane < 20 {{ out[row, lane] += acc }}
        }} }} }} }} }})",
                                 lanes, lane_axis, row_axis),
                     options);
}

TEST(Barriers, GeSpmmNeedsNoBlockBarrierWhereRowsAreAlignedGroups) {
  expect_verdict(ge_spmm(32, "x", "y"), "if{loop{W32 W32}}");
  expect_verdict(ge_spmm(16, "x", "y"), "if{loop{W16 W16}}");
  EXPECT_THAT(ge_spmm(32, "x", "y").launch().remarks, IsEmpty());
}

TEST(Barriers, GeSpmmIsLegalisedWhereRowsCrossWarps) {
  expect_verdict(ge_spmm(24, "x", "y"), "vote{B B}");
  expect_verdict(ge_spmm(32, "y", "x"), "vote{B B}");
  EXPECT_THAT(ge_spmm(24, "x", "y").launch().remarks,
              ElementsAre(Field(&ir::Note::message, HasSubstr("the branch is split")),
                          Field(&ir::Note::message, HasSubstr("takes a vote"))));
}

TEST(Barriers, BlockModePlacesOnlyBlockBarriers) {
  const BoundKernel kernel = ge_spmm(32, "x", "y", {.barriers = Barriers::block});
  EXPECT_EQ(kernel.barriers(), "vote{B B}");
  kernel.expect_agreement();
  EXPECT_EQ(litmus(64, "S[t] = 1; r = S[t]", {.barriers = Barriers::block}).barriers(), "");
}

TEST(Barriers, DecisionsSayWhatBecameOfEachWrittenBarrier) {
  const BoundKernel kernel =
      litmus(64,
             "sync block; S[t] = v[b, t]; sync block; r = S[t ^ 1];"
             "T[t] = r; sync block; r = T[63 - t]; R[0, t] = r; sync warp; r = R[0, 63 - t]");
  kernel.expect_agreement();
  const std::vector<Decision> decisions = kernel.launch().barriers;
  const auto is = [](Decision::Outcome outcome, int width, const char* buffer) {
    return AllOf(Field(&Decision::outcome, outcome), Field(&Decision::width, width),
                 Field(&Decision::buffer, buffer));
  };
  using enum Decision::Outcome;
  ASSERT_THAT(decisions, ElementsAre(is(Dropped, 0, ""), is(Narrowed, 2, "S"), is(Kept, ir::kBlockWidth, "T"),
                                     is(Placed, ir::kBlockWidth, "R")));
  EXPECT_EQ(decisions[1].source.line, 8);
  EXPECT_EQ(decisions[1].sink.line, 10);
  EXPECT_THAT(decisions[1].reason,
              HasSubstr("S is written at line 8, then read at line 10; threads 0 and 1"));
  EXPECT_THAT(decisions[3].reason, HasSubstr("too narrow"));
}

TEST(Barriers, ManualModeKeepsWhatIsWrittenAndAddsNothing) {
  EXPECT_EQ(litmus(64, "sync block; if t < 48 { if t < 32 { sync warp } }", kManual).barriers(),
            "B if{if{W32}}");
  const BoundKernel racing = litmus(64, "S[t] = v[b, t]; r = S[63 - t]", kManual);
  EXPECT_THAT(racing.error(), HasSubstr("race on S"));
#ifdef SPARLOOM_WITH_LLVM
  EXPECT_EQ(racing.run(Target::cpu()), litmus(64, "r = v[b, 63 - t]").run(Target::sim()));
#endif
}

TEST(Barriers, AKeptBarrierThatSomeThreadsMissIsAnError) {
  EXPECT_THAT(litmus(64, "if t < 48 {; sync block }", kManual).error(),
              AllOf(HasSubstr("k.loom:8:"), HasSubstr("thread 0 reaches it while thread 48 does not"),
                    HasSubstr("note: they may disagree on this condition")));
  EXPECT_THAT(litmus(32, "for i in 0..n[b, t / 16] { sync warp }", kManual).error(),
              HasSubstr("thread 0 may reach it while thread 16 does not"));
}

TEST(Barriers, CertainRacesAreErrorsThatNameTwoThreadsAndTheCell) {
  EXPECT_THAT(litmus(64, "S[t / 2] = t").error(),
              AllOf(HasSubstr("k.loom:7:"), HasSubstr("threads 0 and 1 both store to S[0]")));
  EXPECT_THAT(litmus(64, "if n[b, 0] < 9 and t > 39 { R[n[b, 1], t % 20] = t }").error(),
              HasSubstr("threads 40 and 60 both store to R[_, 0]"));
  EXPECT_THAT(litmus(64, "out[b / 2, t] = t").error(),
              HasSubstr("blocks 0 and 1 along block.x both store to out[0, 0]"));
  EXPECT_THAT(litmus(64, "out[1 - b, t] = t").error(), HasSubstr("note: block 0 stores to it here"));
}

TEST(Barriers, ARaceThatDependsOnDataIsLeftToTheSimulator) {
  EXPECT_THAT(litmus(64, "S[n[b, t]] = t").error(), HasSubstr("race on S"));
  litmus(64, "if v[b, t] == v[b, 5] { S[0] = t }; r = S[0]").expect_agreement();
}

int count_atomics(const BoundKernel& kernel) {
  int count = 0;
  ir::visit_stmts(kernel.launch().body, [&](const ir::Stmt& stmt) {
    count += stmt.as<ir::Store>() && stmt.as<ir::Store>()->sharing == ir::Sharing::Atomic;
  });
  return count;
}

TEST(Barriers, UpdatesAreAtomicOnlyIfOthersMayShareTheCell) {
  const std::pair<const char*, int> cases[] = {{"out[b, 63 - t] += v[b, t]", 0},
                                               {"out[b, t / 2] += v[b, t]", 1},
                                               {"out[b, n[b, t]] += v[b, t]", 1},
                                               {"out[1 - b, t] += v[b, t]", 2},
                                               {"S[t] = 0; S[t / 8] max= v[b, t]; r = S[t]", 1}};
  for (const auto& [body, atomics] : cases) {
    SCOPED_TRACE(body);
    const BoundKernel kernel = litmus(64, body);
    EXPECT_EQ(count_atomics(kernel), atomics);
    EXPECT_EQ(std::ssize(kernel.launch().remarks), atomics);
    kernel.expect_agreement();
  }
}

TEST(Barriers, DeterministicRefusesOnlyAtomicSumsOfFloats) {
  const auto error = [](const char* update) {
    const std::string body =
        fmt::format("shared F: f32[64]; F[t] = 0; F[t / 2] {} 1.5; r = i64(F[t])", update);
    return litmus(64, body, {.deterministic = true}).error();
  };
  EXPECT_THAT(error("+="), AllOf(HasSubstr("k.loom:9:"), HasSubstr("not deterministic")));
  EXPECT_EQ(error("max="), "");
}

}  // namespace
}  // namespace sparloom::testing
