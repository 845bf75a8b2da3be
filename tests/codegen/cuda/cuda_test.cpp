#include "codegen/cuda/cuda.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "frontend/backend/gpu_machines.h"
#include "ir/text/parse.h"
#include "ir/verify.h"
#include "passes/loops/loops.h"
#include "tests/support/nvrtc.h"

namespace sparloom::codegen::cuda {
namespace {

using testing::HasSubstr;
using testing::Not;

ir::Launch launch_of(const std::string& text) {
  ir::Launch launch = passes::guide_gpu_compiler(ir::parse_launch(text));
  ir::verify_finished(launch, ir::Backend::Cuda);
  return launch;
}

std::string source_of(const std::string& text) { return generate(std::vector{launch_of(text)}).text; }

void expect_to_compile(const std::string& source, int architecture = 90) {
  if (const std::string obstacle = test::obstacle_to_architecture(architecture); !obstacle.empty())
    GTEST_SKIP() << obstacle;
  EXPECT_FALSE(runtime::cuda::compile_image({source, "test", {architecture}}).empty());
}

TEST(CudaSource, ALoadThatMayMeetAStoreCannotBeMergedWithAReadOnlyOne) {
  const std::string source = source_of(R"(launch choose
    buffer fixed: i32[32]  buffer changing: i32[32]  buffer wide: i64[32]
    thread.x t: i32 < 32
    changing[31 - t] = i32(wide[t])
    sync 32 "changing is written above"
    changing[t] = select(t % 2 == 0, fixed[t], changing[t]))");
  EXPECT_THAT(source, HasSubstr("? __ldg(&fixed[t]) : changing[t]"));
  EXPECT_THAT(source, HasSubstr("(int)wide[t]"));
  expect_to_compile(source);
}

TEST(CudaSource, ReadsLikeHandWrittenCode) {
  const std::string source = source_of(R"(launch row_sums
    var n: i32  buffer ends: i32[n]  buffer x: f32[n]  buffer y: f32[n]
    heading "y[i] = x[i, j]"
    streams x
    block.x b: i32 < (n + 7) / 8
    thread.x lane: i32 < 8
    thread.y row: i32 < 8
    local total: f32 @zeroed
    for p: i32 in lane * 4..ends[b * 8 + row] step 32 {
      local part: f32[4]
      copy 4 part[0] = x[p]
      for k: i32 in 0..4 unroll { total[0] += part[k] }
    }
    total[0] = total[0] + shuffle(total[0], 4, 8)
    sync 8 "y is read above"
    if lane == 0 { y[i64(b) * 8 + i64(row)] = -(total[0] - 1.0) })");
  EXPECT_THAT(source,
              testing::StartsWith("// row_sums: grid (n + 7) / 8, block 8 x 8\n//   y[i] = x[i, j]\n"));
  EXPECT_EQ(source.substr(source.find("extern")), R"(extern "C" __global__ void __launch_bounds__(64, 1)
row_sums(const int* __restrict__ ends, const float* __restrict__ x, float* y) {
  if (!sl_await_stream()) return;
  const int b = blockIdx.x;
  const int lane = threadIdx.x;
  const int row = threadIdx.y;
  const unsigned sl_thread = threadIdx.x + 8 * threadIdx.y;
  const unsigned sl_lanes8 = 0xffu << (sl_thread & 24);
  // Accumulates total from ends and x
  float total = 0;
  for (int p = lane * 4, p_end = ends[b * 8 + row]; p < p_end; p += 32) {
    __align__(16) float part[4];
    *(float4*)&part[0] = __ldcs((const float4*)&x[p]);
    SL_UNROLL(k, 4) total += part[k];
  }
  total += __shfl_xor_sync(sl_lanes8, total, 4);
  __syncwarp(sl_lanes8);  // y is read above
  // Stores y
  if (lane == 0) {
    y[(long long)b * 8 + row] = -(total - 1.0f);
  }
}
)");
  EXPECT_THAT(source, Not(HasSubstr("sl_check")));
  expect_to_compile(source);
}

// The fields are where the loop stopped, which of the steps left over exist, and their term.
constexpr std::string_view kBatched = R"(launch k
  var n: i32  buffer x: f32[n]  buffer y: f32[1]
  local total: f32 @zeroed
  for p: i32 in 0..n - 6 step 8 {{
    for s: i32 in 0..4 unroll {{ total[0] += x[p + s * 2] }}
  }}
  let rest = (max(n - 6, 0) + {}) / 8 * 8
  if rest < n {{
    for s: i32 in 0..3 unroll {{ if {} < n {{ total[0] += {} }} }}
  }}
  y[0] = total[0])";

TEST(CudaSource, ABatchAndItsTailAreWrittenOnce) {
  const std::string source = source_of(fmt::format(kBatched, 7, "rest + s * 2", "x[rest + s * 2]"));
  EXPECT_THAT(source, HasSubstr(R"(  SL_BATCHES(p, 0, n, 4, 2, {
    SL_EACH(s) total += x[p + s * 2];
  })
  y[0] = total;)"));
  expect_to_compile(source);
}

