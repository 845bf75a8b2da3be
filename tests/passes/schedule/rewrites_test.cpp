// Each stable rewrite: a legal use reshapes the loops and keeps the answer, and an illegal one says why.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>

#include "sparloom/tools.h"
#include "tests/support/calls.h"

namespace sparloom::test {
namespace {

using ::testing::HasSubstr;

constexpr int64_t kColumns = 40;
constexpr int64_t kWidth = 13;

// A kernel with no closing brace. Its inputs are short binary fractions, so any order of sums is exact.
struct Subject {
  std::string text;
  Inputs inputs;
  Outputs expected;
};

Matrix uneven() { return random_matrix({0, 1, 31, 33, 0, 150, 5}, kColumns); }

Subject spmm() {
  const Matrix a = uneven();
  const Dense b = random_floats(f32, {kColumns, kWidth});
  Numbers c(a.rows * kWidth);
  a.for_each([&](int64_t i, int64_t j, int64_t at) {
    for (int64_t k = 0; k < kWidth; ++k) c[i * kWidth + k] += a.values[at] * b(j, k);
  });
  return {"kernel k(A: csr<f32>[M, K], B: f32[K, N]) -> (C: f32[M, N]) {\nC[i, k] = A[i, j] * B[j, k]",
          {{"A", a}, {"B", b}},
          {{"C", c}}};
}

Subject doubled_entries() {
  Numbers doubled = uneven().values;
  for (double& value : doubled) value *= 2;
  return {"kernel k(A: csr<f32>[M, K]) -> (S: f32 like A) {\nS[i, j] = 2 * A[i, j]",
          {{"A", uneven()}},
          {{"S", doubled}}};
}

// Its largest value occurs many times, and the lowest place must win.
Subject place_of_largest() {
  const Dense x = random_floats(f32, {1001});
  const auto place = static_cast<double>(std::ranges::max_element(x.values) - x.values.begin());
  return {"kernel k(x: f32[N]) -> (y: i64[]) {\ny[] = argmax(x[i] for i)", {{"x", x}}, {{"y", {place}}}};
}

Subject running_sums() {
  const Dense x = random_floats(f32, {9, kWidth});
  Numbers y = x.values;
  for (size_t at = kWidth; at < y.size(); ++at) y[at] += y[at - kWidth];
  return {"kernel k(inout y: f32[M, N]) {\nfor i in 1..M { for k in 0..N { y[i, k] += y[i - 1, k] } }",
          {{"y", x}},
          {{"y", y}}};
}

Subject scaled_in_place() {
  const Matrix a = uneven();
  const Dense y = random_floats(f32, {a.rows});
  Numbers scaled(a.rows);
  a.for_each([&](int64_t i, int64_t, int64_t at) { scaled[i] += a.values[at] * y[i]; });
  return {"kernel k(A: csr<f32>[M, K], inout y: f32[M]) {\ny[i] = sum(A[i, j] * y[i] for j)",
          {{"A", a}, {"y", y}},
          {{"y", scaled}}};
}

class Rewrites : public OnEveryTarget {
 protected:
  static bool on_cpu() { return GetParam() == Target::Kind::cpu; }

  static Kernel scheduled(const Subject& subject, const std::string& rewrites) {
    return kernel(
        fmt::format("{}\nschedule {} {{ {} }}\n}}", subject.text, on_cpu() ? "cpu" : "cuda", rewrites));
  }

  // `mark` is a part of the IR that shows the rewrites' work.
  static void expect_legal(const Subject& subject, const std::string& rewrites, const std::string& mark,
                           std::span<const Mode> modes = kModes) {
    SCOPED_TRACE(rewrites);
    const Kernel compiled = scheduled(subject, rewrites);
    for (const Mode mode : modes) {
      const Call call(compiled, subject.inputs);
      call.run(mode);
      call.expect(subject.expected);
    }
    const Call call(compiled, subject.inputs);
    EXPECT_THAT(tools::Variant::planned(compiled, call.arguments()).source("schedule"), HasSubstr(mark));
  }

