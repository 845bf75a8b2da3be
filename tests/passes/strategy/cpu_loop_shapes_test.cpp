// The CPU's strategies for reductions inside reductions, for scatters that run in order, and for long
// segments.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cmath>

#include "sparloom/program.h"
#include "tests/support/calls.h"
#include "tests/support/jobs.h"

namespace sparloom::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

const std::string kTransformer = R"(
kernel k(A: csr[V, V], Q: f32[V, H, D], K: f32[V, H, D], X: f32[V, H, D]) -> (Y: f32[V, H, D]) {
  let score[i, j, h] = sum(Q[i, h, c] * K[j, h, c] for c)
  let peak[i, h] = max(score[i, j, h] for j in A[i, :])
  let total[i, h] = sum(exp(score[i, j, h] - peak[i, h]) for j in A[i, :])
  Y[i, h, d] = sum(exp(score[i, j, h] - peak[i, h]) / total[i, h] * X[j, h, d] for j in A[i, :])
})";

const std::string kTransformerRespelt = R"(
kernel other(A: csr[V, V], Q: f32[V, H, D], K: f32[V, H, D], X: f32[V, H, D]) -> (Y: f32[V, H, D]) {
  let top[v, g] = max(sum(K[u, g, e] * Q[v, g, e] for e) for u in A[v, :])
  let weight[v, u, g] = exp(sum(K[u, g, e] * Q[v, g, e] for e) - top[v, g])
  Y[v, g, f] = sum(X[w, g, f] * weight[v, w, g] / sum(weight[v, u, g] for u in A[v, :]) for w in A[v, :])
})";

const std::string kTransformerInLoops = R"(
kernel k(A: csr[V, V], Q: f32[V, H, D], K: f32[V, H, D], X: f32[V, H, D]) -> (Y: f32[V, H, D]) {
  for i in 0..V { for h in 0..H {
    let peak = max(sum(Q[i, h, c] * K[j, h, c] for c) for j in A[i, :])
    let total = sum(exp(sum(Q[i, h, c] * K[j, h, c] for c) - peak) for j in A[i, :])
    for d in 0..D {
      Y[i, h, d] = sum(exp(sum(Q[i, h, c] * K[j, h, c] for c) - peak) / total * X[j, h, d] for j in A[i, :])
    }
  } }
})";

const std::string kEdgeSoftmax = R"(
kernel k(A: csr[V, V], Q: f32[V, D], K: f32[V, D]) -> (Y: f32 like A) {
  let score[i, j] = sum(Q[i, c] * K[j, c] for c)
  let peak[i] = max(score[i, j] for j in A[i, :])
  let total[i] = sum(exp(score[i, j] - peak[i]) for j in A[i, :])
  Y[i, j] = exp(score[i, j] - peak[i]) / total[i]
})";

const std::string kForces = R"(
kernel k(A: csr[V, V], x: f64[V, D]) -> (Y: f64[V, D]) {
  let r[i, j] = sum((x[i, c] - x[j, c]) * (x[i, c] - x[j, c]) for c)
  Y[i, d] = sum((x[i, d] - x[j, d]) / (r[i, j] + 1) for j in A[i, :] if r[i, j] < 2)
})";

const std::string kBags = R"(
kernel k(at: i64[G + 1], ids: i64[P], table: f32[R, D]) -> (Y: f32[G, D]) {
  Y[g, d] = sum(table[ids[p], d] for p in at[g]..at[g + 1])
})";

const std::string kRowScatter = R"(
kernel k(to: i64[E], from: i64[E], x: f32[V, D]) -> (Y: f32[V, D]) {
  Y[to[e], d] += exp(x[from[e], d])
})";

const std::string kUpdate = "Y[cells[e, a]] += w[e] * K[a, b] * exp(u[cells[e, b]])";
const std::string kUpdateInLoops = "for e in 0..E { for a in 0..P { for b in 0..P { " + kUpdate + " } } }";

std::string elements(const std::string& body) {
  return "kernel k(cells: i32[E, P], K: f64[P, P], w: f64[E], u: f64[N]) -> (Y: f64[N]) {\n" + body + "\n}";
}

