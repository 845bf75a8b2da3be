// Choices that keep a GPU's lanes busy and its memory traffic low. Each is made at a large size, and checked
// for its values at one that a test can run.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "ir/text/print.h"
#include "sparloom/program.h"
#include "sparloom/tools.h"
#include "tests/support/calls.h"
#include "tests/support/jobs.h"

namespace sparloom::test {
namespace {

using testing::HasSubstr;
using testing::Not;

class GpuTraffic : public OnEveryTarget {};
SPARLOOM_ON_EVERY_TARGET(GpuTraffic);

// For a kernel of one nest.
std::string with_schedule(std::string text, const std::string& schedule) {
  return text.insert(text.rfind('}'), "\nschedule cuda {" + schedule.substr(schedule.find('\n')) + "}\n");
}

size_t launches_of(const std::string& text, const Job& job) {
  return compiled_for(text, job, "").launches().size();
}

TEST_P(GpuTraffic, ThreadsRunOnFromRowToRowAtAnAwkwardWidth) {
  const auto schedule_at = [](int64_t width) {
    return schedule_for(example("spmm"), {{{"M", 100'000}, {"K", 100'000}, {"N", width}}, 1e-4, 100});
  };
  EXPECT_THAT(schedule_at(128), Not(HasSubstr("fuse")));
  ASSERT_THAT(schedule_at(36), HasSubstr("fuse(piece, k_group"));
  const Matrix a = random_matrix({3, 0, 300, 17, 1}, 20);
  const Dense b = random_floats(f32, {20, 36});
  Numbers c(5 * 36L);
  a.for_each([&](int64_t i, int64_t j, int64_t at) {
    for (int64_t k = 0; k < 36; ++k) c[i * 36 + k] += a.values[at] * b(j, k);
  });
  const Call call(kernel(with_schedule(example("spmm"), schedule_at(36))), {{"A", a}, {"B", b}});
  call.run(Mode::Planned);
  call.expect({{"C", c}});
}

TEST_P(GpuTraffic, AThreadWithNoLoopTakesSeveralRows) {
  const std::string text = "kernel k(at: i32[E], x: f32[V, F]) -> (y: f32[E, F]) { y[e, f] = x[at[e], f] }";
  const auto schedule_at = [&](int64_t rows) {
    return schedule_for(text, {.sizes = {{"E", rows}, {"V", 100'000}, {"F", 5000}}, .planned = false});
  };
  EXPECT_THAT(schedule_at(20), Not(HasSubstr("unroll(e_repeat)")));
  ASSERT_THAT(schedule_at(50'000), HasSubstr("unroll(e_repeat)"));
  const Dense at = random_indices(i32, {19}, 7);
  const Dense x = random_floats(f32, {7, 12});
  Numbers y;
  for (int64_t cell = 0; cell < 19 * 12L; ++cell)
    y.push_back(x(static_cast<int64_t>(at[cell / 12]), cell % 12));
  expect_outputs(kernel(with_schedule(text, schedule_at(50'000))), {{"at", at}, {"x", x}}, {{"y", y}});
}

constexpr const char* kPaddedBags = R"(kernel k(ids: i32[B, L], w: f32[R, D]) -> (y: f32[B, D]) {
  y[b, d] = sum(select(ids[b, l] >= 0, w[ids[b, l], d], -w[0, d]) for l)
})";

TEST_P(GpuTraffic, LanesThatChooseAlikeLoadTogether) {
  const Job large = {{{"B", 50'000}, {"L", 30}, {"R", 50'000}, {"D", 64}}};
  EXPECT_THAT(ir::print(compiled_for(kPaddedBags, large, "vectorise")),
              testing::ContainsRegex("copy 4 [^\n]* = w\\["));
  Dense ids = random_indices(i32, {9, 11}, 8);
  for (double& id : ids.values) id -= 3;
  const Dense w = random_floats(f32, {5, 64});
  Numbers y(9 * 64L);
  for (int64_t at = 0; at < 9 * 11L; ++at) {
    for (int64_t d = 0; d < 64; ++d)
      y[at / 11 * 64 + d] += ids[at] >= 0 ? w(static_cast<int64_t>(ids[at]), d) : -w(0, d);
  }
  const Kernel bags = kernel(with_schedule(kPaddedBags, schedule_for(kPaddedBags, large)));
  expect_outputs(bags, {{"ids", ids}, {"w", w}}, {{"y", y}});
  ids.values[50] = 5;
  expect_refusal(bags, {{"ids", ids}, {"w", w}}, Error::Kind::data, {"index 5", "'w'"});
}

TEST_P(GpuTraffic, AHistogramIsCountedInCopies) {
  const std::string text = R"(kernel k(bin: i32[P], inout count: i32[N], inout top: i32[N]) {
    for p in 0..P { count[bin[p]] += 1 }
    top[bin[p]] max= -i32(p)
  })";
  const auto staged = [&](int64_t items, int64_t bins) {
    return ir::print(compiled_for(text, {{{"P", items}, {"N", bins}}}, "stage"));
  };
  constexpr int64_t kItems = 10'000;
  EXPECT_THAT(staged(kItems, 20), testing::AllOf(HasSubstr("count_copies"), HasSubstr("top_copies")));
  EXPECT_THAT(staged(1000, 20) + staged(50'000'000, 100'000), Not(HasSubstr("copies")));
  const Dense bin = random_indices(i32, {kItems}, 19);
  Numbers count(20, 7);
  Numbers top(20, -1e6);
  const Inputs inputs = {{"bin", bin}, {"count", vector_of(i32, count)}, {"top", vector_of(i32, top)}};
  for (int64_t p = kItems; p-- > 0;) {
    ++count[static_cast<size_t>(bin[p])];
    top[static_cast<size_t>(bin[p])] = static_cast<double>(-p);
  }
  expect_outputs(kernel(text), inputs, {{"count", count}, {"top", top}});
}

std::string fluxes(const std::string& between) {
  return R"(kernel k(a: i32[F], b: i32[F], inout n: f32[F, 8], u: f32[C, S]) -> (y: f32[C, S]) {
    y[a[f], s] += sum(n[f, c] for c) * u[b[f], s]
  )" + between +
         R"(
    y[b[f], s] += sum(n[f, c] for c) * u[a[f], s]
    y[c, s] = y[c, s] / 2
  })";
}

TEST_P(GpuTraffic, ScattersShareWhatIsStoredUntilItChanges) {
  const auto stored = [](const std::string& between) {
    const Job job = {.sizes = {{"F", 1'000'000}, {"C", 500'000}, {"S", 5}}, .constant = {"a", "b"}};
    const ir::Module module = compiled_for(fluxes(between), job, "stage");
    return std::ranges::distance(ir::steps_of<ir::Nest>(module.run));
  };
  // The speeds and two scatters, of which the second also halves.
  EXPECT_EQ(stored(""), 3);
  EXPECT_EQ(stored("n[f, c] = 2 * n[f, c]"), 5);
  const Dense a = random_indices(i32, {40}, 9);
  const Dense b = random_indices(i32, {40}, 9, 2);
  const Dense n = random_floats(f32, {40, 8});
  const Dense u = random_floats(f32, {10, 5});
  Numbers y(50);
  Numbers later(50);
  for (int64_t cell = 0; cell < 40 * 5L; ++cell) {
    const auto from = static_cast<int64_t>(a[cell / 5]);
    const auto to = static_cast<int64_t>(b[cell / 5]);
    for (int64_t c = 0; c < 8; ++c) {
      y[from * 5 + cell % 5] += n(cell / 5, c) * u(to, cell % 5) / 2;
      later[to * 5 + cell % 5] += n(cell / 5, c) * u(from, cell % 5) / 2;
    }
  }
  for (const char* between : {"", "n[f, c] = 2 * n[f, c]"}) {
    std::ranges::transform(y, later, y.begin(), std::plus());
    expect_outputs(kernel(fluxes(between)), {{"a", a}, {"b", b}, {"n", n}, {"u", u}}, {{"y", y}});
  }
}

TEST_P(GpuTraffic, AGroupedScatterKeepsTheSignOfAZeroThatNothingHits) {
  const Call call(kernel(example("scatter_add")), {{"src", Dense{f32, {4, 1}, {1, 2, 3, 4}}},
                                                   {"index", vector_of(i64, {0, 2, 2, 0})},
                                                   {"out", Dense{f32, {3, 1}, {1, -0.0, 1}}}});
  call.run(Mode::Constant);
  call.expect({{"out", {6, 0, 6}}});
  EXPECT_TRUE(std::signbit(call.read("out")[1]));
}

TEST_P(GpuTraffic, APlanGroupsAllOrPartOfAnIndexOfSeveralAxes) {
  const Inputs inputs = {{"cells", Dense{i32, {2, 3}, {0, 1, 2, 2, 0, 2}}}, {"x", vector_of(f32, {1, 10})}};
  const auto scatter = [](const std::string& nodes) {
    return kernel(
        "kernel k(cells: i32[E, 3], x: f32[E]) -> (y: f32[3]) {\n"
        "for e in 0..E { for a in 0.." +
        nodes + " { y[cells[e, a]] += x[e] * f32(a + 1) } } }");
  };
  expect_outputs(scatter("3"), inputs, {{"y", {21, 2, 43}}});
  expect_outputs(scatter("2"), inputs, {{"y", {21, 2, 10}}});
}

std::string scan_of_rows(const std::string& value) {
  return "kernel k(x: f32[T, D]) -> (y: f32[T, D]) { y[t, d] = " + value + " }";
}

TEST_P(GpuTraffic, AScanAlongManyColumnsStoresItsOwnResults) {
  // A CPU has enough of them in a hundred, and the simulator would take minutes for a GPU's number.
  const int64_t columns = target().kind == Target::Kind::cuda ? 70'000 : 100;
  constexpr int64_t kSteps = 70;
  const Dense x = random_floats(f32, {kSteps, columns});
  Numbers sums(x.values);
  Numbers later(x.values.size(), -9);
  for (int64_t at = columns; at < kSteps * columns; ++at) sums[at] += sums[at - columns];
  for (int64_t at = (kSteps - 1) * columns; at-- > 0;)
    later[at] = std::max(later[at + columns], x[at + columns]);
  for (const auto& [value, expected] : std::map<std::string, Numbers>{
           {"sum(x[s, d] for s in 0..t + 1)", sums}, {"max(x[s, d] for s in t + 1..T, empty = -9)", later}}) {
    EXPECT_EQ(launches_of(scan_of_rows(value), {{{"T", 200}, {"D", 100'000}}}), 1) << value;
    expect_outputs(kernel(scan_of_rows(value)), {{"x", x}}, {{"y", expected}});
  }
  // The first of these totals already has several terms.
  EXPECT_EQ(
      launches_of(scan_of_rows("sum(x[min(s, T - 1), d] for s in 0..t + 3)"), {{{"T", 200}, {"D", 100'000}}}),
      2);
}

TEST(LargeGpuTraffic, AnIndexThatWrapsOrIsClampedNeedsNoCheck) {
  const std::string text =
      "kernel k(at: i64[P], x: f32[N]) -> (y: f32[P]) { y[p] = x[wrap(at[p])] + x[clamp(at[p])] }";
  EXPECT_THAT(ir::print(compiled_for(text, {{{"P", 100'000}, {"N", 100'000}}}, "")),
              Not(HasSubstr("check(")));
}

TEST(LargeGpuTraffic, SegmentsScatterToALargeTableANarrowTileAtATime) {
  const std::string text = R"(kernel k(at: i64[B + 1], ids: i64[P], x: f32[B, D]) -> (y: f32[R, D]) {
    for b in 0..B { for p in at[b]..at[b + 1] { y[ids[p], d] += x[b, d] } }
  })";
  const auto schedule_at = [&](int64_t rows) {
    return schedule_for(text, {{{"B", 30'000}, {"P", 1'000'000}, {"R", rows}, {"D", 128}}});
  };
  EXPECT_THAT(schedule_at(200'000), HasSubstr("split(d_group, 8,"));
  EXPECT_THAT(schedule_at(20'000), HasSubstr("split(d_group, 32,"));
}

TEST(LargeGpuTraffic, DirectCallsOfOtherWidthsShareTheirCode) {
  const Kernel product = compile(parse(example("spmm")), Target::cuda(), {.arch = "sm_90"});
  const auto source_at = [&](int64_t width) {
    const std::string source = product.source({{"M", 200'000}, {"K", 200'000}, {"N", width}});
    return source.substr(source.find("__global__"));  // the comments before it give the sizes
  };
  EXPECT_THAT(source_at(64), HasSubstr("spmm_C_merge"));
  for (const int64_t width : {32, 96, 128, 256}) EXPECT_EQ(source_at(width), source_at(64)) << width;
}

}  // namespace
}  // namespace sparloom::test