TEST(CudaSource, ATailThatDiffersFromItsBatchIsWrittenOut) {
  for (const std::string& text : {fmt::format(kBatched, 6, "rest + s * 2", "x[rest + s * 2]"),
                                  fmt::format(kBatched, 7, "rest + s", "x[rest + s * 2]"),
                                  fmt::format(kBatched, 7, "rest + s * 2", "x[rest + s]")})
    EXPECT_THAT(source_of(text), Not(HasSubstr("SL_BATCHES")));
}

TEST(CudaSource, RoundsOfShufflesAreALoopWhileTheyAreAlike) {
  const std::string source = source_of(R"(launch k buffer y: f32[32]
    thread.x t: i32 < 32
    local peak: f32 @zeroed
    peak[0] = max(peak[0], shuffle(peak[0], 16, 32))
    peak[0] = max(peak[0], shuffle(peak[0], 8, 32))
    peak[0] = max(peak[0], shuffle(peak[0], 4, 32))
    peak[0] = min(peak[0], shuffle(peak[0], 2, 32))
    y[t] = peak[0])");
  EXPECT_THAT(source, HasSubstr(R"(
  SL_HALVING(distance, 16, 4) peak = sl_max(peak, __shfl_xor_sync(0xffffffffu, peak, distance));
  peak = sl_min(peak, __shfl_xor_sync(0xffffffffu, peak, 2));)"));
  expect_to_compile(source);
}

TEST(CudaSource, SpellsExpressionsExactly) {
  const std::pair<const char*, const char*> cases[] = {
      {"a - (b - 1)", "a - (b - 1)"},
      {"a * (b / 2)", "a * (b / 2)"},
      {"a + b << 2 & 7", "((a + b) << 2) & 7"},
      {"a & 1 == 0", "(a & 1) == 0"},
      {"1 << w", "1LL << w"},
      {"i64(a) * i64(b)", "(long long)a * b"},
      {"min(w, 3)", "min(w, 3LL)"},
      {"w + -9223372036854775808", "w + (-9223372036854775807LL - 1)"},
      {"a /% b", "sl_floor_div(a, b)"},
      {"u8(a) +% 1", "(unsigned char)((unsigned char)a + 1)"},
      {"i8(x)", "min(max(sl_to_i32(x), -128), 127)"},
      {"max(x, -inf)", "sl_max(x, -sl_infinity())"},
      {"x * -0.0 + 1.0000001", "x * -0.0f + 1.0000001f"},
      {"7.038531e-26", "0x1.5c87fap-84f"},
      {"bf16(w)", "sl_to_bf16((double)w)"},
      {"select(a < b, 1, 2) * w", "(a < b ? 1LL : 2) * w"},
  };
  for (const auto& [expression, spelled] : cases) {
    EXPECT_THAT(
        source_of(fmt::format("launch k var a: i32 var b: i32 var w: i64 var x: f32 let r = {}", expression)),
        HasSubstr(fmt::format(" r = {};", spelled)));
  }
}

TEST(CudaSource, ALocalThatALoopSetsOnlySometimesStartsAsZeros) {
  const std::string source = source_of(R"(launch k var n: i64
    local outside: f32[2]
    for i in 0..n {
      local always: f32[2] local sometimes: f32[2]
      always[0] = 1.0
      if i < 3 { always[0] = 2.0 sometimes[0] = 1.0 outside[0] = 1.0 }
    })");
  for (const char* line : {"outside[2];", "always[2];", "sometimes[2] = {};"})
    EXPECT_THAT(source, HasSubstr(line));
}

TEST(CudaSource, MasksNameOnlyLanesThatExist) {
  const std::pair<const char*, const char*> cases[] = {
      {"thread.x < 64 sync warp", "__syncwarp(0xffffffffu)"},
      {"thread.x < 24 sync warp", "__syncwarp(0xffffffu)"},
      {"thread.x < 33 sync warp", "sl_lanes32 = sl_thread < 32 ? 0xffffffffu : 0x1u;"},
      {"thread.x < 16 thread.y < 8 sync 16", "sl_lanes16 = 0xffffu << (sl_thread & 16);"},
      {"thread.x < 11 thread.z < 4 sync 8",
       "sl_lanes8 = (sl_thread < 40 ? 0xffu : 0xfu) << (sl_thread & 24);"},
  };
  for (const auto& [text, mask] : cases)
    EXPECT_THAT(source_of(std::string("launch k ") + text), HasSubstr(mask));
}

TEST(CudaSource, SharedMemoryPast48KbIsDynamic) {
  const auto with = [](int floats) {
    return generate(std::vector{
        launch_of(fmt::format("launch k shared s: u8 shared t: f32[{}] t[1] = f32(s[0])", floats))});
  };
  EXPECT_EQ(with(12284).entries[0].dynamic_shared_bytes, 0);
  EXPECT_EQ(with(12285).entries[0].dynamic_shared_bytes, 49168);
  expect_to_compile(with(12285).text);
}

TEST(CudaSource, AnyNameAndCommentCompiles) {
  std::string declarations;
  std::string body;
  for (const char* name : {"int", "int_", "threadIdx", "NULL", "max", "expf", "__device__", "sl_channel",
                           "sl_check", "float4", "INT_MAX"}) {
    declarations += fmt::format("var {}: f32 ", name);
    body += fmt::format("out[check(0, 0, 1, \"\")] += exp({}) ", name);
  }
  std::vector<ir::Launch> launches;
  for (const char* name :
       {"main", "norm", "sinf", "uint4", "class", "k", "k", "\"2 words\"", "atomicExch", "WARP_SZ"}) {
    launches.push_back(launch_of(fmt::format("launch {} buffer out: f32[1] out[0] = 1.0", name)));
  }
  launches.push_back(launch_of("launch k " + declarations + R"(buffer out: f32[1] heading "*/ \n #error" )" +
                               body + R"(sync block "\\ " let next = 1 out[next] = 0.0)"));
  const Source source = generate(launches);
  EXPECT_EQ(source.entries[5].symbol, "k");
  expect_to_compile(source.text);
}

TEST(CudaSource, EveryOperatorCompilesForEveryType) {
  const std::vector<std::string> types = {"bool", "i8",  "u8",  "i16",  "u16", "i32",
                                          "u32",  "i64", "f16", "bf16", "f32", "f64"};
  std::string text = "launch k ";
  std::string streamed;
  for (const std::string& type : types) {
    text += fmt::format("buffer {0}_in: {0}[16] buffer {0}_out: {0}[16] buffer {0}_both: {0}[16] @coherent\n",
                        type);
    streamed += fmt::format("{0}{1}_in, {1}_out", streamed.empty() ? "streams " : ", ", type);
  }
  text += streamed + "\n";
  text +=
      "thread.x t: i32 < 48 prefetch f32_in[t] arrive i32_both[0] of 2 { while vote(vote(bool_both[t], 8), "
      "1024) { } }\n";
  for (const std::string& type : types) {
    const ir::Type element = *ir::type_named(type);
    const std::string wide(ir::name_of(ir::compute_type(element)));
    const std::string x = fmt::format("{}({}_in[t])", wide, type);
    std::vector<std::string> values = {"min(x, x)", "max(x, x)", "x +% x -% x *% x",
                                       fmt::format("{}(shuffle({}_both[t], 1, 2))", wide, type)};
    for (const std::string& from : types) values.push_back(fmt::format("{}({}({}_in[0]))", wide, type, from));
    if (ir::is_float(element)) values.emplace_back("erf(tanh(sqrt(log(exp(abs(-x)))))) / nan + 1e-40");
    if (ir::is_float(element))
      values.emplace_back("atan2(pow(sin(cos(expm1(log1p(x)))), x), rsqrt(floor(ceil(round(x)))))");
    if (ir::is_integer(element))
      values.emplace_back("check(abs(-x) /% x %% x <<% x >>% x ^ pow(x, x), 0, x, \"\", t)");
    text += fmt::format("let x = {}\n", x);
    for (const std::string& value : values) text += fmt::format("{0}_both[t] = {0}({1})\n", type, value);
    for (const char* op : {"+=", "max=", "min="})
      text += fmt::format("{0}_both[t] {1} x {0}_both[0] {1} x @atomic\n", type, op);
    text += fmt::format(
        "{0}_out[t] = {0}_in[t] copy 2 {0}_out[0] = {0}_in[0] copy 2 {0}_out[2] = {0}_both[0]\n", type);
  }
  for (const ir::GpuMachine& gpu : backend::known_gpus())
    expect_to_compile(source_of(text), gpu.architecture);
}

}  // namespace
}  // namespace sparloom::codegen::cuda