Job job_of(std::map<std::string, int64_t> sizes, bool planned, double density = 3e-4) {
  return {.sizes = std::move(sizes), .density = density, .planned = planned, .backend = ir::Backend::Cpu};
}

size_t count_of(const std::string& text, const std::string& word) {
  size_t count = 0;
  for (size_t at = text.find(word); at != std::string::npos; at = text.find(word, at + 1)) ++count;
  return count;
}

// ---- Schedules

TEST(CpuLoopShapes, BlockedRaggedAndNestedProductsKeepATileInRegisters) {
  const Job job = job_of({{"G", 16}, {"K", 256}, {"N", 256}, {"R", 4096}}, false, 0.25);
  const auto schedule = [&](const std::string& rest) {
    return schedule_for("kernel k(A: csr[G, G], at: i32[G + 1], X: f32[R, K], W: f32[G, K, N], " + rest, job);
  };
  for (const char* product :
       {"B: f32[32, K] like A) -> (Y: f32[G, 32, N]) { Y[g, i, n] = sum(sum(B[g, j, i, k] * W[j, k, n] for "
        "k) for j in A[g, :]) }",
        "D: f32[R, N]) -> (Y: f32[G, K, N]) { Y[g, i, n] = sum(X[r, i] * D[r, n] for r in at[g]..at[g + 1]) "
        "}",
        "to: i32[R, G]) -> (Y: f32[R, N]) { Y[i, n] = sum(sum(X[to[i, g], k] * W[g, k, n] for k) for g) }"})
    EXPECT_THAT(schedule(product), HasSubstr("unroll(i_member)")) << product;
  // Each row takes its own branches, so none can share a load.
  EXPECT_THAT(schedule("to: i32[R, G]) -> (Y: f32[R, N]) { Y[i, n] = sum(sum(X[to[i, g], k] * W[g, k, n] for "
                       "k) for g if to[i, g] >= 0) }"),
              Not(HasSubstr("unroll(i_member)")));
}

TEST(CpuLoopShapes, OutputsShareAScoreAtAnyWidth) {
  for (const bool planned : {true, false}) {
    for (const int64_t width : {8, 24, 100}) {
      const Job job = job_of({{"V", 2000}, {"H", 4}, {"D", width}}, planned, 0.01);
      for (const std::string& kernel : {kTransformer, kTransformerInLoops}) {
        EXPECT_THAT(schedule_for(kernel, job),
                    AllOf(HasSubstr("sink(d_each)"), HasSubstr("lanes(c"), HasSubstr("sink(h_each)"),
                          HasSubstr("phases(j_member)"), HasSubstr("parallel(")));
      }
      EXPECT_EQ(strategy_for(kTransformerRespelt, job), strategy_for(kTransformer, job));
    }
  }
}

