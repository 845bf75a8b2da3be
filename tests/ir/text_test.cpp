#include <gmock/gmock.h>

#include <bit>

#include "ir/build.h"
#include "ir/text/parse.h"
#include "ir/text/print.h"
#include "ir/verify.h"

namespace sparloom::ir {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::string_view kEveryTreeNode = R"(var M: i64 @range(1, 100) @multiple(4)
var g: i64
buffer A: f32[M, M] @csc @pattern
buffer W: f16[M, M, 2] @like(A)
buffer m: i32[M] @strides(-1) @align(4) @offsets(-99, 0) @values(0, 7)
buffer R: f64[M, i64(m[g])] @ragged(g) @coherent
reducer max(ours: f32 = -inf; theirs) {
  ours max= theirs
}
for i in 0..M free {
  local best: f32 @zeroed
  for j in A[i, :] @max(best) {
    best max= f32(W[i, j, 0]) * -(2.0) - (1.0 - exp(-best))
  }
  let k = argmax(for j in A[:, i] if not j < 3 or j == 7: f32(W[j, i, 1]), empty = -1)
  for j: i32 in m[i]..9 step 2 bind thread.y {
    R[i, check(j +% 1, 0, 5, "say \"{value}\"\n", k)] += select(j %% 2 != 0, 0.1_f64, -inf_f64) @atomic
  }
}
)";

constexpr std::string_view kEveryLaunchNode = R"(launch sum
var n: i32
buffer x: f32[n]
buffer count: i32[1]
heading "y[i] = x[i]"
streams x
block.x b: i32 < (n + 63) / 64
thread.x t: i32 < 32
thread.y < 2
shared tile: f32[256]
copy 4 tile[t * 4] = x[b] @disjoint
prefetch x[b + 1]
sync block "tile"
while vote(tile[t] < shuffle(tile[0], 1, 8), 32) {
  sync 8
}
if t == 0 {
  arrive count[0] of 2 {
    x[0] = min(x[1], 0.0)
  }
} else {
  {
    sync warp
  }
}
)";

constexpr std::string_view kEveryTileNode = R"(launch product
buffer x: f16[4096]
thread.x t: i32 < 128
shared tile: f16[64, 16] @align(256) @swizzle(32)
local sums: f32[8] @zeroed
async copies {
  copy 8 tile[t / 2, t % 2 * 8] = x[t * 8] where t < 100 @disjoint
}
await copies 0 "tile"
async products {
  multiply 64 by 16 in 128 sums[0] += tile[0, 0] * tile[16, 0] @transposed
}
)";

TEST(IrText, TileNodesRoundTripAndVerify) {
  const Launch launch = parse_launch(kEveryTileNode);
  EXPECT_EQ(print(launch), kEveryTileNode);
  verify(launch);
}

TEST(IrText, EveryNodeRoundTripsAndVerifies) {
  const Stmt tree = parse_stmt(kEveryTreeNode);
  EXPECT_EQ(print(tree), kEveryTreeNode);
  verify(tree);
  const Launch launch = parse_launch(kEveryLaunchNode);
  EXPECT_EQ(print(launch), kEveryLaunchNode);
  verify_finished(launch, Backend::Cuda);
}

TEST(IrText, NamesThatClashStayApart) {
  const Var outer = make_var("i");
  const Var inner = make_var("i");
  const Buffer out = make_buffer("for", Type::I64, Space::Global, {integer(4)});
  const Stmt tree =
      loop(inner, range(integer(0), ref(outer)), LoopKind::Serial, store(out, {ref(inner)}, ref(outer)));
  EXPECT_EQ(print(tree), "var i: i64\nbuffer for'1: i64[4]\nfor i'1 in 0..i {\n  for'1[i'1] = i\n}\n");
  EXPECT_EQ(parse_stmt(print(tree)).as<For>()->var->name, "i");
  EXPECT_EQ(print(tree, {.as_first_release = true}),
            "var i: i64\nbuffer for_1: i64[4]\nfor i_1 in 0..i {\n  for_1[i_1] = i\n}\n");
}