  static void expect_illegal(const Subject& subject, const std::string& rewrites, const std::string& why) {
    SCOPED_TRACE(rewrites);
    expect_error(Error::Kind::kernel, {"test.loom:3:", why},
                 [&] { Call(scheduled(subject, rewrites), subject.inputs).run(Mode::Direct); });
  }
};
SPARLOOM_ON_EVERY_TARGET(Rewrites);

constexpr std::array kPlanned = {Mode::Planned, Mode::Constant};

TEST_P(Rewrites, Split) {
  expect_legal(spmm(), "split(k, 5, tile, part)", "for part in 0..5");
  expect_legal(spmm(), "split(j, 12, a, b); split(b, 5, c, d)", "for d in 0..5");
  expect_legal(running_sums(), "split(i, 3, tile, part)", "for part in 0..3");
  expect_illegal(spmm(), "split(k, 0, a, b)", "a number from 1");
  expect_illegal(spmm(), "split(k, 4, i, b)", "already a loop named 'i'");
  expect_illegal(spmm(), "split(q, 4, a, b)", "no loop 'q'; it has i, j, k");
  expect_illegal(spmm(), "split(k, 4)", "split(loop, factor, outer, inner)");
  expect_illegal(spmm(), "spilt(k, 4, a, b)", "did you mean 'split'");
}

TEST_P(Rewrites, Fuse) {
  expect_legal(spmm(), "fuse(i, k, point)", "for point in");
  expect_legal(doubled_entries(), "fuse(i, j, entry)", "for entry in");
  expect_illegal(spmm(), "fuse(k, i, point)", "outermost first");
  expect_illegal(spmm(), "fuse(k, j, point)", "not nested directly");
  expect_illegal(running_sums(), "fuse(k, i, point)", "independent iterations");
}

TEST_P(Rewrites, Reorder) {
  expect_legal(spmm(), "reorder(k, i)", "\n    for k in");
  expect_legal(running_sums(), "reorder(i, k)", "\n    for i in");
  expect_illegal(running_sums(), "split(i, 3, a, b); reorder(b, a)", "'a' may depend on each other");
  expect_illegal(doubled_entries(), "reorder(j, i)", "depend on a loop that would come inside");
  expect_illegal(spmm(), "reorder(i, i)", "named twice");
}

TEST_P(Rewrites, Bind) {
  if (on_cpu()) {
    expect_illegal(spmm(), "bind(i, block.x)", "use parallel and vector");
    return;
  }
  expect_legal(spmm(), "split(k, 8, a, b); bind(i, block.y); bind(b, thread.z)", "bind thread.z");
  expect_legal(doubled_entries(), "bind(i, block.x); bind(j, block.y)", "bind block.y");
  expect_illegal(spmm(), "bind(k, thread.x)", "not constant; split it first");
  expect_illegal(spmm(), "bind(j, block.x)", "is a reduction");
  expect_illegal(spmm(), "bind(i, block.x); bind(k, block.x)", "the same threads or blocks");
  expect_illegal(spmm(), "bind(i, warp.x)", "block.x, block.y");
  expect_illegal(running_sums(), "bind(i, block.x)", "may depend on each other");
  expect_illegal(running_sums(), "reorder(i, k); bind(k, block.x)", "nothing would order");
}

TEST_P(Rewrites, Parallel) {
  if (!on_cpu()) {
    expect_illegal(spmm(), "parallel(i)", "bind the loop");
    return;
  }
  expect_legal(spmm(), "parallel(i)", "parallel {");
  expect_legal(running_sums(), "parallel(k)", "parallel {");
  expect_legal(spmm(), "split(i, 4, a, b); unroll(b); parallel(k)", "parallel {");
  expect_illegal(spmm(), "parallel(i); parallel(k)", "fuse them instead");
  expect_illegal(doubled_entries(), "parallel(j)", "follow from the sizes");
  expect_illegal(running_sums(), "parallel(i)", "may depend on each other");
}

TEST_P(Rewrites, Unroll) {
  expect_legal(spmm(), "split(k, 4, a, b); unroll(b)", "for b in 0..4 interleave");
  expect_legal(spmm(), "split(j, 4, a, b); unroll(b)", "for b in 0..4 unroll");
  expect_legal(running_sums(), "split(i, 3, a, b); unroll(b)", "for b in 0..3 unroll");
  expect_illegal(spmm(), "unroll(k)", "not constant");
  expect_illegal(spmm(), "split(k, 300, a, b); unroll(b)", "the most is 256");
  expect_illegal(spmm(), "split(k, 4, a, b); unroll(b); unroll(b)", "already");
}

TEST_P(Rewrites, Vector) {
  expect_legal(spmm(), "split(k, 4, a, b); vector(b)", "for b in 0..4 vector");
  expect_illegal(spmm(), "vector(k)", "not constant");
  expect_illegal(running_sums(), "split(i, 4, a, b); vector(b)", "may depend on each other");
  const std::string of_reduction = "split(j, 4, a, b); vector(b)";
  if (on_cpu()) {
    expect_illegal(spmm(), of_reduction, "spread it with lanes");
  } else {
    expect_legal(spmm(), of_reduction, "for b in 0..4 vector");
  }
}

TEST_P(Rewrites, Lanes) {
  expect_legal(spmm(), "lanes(j, 8, lane)", "for lane in 0..8");
  expect_legal(place_of_largest(), "lanes(i, 64, lane)", "for lane in 0..64");
  expect_legal(scaled_in_place(), "lanes(j, 4, lane)", "for lane in 0..4");
  expect_illegal(spmm(), "lanes(j, 6, lane)", "a power of two");
  expect_illegal(spmm(), "lanes(k, 8, lane)", "not a reduction");
  if (!on_cpu()) expect_illegal(spmm(), "split(j, 8, a, b); lanes(b, 4, lane)", "the outermost part");
}

TEST_P(Rewrites, Pieces) {
  const std::string spread = on_cpu() ? "; parallel(piece)" : "; bind(piece, block.x)";
  expect_legal(spmm(), "pieces(j, 16, piece)" + spread, "arrive");
  expect_legal(spmm(), "pieces(j, 16, piece, 4)" + spread + "; lanes(j, 4, lane)", "arrive");
  expect_legal(place_of_largest(), "pieces(i, 100, piece)" + spread, "arrive");
  expect_illegal(spmm(), "pieces(k, 16, piece)", "not a reduction");
  expect_illegal(spmm(), "split(j, 4, a, b); pieces(b, 16, piece)", "cut before splitting");
  expect_illegal(spmm(), "fuse(i, k, both); pieces(j, 16, piece)", "a loop that is not fused");
  expect_illegal(scaled_in_place(), "pieces(j, 16, piece)", "while another writes it");
  if (!on_cpu()) return;
  const std::string in_lanes = "; split(piece, 4, a, b); vector(b)";
  expect_illegal(spmm(), "pieces(j, 16, piece)" + in_lanes, "cannot be vector lanes");
  expect_illegal(place_of_largest(), "pieces(i, 16, piece)" + in_lanes, "cannot be vector lanes");
}

TEST_P(Rewrites, PiecesAfterTheLinesAreSplit) {
  const std::string spread = on_cpu() ? "parallel(a)" : "bind(a, block.x); bind(b, thread.y)";
  for (const std::string& rewrites : std::vector<std::string>{
           "split(i, 4, a, b); pieces(j, 16, piece); " + spread,
           "split(i, 4, a, b); " + spread + "; pieces(j, 16, piece)",
           "split(i, 2, c, b); split(c, 3, a, d); reorder(a, k, d, b); pieces(j, 16, piece); " + spread,
           "split(i, 6, a, c); split(c, 4, b, d); pieces(j, 16, piece); " + spread}) {
    expect_legal(spmm(), rewrites, "arrive");
  }
}

// Sums of `x` between offsets, which need not rise.
Subject segments(const std::string& statement, const Numbers& at) {
  const Dense x = random_floats(f32, {200, 3});
  Numbers y((at.size() - 1) * 3);
  for (size_t cell = 0; cell < y.size(); ++cell) {
    for (auto p = static_cast<int64_t>(at[cell / 3]); p < static_cast<int64_t>(at[cell / 3 + 1]); ++p)
      y[cell] += x(p, static_cast<int64_t>(cell % 3));
  }
  return {"kernel k(x: f32[P, 3], at: i32[G + 1]) -> (y: f32[G, 3]) {\n" + statement,
          {{"x", x}, {"at", vector_of(i32, at)}},
          {{"y", y}}};
}

TEST_P(Rewrites, PiecesOfOffsetsThatAUserWrote) {
  const std::string rewrites =
      on_cpu() ? "pieces(p, 8, piece); parallel(piece)" : "pieces(p, 8, piece); bind(piece, block.x)";
  const std::string notation = "y[g, f] = sum(x[p, f] for p in at[g]..at[g + 1])";
  const std::string loops =
      "for g in 0..G { let first = at[g]; for f in 0..3 { for p in first..at[1 + g] { y[g, f] += x[p, f] } } "
      "}";
  for (const Numbers& at : {Numbers{0, 0, 3, 150, 150, 167, 200}, Numbers{0, 200, 0, 100, 30, 190, 5},
                            Numbers{900, 16, 64, -7}, Numbers{5}}) {
    for (const std::string& statement : {notation, loops})
      expect_legal(segments(statement, at), rewrites, at.size() > 1 ? "partial_" : "");
  }
  Subject beyond = segments(notation, {0, 100, 200});
  beyond.inputs["at"] = vector_of(i32, {0, 100, 201});
  expect_refusal(scheduled(beyond, rewrites), beyond.inputs, Error::Kind::data, {"200", "out of range"});
}

TEST_P(Rewrites, PiecesOfARaggedAxis) {
  Numbers x(45);
  std::iota(x.begin(), x.end(), 1);
  const Subject ragged = {
      "kernel k(n: i64[G], x: f32[g: G, n[g]]) -> (y: f32[G]) {\ny[g] = sum(x[g, l] * l for l)",
      {{"n", vector_of(i64, {2, 0, 40, 3})}, {"x", vector_of(f32, x)}},
      {{"y", {2, 0, 22880, 134}}}};
  expect_legal(
      ragged, on_cpu() ? "pieces(l, 8, piece); parallel(piece)" : "pieces(l, 8, piece); bind(piece, block.x)",
      "arrive");
}

TEST_P(Rewrites, Stage) {
  const std::string threads =
      on_cpu() ? "" : "split(k, 8, tile, lane); bind(i, block.x); bind(lane, thread.x); ";
  const std::string chunks = threads + "split(j, 8, chunk, step); ";
  expect_legal(spmm(), chunks + "stage(A_values, shared, chunk)", "shared A_values_tile");
  expect_legal(spmm(), chunks + "stage(A_indices, local, chunk)", "local A_indices_tile");
  expect_legal(spmm(), threads + "stage(B, shared, " + (on_cpu() ? "k)" : "tile)"), "shared B_tile",
               kPlanned);
  expect_illegal(spmm(), chunks + "stage(C, shared, chunk)", "is not read there");
  expect_illegal(spmm(), chunks + "stage(B, global, chunk)", "in shared or in local memory");
  expect_illegal(running_sums(), "stage(y, local, k)", "also writes 'y'");
  if (on_cpu()) {
    const Subject rows = {"kernel k(x: f32[3]) -> (y: f32[2, 3]) {\ny[i, k] = x[k]",
                          {{"x", vector_of(f32, {1, 2, 5})}},
                          {{"y", {1, 2, 5, 1, 2, 5}}}};
    expect_legal(rows, "split(k, 2, a, b); stage(x, shared, a); unroll(i); stage(x, shared, i)", "x_tile'1");
    return;
  }
  expect_illegal(spmm(), "split(j, 100000, a, b); stage(A_values, shared, a)", "the device's limit");
  expect_illegal(spmm(), "split(k, 8, a, b); stage(A_offsets, shared, a); bind(b, thread.x)", "before stage");
}

TEST_P(Rewrites, ANestLineChoosesTheStatement) {
  Subject two = spmm();
  two.text += "; C[i, k] = C[i, N - 1 - k]";
  for (auto row = two.expected["C"].begin(); row != two.expected["C"].end(); row += kWidth)
    std::reverse(row, row + kWidth);
  expect_legal(two, "nest(C_2); split(i, 3, tile, part)", "for part in 0..3");
  expect_illegal(two, "nest(C_2); split(j, 3, a, b)", "the nest 'C_2' has no loop 'j'");
  expect_illegal(two, "nest(D)", "this variant has C");
}

}  // namespace
}  // namespace sparloom::test