TEST(CpuLoopShapes, ScoresAreStoredOnlyWhereThatSavesTraffic) {
  for (const bool planned : {true, false}) {
    const auto nests = [&](const std::string& kernel, int64_t vertices, double density) {
      const Job job = job_of({{"V", vertices}, {"H", 4}, {"D", 32}}, planned, density);
      return count_of(schedule_for(kernel, job), "nest\n");
    };
    EXPECT_EQ(nests(kTransformer, 50'000, 3e-4), 2);
    EXPECT_EQ(nests(kTransformerRespelt, 50'000, 3e-4), 2);
    EXPECT_EQ(nests(kTransformer, 2000, 0.01), 1) << "the keys and the values fit the caches together";
    EXPECT_EQ(nests(kTransformer, 50'000, 0.01), 1) << "the scores would dwarf the keys";
    const std::string softmax = schedule_for(kEdgeSoftmax, job_of({{"V", 50'000}, {"D", 32}}, planned));
    EXPECT_EQ(count_of(softmax, "lanes(c"), 1) << softmax;
  }
}

TEST(CpuLoopShapes, NeighboursAreTheLanesOfAForce) {
  const std::map<std::string, int64_t> sizes = {{"V", 100'000}, {"D", 3}};
  const std::string planned = schedule_for(kForces, job_of(sizes, true));
  EXPECT_THAT(planned, AllOf(HasSubstr("lanes(j, 8"), HasSubstr("unroll(c)"), HasSubstr("unroll(d)")));
  EXPECT_THAT(planned, Not(HasSubstr("c_2"))) << "the filter's distance is computed again";
  EXPECT_THAT(schedule_for(kForces, job_of(sizes, false)),
              AllOf(HasSubstr("lanes(j, 8"), HasSubstr("sink(d")));
}

TEST(CpuLoopShapes, AllPairsOfPointsNeedNoWorkspace) {
  const std::string gravity = R"(
kernel k(x: f32[V, 3]) -> (Y: f32[V, 3]) {
  Y[i, d] = sum((x[j, d] - x[i, d]) / (1 + sum((x[i, c] - x[j, c]) * (x[i, c] - x[j, c]) for c)) for j in 0..V)
})";
  EXPECT_EQ(count_of(schedule_for(gravity, job_of({{"V", 4000}}, true)), "nest\n"), 1);
}

TEST(CpuLoopShapes, AnElementIsGatheredOnceAndThreadsOwnItsTargets) {
  for (const bool planned : {true, false}) {
    Job job = job_of({{"E", 100'000}, {"P", 8}, {"N", 100'000}}, planned);
    job.constant = {"cells"};
    EXPECT_THAT(schedule_for(elements(kUpdate), job),
                AllOf(HasSubstr("owners(e"), HasSubstr("lanes(a_owned, 8"), HasSubstr("defer(a_lane"),
                      HasSubstr("vector(a_lane)")));
    EXPECT_EQ(strategy_for(elements(kUpdateInLoops), job), strategy_for(elements(kUpdate), job));
  }
}

TEST(CpuLoopShapes, ADirectScatterTakesThreadsOnlyIfItsRowsAreWide) {
  const auto schedule = [](int64_t items, int64_t width) {
    return schedule_for(kRowScatter, job_of({{"E", items}, {"V", 10'000}, {"D", width}}, false));
  };
  EXPECT_THAT(schedule(100'000, 32), HasSubstr("owners(e"));
  EXPECT_THAT(schedule(100'000, 8), Not(HasSubstr("owners(")));
  EXPECT_THAT(schedule(100, 32), Not(HasSubstr("owners(")));
  EXPECT_THAT(
      schedule_for(
          "kernel k(A: csr<f32>[M, K], B: f32[M, N]) -> (C: f32[K, N]) { C[j, n] = A[i, j] * B[i, n] }",
          job_of({{"M", 50'000}, {"K", 50'000}, {"N", 64}}, false)),
      HasSubstr("owners(j"));
}

TEST(CpuLoopShapes, FewLongSegmentsAreCut) {
  const auto schedule = [](int64_t bags) {
    return schedule_for(kBags, job_of({{"G", bags}, {"P", 1'000'000}, {"R", 100'000}, {"D", 64}}, false));
  };
  EXPECT_THAT(schedule(4), HasSubstr("pieces(p"));
  EXPECT_THAT(schedule(50'000), Not(HasSubstr("pieces(")));
  const std::string prefixes = R"(
kernel k(n: i32[B], x: f32[B, T, D]) -> (Y: f32[B, D]) { Y[b, d] = sum(x[b, t, d] for t in 0..n[b]) })";
  EXPECT_THAT(schedule_for(prefixes, job_of({{"B", 2}, {"T", 100'000}, {"D", 64}}, false)),
              HasSubstr("parts(t"));
}

// ---- Results

Kernel on_cpu(std::string text, const std::string& schedule = "", CompileOptions options = {}) {
  if (!schedule.empty()) text.insert(text.rfind('}'), "schedule cpu {\n" + schedule + "\n}\n");
  options.on_warning = [](const std::string&) {};
  return compile(parse(text, "test.loom"), Target::cpu(), options);
}

Numbers result_of(const Kernel& kernel, const Inputs& inputs, Mode mode = Mode::Direct) {
  const Call call(kernel, inputs);
  call.run(mode);
  return call.read("Y");
}

// Lengths from 0 to below `spread`, but for the first.
Matrix graph(int vertices, int spread, int first) {
  std::vector<int> lengths = {first};
  for (int row = 1; row < vertices; ++row) lengths.push_back(row * 7919 % spread);
  return random_matrix(lengths, vertices);
}

Inputs attention_inputs(const Matrix& a, const Extents& row) {
  const Extents shape = row.size() == 1 ? Extents{a.rows, row[0]} : Extents{a.rows, row[0], row[1]};
  return {{"A", a},
          {"Q", random_floats(f32, shape, 1)},
          {"K", random_floats(f32, shape, 2)},
          {"X", random_floats(f32, shape, 3)}};
}

// The weight of each entry for one head.
Numbers softmax_by_hand(const Inputs& inputs, int64_t head, int64_t heads, int64_t width) {
  const auto& a = std::get<Matrix>(inputs.at("A"));
  const auto& q = std::get<Dense>(inputs.at("Q"));
  const auto& k = std::get<Dense>(inputs.at("K"));
  Numbers weights(a.indices.size());
  Numbers totals(a.rows);
  a.for_each([&](int64_t i, int64_t j, int64_t at) {
    double score = 0;
    for (int64_t c = 0; c < width; ++c)
      score += q[(i * heads + head) * width + c] * k[(j * heads + head) * width + c];
    totals[i] += weights[at] = std::exp(score);
  });
  a.for_each([&](int64_t i, int64_t, int64_t at) { weights[at] /= totals[i]; });
  return weights;
}

Numbers attention_by_hand(const Inputs& inputs) {
  const auto& x = std::get<Dense>(inputs.at("X"));
  const int64_t heads = x.shape[1];
  const int64_t width = x.shape[2];
  Numbers y(x.values.size());
  for (int64_t head = 0; head < heads; ++head) {
    const Numbers weights = softmax_by_hand(inputs, head, heads, width);
    std::get<Matrix>(inputs.at("A")).for_each([&](int64_t i, int64_t j, int64_t at) {
      for (int64_t d = 0; d < width; ++d)
        y[(i * heads + head) * width + d] += weights[at] * x[(j * heads + head) * width + d];
    });
  }
  return y;
}

Inputs mesh(int64_t count, int64_t corners, int64_t nodes) {
  return {{"cells", random_indices(i32, {count, corners}, nodes)},
          {"K", random_floats(f64, {corners, corners}, 2)},
          {"w", random_floats(f64, {count}, 3)},
          {"u", random_floats(f64, {nodes}, 4)}};
}

Inputs edges(int64_t count, int64_t vertices, int64_t width) {
  return {{"to", random_indices(i64, {count}, vertices, 1)},
          {"from", random_indices(i64, {count}, vertices, 2)},
          {"x", random_floats(f32, {vertices, width})}};
}

class CpuLoopShapeResults : public testing::Test {
 protected:
  void SetUp() override {
    if (const std::string obstacle = obstacle_to(Target::cpu()); !obstacle.empty()) GTEST_SKIP() << obstacle;
  }

  static void expect_in_any_mode(const std::string& kernel, const Inputs& inputs, const Numbers& expected,
                                 double tolerance) {
    for (const Mode mode : {Mode::Direct, Mode::Constant}) {
      const Call call(on_cpu(kernel), inputs);
      call.run(mode);
      call.expect({{"Y", expected}}, tolerance);
    }
  }
};

TEST_F(CpuLoopShapeResults, AttentionTakesAnyHeadsAndWidths) {
  const Matrix a = graph(40, 37, 100);
  for (const Extents& row : std::vector<Extents>{{1, 100}, {3, 24}, {4, 32}, {8, 3}, {11, 10}, {2, 600}}) {
    SCOPED_TRACE(fmt::format("{} heads of {}", row[0], row[1]));
    const Inputs inputs = attention_inputs(a, row);
    for (const std::string& kernel : {kTransformer, kTransformerInLoops})
      expect_in_any_mode(kernel, inputs, attention_by_hand(inputs), 1e-4);
  }
}

TEST_F(CpuLoopShapeResults, AttentionTakesALongRowInPieces) {
  const Inputs inputs = attention_inputs(graph(20, 5, 30'000), {3, 24});
  expect_in_any_mode(kTransformer, inputs, attention_by_hand(inputs), 1e-4);
}

TEST_F(CpuLoopShapeResults, StoredScoresGiveTheSameAttention) {
  const Inputs large = attention_inputs(graph(20'000, 4, 300), {4, 64});
  expect_in_any_mode(kTransformer, large, attention_by_hand(large), 1e-4);
  Inputs small = attention_inputs(graph(50, 9, 30), {24});
  small.erase("X");
  expect_in_any_mode(kEdgeSoftmax, small, softmax_by_hand(small, 0, 1, 24), 1e-5);
}

TEST_F(CpuLoopShapeResults, ForcesUnderACutoff) {
  const Matrix a = graph(200, 71, 3);
  for (const int64_t axes : {2, 3, 4}) {
    const Dense x = random_floats(f64, {a.rows, axes});
    Numbers force(x.values.size());
    a.for_each([&](int64_t i, int64_t j, int64_t) {
      double r = 0;
      for (int64_t c = 0; c < axes; ++c) r += (x(i, c) - x(j, c)) * (x(i, c) - x(j, c));
      for (int64_t d = 0; r < 2 && d < axes; ++d) force[i * axes + d] += (x(i, d) - x(j, d)) / (r + 1);
    });
    expect_in_any_mode(kForces, {{"A", a}, {"x", x}}, force, 1e-12);
  }
}

TEST_F(CpuLoopShapeResults, AFilterStillGuardsAnIndexThatItDoesNotUse) {
  const std::string kernel = R"(
kernel k(near: i32[V, N], x: f32[V, 3]) -> (Y: f32[V]) {
  Y[i] = sum(x[near[i, n], 0] for n if near[i, n] >= 0 and sum(x[i, c] * f32(n + 1) for c) > 0)
})";
  const Inputs inputs = {{"near", Dense{i32, {2, 2}, {1, -1, 0, 0}}},
                         {"x", Dense{f32, {2, 3}, {1, 2, 3, -4, 0, 0}}}};
  expect_in_any_mode(kernel, inputs, {-4, 0}, 0);
}

TEST_F(CpuLoopShapeResults, ElementsThatRepeatANodeAddToItTwice) {
  for (const int64_t corners : {3, 8, 27}) {
    const Inputs inputs = mesh(3000, corners, 50);
    const auto at = [&](const char* name) -> const Dense& { return std::get<Dense>(inputs.at(name)); };
    Numbers y(50);
    for (int64_t e = 0; e < 3000; ++e) {
      for (int64_t pair = 0; pair < corners * corners; ++pair) {
        const auto node = [&](int64_t corner) { return static_cast<int64_t>(at("cells")(e, corner)); };
        y[node(pair / corners)] += at("w")[e] * at("K")[pair] * std::exp(at("u")[node(pair % corners)]);
      }
    }
    for (const std::string& body : {kUpdate, kUpdateInLoops})
      expect_in_any_mode(elements(body), inputs, y, 1e-11);
  }
}

TEST_F(CpuLoopShapeResults, OwnersGiveTheSameBitsOnAnyThreads) {
  const std::vector<std::pair<std::string, Inputs>> cases = {{elements(kUpdate), mesh(5000, 8, 1001)},
                                                             {elements(kUpdate), mesh(5000, 8, 3)},
                                                             {kRowScatter, edges(20'000, 301, 50)}};
  for (const auto& [kernel, inputs] : cases) {
    const Numbers expected = result_of(on_cpu(kernel, "", {.threads = 1}), inputs);
    for (const int threads : {2, 5, 40}) {
      int most = 0;
      const auto backwards = [&](int count, const std::function<void(int)>& task) {
        most = std::max(most, count);
        while (count-- > 0) task(count);
      };
      expect_close(result_of(on_cpu(kernel, "", {.threads = threads, .parallel_for = backwards}), inputs),
                   expected);
      expect_close(result_of(on_cpu(kernel, "", {.threads = threads}), inputs), expected);
      EXPECT_GT(most, 1);
    }
  }
}

TEST_F(CpuLoopShapeResults, OwnersReportTheFirstBadIndex) {
  const auto expect_fault = [](const std::string& word,
                               const std::function<void(Numbers&, Numbers&)>& spoil) {
    Inputs inputs = edges(20'000, 300, 32);
    spoil(std::get<Dense>(inputs.at("to")).values, std::get<Dense>(inputs.at("from")).values);
    for (const int threads : {1, 4})
      expect_error(Error::Kind::data, {word},
                   [&] { result_of(on_cpu(kRowScatter, "", {.threads = threads}), inputs); });
  };
  expect_fault("-7", [](Numbers& to, Numbers&) { to[50] = -7; });
  expect_fault("9999", [](Numbers& to, Numbers&) { to[50] = 9999; });
  // The earlier one belongs to the last owner.
  expect_fault("777", [](Numbers& to, Numbers& from) {
    to[10] = 299, from[10] = 777;
    to[20] = 0, from[20] = 888;
  });
}

TEST_F(CpuLoopShapeResults, LongSegmentsNeedNotRise) {
  const Dense ids = random_indices(i64, {60'000}, 100);
  const Dense table = random_floats(f32, {100, 40});
  for (const Numbers& at : {Numbers{0, 7, 7, 50'000, 60'000}, Numbers{30'000, 60'000, 5, 40'000, 40'001}}) {
    Numbers y(size_t{4} * 40);
    for (int64_t cell = 0; cell < std::ssize(y); ++cell) {
      for (auto p = static_cast<int64_t>(at[cell / 40]); p < static_cast<int64_t>(at[cell / 40 + 1]); ++p)
        y[cell] += table(static_cast<int64_t>(ids[p]), cell % 40);
    }
    expect_in_any_mode(kBags, {{"at", vector_of(i64, at)}, {"ids", ids}, {"table", table}}, y, 0);
  }
}

TEST_F(CpuLoopShapeResults, ALeakyRectifierKeepsNaN) {
  const std::string kernel =
      "kernel k(x: f32[N], s: f32[N]) -> (Y: f32[N]) { Y[i] = max(x[i], s[i] * x[i]) + min(x[i] * s[i], "
      "x[i]) }";
  expect_in_any_mode(
      kernel,
      {{"x", vector_of(f32, {NAN, 2, INFINITY, -4, 4})}, {"s", vector_of(f32, {0.5, NAN, 0, 0.5, 0.5})}},
      {NAN, NAN, NAN, -6, 6}, 0);
}

TEST_F(CpuLoopShapeResults, RewritesRefuseWhatWouldChangeTheResult) {
  const auto expect_refusal = [](const std::string& body, const std::string& schedule,
                                 const std::string& why) {
    const Kernel kernel =
        on_cpu("kernel k(to: i64[8], x: f32[8]) -> (Y: f32[8]) {\n" + body + "\n}", "nest(Y); " + schedule);
    const Inputs inputs = {{"to", random_indices(i64, {8}, 8)}, {"x", random_floats(f32, {8})}};
    expect_error(Error::Kind::kernel, {why}, [&] { result_of(kernel, inputs); });
  };
  const std::string chain = "for e in 0..8 { let old = Y[to[7 - e]]; Y[to[e]] = old + x[e] }";
  expect_refusal(chain, "experimental.sink(e)", "may depend on each other");
  expect_refusal(chain, "experimental.defer(e, later)", "may depend on an earlier iteration");
  expect_refusal(chain, "experimental.owners(e, 2)", "is read at other cells");
  expect_refusal(chain, "experimental.phases(e)", "no function such as exp");
  expect_refusal("Y[to[e]] += x[e]", "experimental.owners(e, 2); experimental.owners(e, 2)",
                 "already has its tasks");
}

}  // namespace
}  // namespace sparloom::test
