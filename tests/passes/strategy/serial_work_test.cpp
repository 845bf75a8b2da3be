// Which launches are warned of for running in order. Nothing is run, so sizes need no data.
#include <gmock/gmock.h>

#include "sparloom/program.h"
#include "sparloom/tools.h"
#include "tests/support/calls.h"

namespace sparloom::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

tools::Variant variant(const std::string& text, Target target, Arguments sizes) {
  return tools::Variant::direct(compile(parse(text), target), sizes);
}

constexpr const char* kRecurrence = R"(kernel k(inout h: f32[T, F]) {
  for t in 1..T { for f in 0..F { h[t, f] += h[t - 1, f] } }
})";

TEST(SerialWork, ALongLoopInOrderIsWarnedOfEvenBesideAParallelAxis) {
  EXPECT_THAT(variant(kRecurrence, Target::cuda(), {{"T", 100'000}, {"F", 256}}).warnings(),
              ElementsAre(HasSubstr("the loop over 't' runs in order, because")));
}

TEST(SerialWork, AShortOneOrOneThatFillsTheMachineIsOnlyARemark) {
  for (const auto& [steps, width] : {std::pair(100, 256), std::pair(5000, 400'000)}) {
    const tools::Variant chosen = variant(kRecurrence, Target::cuda(), {{"T", steps}, {"F", width}});
    EXPECT_THAT(chosen.warnings(), IsEmpty());
    EXPECT_THAT(chosen.explain(), HasSubstr("remark: the loop over 't' runs in order"));
  }
}

TEST(SerialWork, LengthsThatOnlyTheDataGivesCountToo) {
  const std::string segments = R"(kernel k(at: i64[G + 1], x: f32[P, H]) -> (y: f32[P, H]) {
    for g in 0..G { for h in 0..H { for p in at[g]..at[g + 1] { y[p, h] = 2 * y[p / 2, h] + x[p, h] } } }
  })";
  EXPECT_THAT(variant(segments, Target::cuda(), {{"G", 20'000}, {"P", 5'000'000}, {"H", 8}}).warnings(),
              ElementsAre(HasSubstr("'g' runs in order")));
  const std::string steps = "kernel k(n: i64, inout u: f32[N]) { for s in 0..n { u[i] = u[i] * u[i] + 1 } }";
  EXPECT_THAT(variant(steps, Target::cuda(), {{"N", 64}}).warnings(),
              ElementsAre(HasSubstr("'s' runs in order")));
}

TEST(SerialWork, SoDoesAScheduleThatBindsTooLittle) {
  const std::string text =
      "kernel k(x: f32[N]) -> (y: f32[]) { y[] = sum(x[i] for i); schedule cuda { lanes(i, 32, a) } }";
  EXPECT_THAT(variant(text, Target::cuda(), {{"N", 10'000'000}}).warnings(),
              ElementsAre(HasSubstr("the long loop over 'i' runs in order")));
}

TEST(SerialWork, ACpuWarnsOfLongWorkOnOneThread) {
  if (!obstacle_to(Target::cpu()).empty()) GTEST_SKIP();
  const std::string counts = "kernel k(to: i64[E]) -> (y: i64[64]) { y[to[e]] += 1 }";
  EXPECT_THAT(variant(counts, Target::cpu(), {{"E", 50'000'000}}).warnings(),
              ElementsAre(HasSubstr("one cell of 'y' run in order; that takes one thread")));
  EXPECT_THAT(variant(counts, Target::cpu(), {{"E", 50'000}}).warnings(), IsEmpty());
}

TEST(SerialWork, AVastSumOnACpuKeepsFewPartialResults) {
  if (!obstacle_to(Target::cpu()).empty()) GTEST_SKIP();
  const std::string total = "kernel k(x: f64[N]) -> (y: f64[]) { y[] = sum(x[i] for i) }";
  EXPECT_THAT(variant(total, Target::cpu(), {{"N", int64_t{1} << 40}}).explain(),
              HasSubstr("partial_sum: 131072 of f64"));
}

TEST(SerialWork, NoExampleIsWarnedOfOnAGpu) {
  for (const char* name : {"spmm", "spmv", "spmv_transposed", "sddmm", "gat", "gcn", "gather", "scatter_add",
                           "embedding_bag", "neighbour_max", "lsqr_step", "grouped_gemm", "ge_spmm"}) {
    EXPECT_THAT(variant(example(name), Target::cuda(), {}).warnings(), IsEmpty()) << name;
  }
}

}  // namespace
}  // namespace sparloom::test
