// `fetch_add` in plain loops and in bound ones.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>

#include "sparloom/program.h"
#include "tests/support/calls.h"

namespace sparloom::test {
namespace {

class Fetch : public OnEveryTarget {
 protected:
  // For results that may come in any order.
  static void expect_permutation(const Kernel& kernel, const Inputs& inputs, const std::string& output,
                                 Numbers expected) {
    std::ranges::sort(expected);
    for (const Mode mode : kModes) {
      const Call call(kernel, inputs);
      call.run(mode);
      Numbers got = call.read(output);
      std::ranges::sort(got);
      expect_close(got, expected);
    }
  }
};
SPARLOOM_ON_EVERY_TARGET(Fetch);

Numbers counting(size_t count, double first = 0) {
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

constexpr const char* kCompact = R"(kernel k(x: i32[N]) -> (n: i32[], kept: i32[N]) {
  for i in 0..N {
    if x[i] > 0 {
      let slot = fetch_add(n[], 1)
      kept[slot] = x[i]
    }
  }
})";

TEST_P(Fetch, GivesEachIterationItsOwnPlace) {
  Numbers kept = counting(1999, 1);
  kept.resize(3000);
  const Inputs inputs = {{"x", vector_of(i32, counting(3000, -1000))}};
  expect_permutation(kernel(kCompact), inputs, "kept", kept);
  expect_outputs(kernel(kCompact, {.deterministic = true, .on_warning = [](const std::string&) {}}), inputs,
                 {{"kept", kept}, {"n", {1999}}});
}

TEST_P(Fetch, CountsInEveryIntegerTypeAndStorage) {
  for (const char* type : {"u8", "i16", "u32", "i64"}) {
    for (const char* counter : {"local n: TYPE", "temp n: TYPE[]"}) {
      std::string text = fmt::format(
          "kernel k(x: f32[N, F]) -> (y: i64[N]) {{ {}; for i in 0..N {{ if sum(x[i, f] for f) < F + 1 {{ "
          "let old = fetch_add(n[], 1); y[old] = old }} }} }}",
          counter);
      text.replace(text.find("TYPE"), 4, type);
      SCOPED_TRACE(text);
      expect_outputs(kernel(text), {{"x", random_floats(f32, {200, 100})}}, {{"y", counting(200)}});
    }
  }
  expect_outputs(kernel(R"(kernel k(A: csr[M, K], inout S: i32 like A) -> (y: i32[M]) {
                   for i in 0..M { for j in A[i, :] { let old = fetch_add(S[i, j], 10); y[i] += old } }
                 })"),
                 {{"A", Matrix{1, 2, {0, 2}, {1, 1}, {1, 1}}}, {"S", vector_of(i32, {1, 2})}},
                 {{"S", {11, 12}}, {"y", {3}}});
}

TEST_P(Fetch, ReservesRowsThatOtherLoopsFill) {
  const Kernel expand = kernel(R"(kernel k(count: i32[N], x: f32[N, F]) -> (y: f32[P, F]) {
    local used: i64
    for i in 0..N {
      let first = fetch_add(used, count[i])
      let scale = sum(x[i, f] for f)
      for c in 0..count[i] { y[first + c, f] = scale * x[i, f] }
    }
  })");
  constexpr int kRows = 300;
  constexpr int kWidth = 96;
  const Dense x = random_floats(f32, {kRows, kWidth});
  Numbers counts;
  Numbers y;
  for (int row = 0; row < kRows; ++row) {
    counts.push_back(row % 3);
    double scale = 0;
    for (int column = 0; column < kWidth; ++column) scale += x(row, column);
    for (int at = 0; at < row % 3 * kWidth; ++at) y.push_back(scale * x(row, at % kWidth));
  }
  expect_permutation(expand, {{"count", vector_of(i32, counts)}, {"x", x}, {"P", int64_t{kRows}}}, "y", y);
}

TEST_P(Fetch, ALoopThatReadsWhatItWritesKeepsItsOrder) {
  expect_outputs(kernel(R"(kernel k(x: i32[N]) -> (n: i32[], first: i32[3]) {
                   temp seen: bool[3]
                   for i in 0..N {
                     if not seen[x[i] % 3] { seen[x[i] % 3] = 1; let slot = fetch_add(n[], 1); first[slot] = x[i] }
                   }
                 })"),
                 {{"x", vector_of(i32, counting(2000, 5))}}, {{"n", {3}}, {"first", {5, 6, 7}}});
}

TEST_P(Fetch, ItsIndexIsChecked) {
  const Kernel far = kernel(
      "kernel k(to: i64[E], inout n: i32[G]) -> (y: i32[E]) { for e in 0..E { let old = fetch_add(n[to[e]], "
      "1); y[e] = old } }");
  for (const Numbers& counts : {Numbers{0, 0}, Numbers{}})
    expect_refusal(far, {{"to", vector_of(i64, {2})}, {"n", vector_of(i32, counts)}}, Error::Kind::data,
                   {"index 2", "'n'"});
}