TEST(IrText, LiteralsKeepTheirBits) {
  for (const Type type : {Type::F16, Type::BF16, Type::F32, Type::F64}) {
    for (const double value : {-0.0, 1 + 0x1p-23, 0.1, 1e-40, 5e-324, 1e300, 16777216.0}) {
      const Expr written = make_expr(FloatConst{round_to(type, value)}, type);
      const Expr read = parse_expr(print(written));
      EXPECT_EQ(read->type, type);
      EXPECT_EQ(std::bit_cast<int64_t>(read.as<FloatConst>()->value),
                std::bit_cast<int64_t>(written.as<FloatConst>()->value));
    }
  }
  EXPECT_EQ(as_integer(parse_expr(print(integer(INT64_MIN)))), INT64_MIN);
  EXPECT_EQ(print(parse_expr("var x: f64 x * 1e300")), "x * 1e+300");
}

TEST(IrText, BadTextNamesItsPlace) {
  EXPECT_THAT([] { parse_stmt("var n: i64\nlet x = n + y"); }, ThrowsMessage<UserError>(HasSubstr("2:13")));
  for (size_t length = 0; length < kEveryTreeNode.size(); ++length) {
    const std::string_view cut = kEveryTreeNode.substr(0, length);
    if (cut.find("free {") == cut.npos || cut.ends_with("\n}")) continue;
    EXPECT_THROW(parse_stmt(cut), UserError) << cut;
  }
}

TEST(Verifier, NamesTheBrokenRule) {
  const std::pair<const char*, const char*> cases[] = {
      {"let x = 1 + 2_i32", "one type"},
      {"let x = 300_u8", "fits its type"},
      {"let x: i32 = 1_i64", "variable's type"},
      {"buffer h: f16[1] let x = h[0] + h[0]", "does not take"},
      {"buffer a: f32[2, 2] a[0] = 1.0", "each axis"},
      {"buffer a: f32[2] a[0.5] = 1.0", "an index"},
      {"buffer a: f32[2] a[0] = 1_i32", "buffer's type"},
      {"if 1 { }", "condition"},
      {"var n: i64 local a: f32[n]", "constant shape"},
      {"sync 24", "power of two"},
  };
  for (const auto& [text, rule] : cases) {
    const Stmt tree = parse_stmt(text);
    EXPECT_THAT([&] { verify(tree); }, ThrowsMessage<InternalError>(HasSubstr(rule))) << text;
  }
}

TEST(Verifier, ChecksScopes) {
  const Var x = make_var("x");
  const Stmt define = let(x, integer(1));
  const Stmt use = let(make_var("y"), ref(x));
  const auto block = [](std::vector<Stmt> statements) { return make_stmt(Block{std::move(statements)}); };
  verify(block({define, use}));
  EXPECT_THAT([&] { verify(block({define, define})); }, ThrowsMessage<InternalError>(HasSubstr("twice")));
  EXPECT_THAT([&] { verify(block({use, define})); }, ThrowsMessage<InternalError>(HasSubstr("scope")));
  EXPECT_THAT([&] { verify(block({block({define}), use})); },
              ThrowsMessage<InternalError>(HasSubstr("scope")));
}

TEST(Verifier, FinishedLaunchesAreStricter) {
  for (const char* body :
       {"buffer a: f32[2, 2] a[0, 0] = 1.0", "for i in 0..4 free { }", "sync block",
        "let s = sum(for i in 0..4: i)", "for i in 0..4 vector { for j in 0..4 vector { } }"}) {
    const Launch launch = parse_launch(std::string("launch k ") + body);
    verify(launch);
    EXPECT_THROW(verify_finished(launch, Backend::Cpu), InternalError) << body;
  }
  Launch launch = parse_launch("launch k var n: i64 let x = n");
  launch.scalars.clear();
  EXPECT_THAT([&] { verify_finished(launch, Backend::Cuda); },
              ThrowsMessage<InternalError>(HasSubstr("not an argument")));
}

}  // namespace
}  // namespace sparloom::ir