constexpr const char* kTwoLevels = R"(kernel k() -> (y: i64[B * 96]) {
  temp used: i64[]
  for b in 0..B bind block.x {
    shared turn: i32[3]
    for r in 0..3 bind thread.y {
      turn[r] = 0
      let first = fetch_add(used[], 32)
      for t in 0..32 bind thread.x {
        let place = fetch_add(turn[r], 1)
        y[first + place] = first + place
      }
    }
  }
})";

TEST_P(Fetch, OutsideAThreadLoopIsDoneOnceForItsThreads) {
  expect_outputs(kernel(kTwoLevels), {{"B", int64_t{5}}}, {{"y", counting(480)}});
  expect_refusal(kernel(kTwoLevels, {.deterministic = true}), {{"B", int64_t{5}}}, Error::Kind::kernel,
                 {"fetch", "not deterministic"});
}

TEST_P(Fetch, ComesAfterTheBlocksEarlierStatements) {
  expect_outputs(kernel(R"(kernel k() -> (n: i32[], y: bool[2, 128]) {
                   for t in 0..128 bind thread.x {
                     let early = fetch_add(n[], 1)
                     let late = fetch_add(n[], 1)
                     y[0, t] = early < 128
                     y[1, t] = late >= 128
                   }
                 })"),
                 {}, {{"y", Numbers(256, 1)}});
}

TEST_P(Fetch, BuildsTheFrontiersOfASearch) {
  const Kernel search = kernel(R"(kernel k(A: csr[V, V]) -> (depth: i32[V]) {
    temp seen: i32[V]; temp frontier: i32[V]; temp next: i32[V]
    seen[0] = 1
    local size: i32 = 1
    while size > 0 {
      local found: i32
      let level = depth[frontier[0]] + 1
      for p in 0..size {
        for v in A[frontier[p], :] {
          let earlier = fetch_add(seen[v], 1)
          if earlier == 0 { depth[v] = level; let slot = fetch_add(found, 1); next[slot] = v }
        }
      }
      for p in 0..found { frontier[p] = next[p] }
      size = found
    }
  })");
  for (const int vertices : {31, 4095}) {
    Matrix tree = {vertices, vertices, {0}};
    Numbers depth;
    for (int at = 0; at < vertices; ++at) {
      for (const int child : {2 * at + 1, 2 * at + 2, 2 * at + 1})
        tree.indices.push_back(child < vertices ? child : 0);
      tree.offsets.push_back(3 * at + 3);
      depth.push_back(std::bit_width(static_cast<unsigned>(at + 1)) - 1);
    }
    tree.values.resize(tree.indices.size());
    expect_outputs(search, {{"A", tree}}, {{"depth", depth}});
  }
}

TEST(FetchLoop, IsParallelUnlessItsOrderCouldBeSeen) {
  const auto runs_in_order = [](const char* text, bool deterministic) {
    const Kernel kernel = compile(parse(text), Target::sim(), {.deterministic = deterministic});
    return kernel.explain({{"N", 1 << 20}}).find("'i' runs in order") != std::string::npos;
  };
  EXPECT_FALSE(runs_in_order(kCompact, false));
  EXPECT_TRUE(runs_in_order(kCompact, true));
  // In any order, the two outputs come from one iteration.
  EXPECT_TRUE(runs_in_order(R"(kernel k(x: i32[N], inout n: i32[], inout a: i32[], inout b: i32[]) {
    for i in 0..N { let slot = fetch_add(n[], 1); a[] = x[i]; b[] = x[i] }
  })",
                            false));
}

TEST(FetchLoop, IsRefusedAtItsFault) {
  const std::vector<std::pair<std::string, std::vector<std::string>>> table = {
      {"let a = fetch_add(y[0], 1)", {"integer cell", "f32"}},
      {"let a = fetch_add(given[0], 1)", {"is an input"}},
      {"let a = fetch_add(n[0], 0.5)", {"needs a cast"}},
      {"let a = fetch_add(n[i], 1)", {"unknown name 'i'"}},
      {"let a = fetch_add(3, 1)", {"element of a tensor"}},
      {"for b in 0..2 bind block.x { let a = fetch_add(n[0], 1); for c in 0..2 bind block.y { y[a + c] = 1 } "
       "}",
       {"blocks cannot share"}}};
  for (const auto& [statement, words] : table) {
    expect_error(Error::Kind::kernel, words, [&] {
      compile(parse(fmt::format("kernel k(given: i32[4]) -> (n: i32[4], y: f32[4]) {{ {} }}", statement)),
              Target::sim())
          .source();
    });
  }
}

}  // namespace
}  // namespace sparloom::test
