#include <fmt/format.h>
#include <gtest/gtest.h>

#include "frontend/dsl/access.h"
#include "ir/text/print.h"

namespace {

namespace sl = sparloom;
using sl::over;

// The signature, the body and the schedules.
std::string text_of(const sl::Program& program) {
  const sl::ir::Program checked = sl::checked_program(program);
  std::string text = checked.name + "\n" + sl::ir::print(checked.body);
  for (const sl::ir::Parameter& parameter : checked.parameters) {
    text += fmt::format("{} has role {}\n", parameter.name, static_cast<int>(parameter.role));
  }
  for (const auto& schedule : {checked.cuda_schedule, checked.cpu_schedule}) {
    text += schedule ? "schedule\n" : "no schedule\n";
    for (const sl::ir::Rewrite& rewrite : schedule.value_or(sl::ir::Schedule()))
      text += to_text(rewrite) + "\n";
  }
  return text;
}

class Dsl : public testing::Test {
 protected:
  static void expect_example(const sl::Program& program) {
    EXPECT_EQ(text_of(program), text_of(sl::load("examples/" + program_name(program) + ".loom")));
  }
  static std::string program_name(const sl::Program& program) { return sl::checked_program(program).name; }

  const sl::Size M{"M"}, K{"K"}, N{"N"}, V{"V"}, F{"F"}, D{"D"};
  const sl::Index i{"i"}, j{"j"}, k{"k"}, f{"f"}, d{"d"};
};

TEST_F(Dsl, Spmm) {
  sl::Program p("spmm");
  const auto A = p.input("A", sl::csr(sl::f32), {M, K});
  const auto B = p.input("B", sl::f32, {K, N});
  p.output("C", sl::f32, {M, N})(i, k) = A(i, j) * B(j, k);
  expect_example(p);
}

TEST_F(Dsl, TypeParametersTemporariesAndLoops) {
  sl::Program p("k");
  const sl::TypeParameter T = p.type_parameter("T");
  const sl::TypeParameter I = p.type_parameter("I");
  const auto A = p.input("A", sl::csr(T), {M, M});
  const auto at = p.input("at", I, {N});
  const auto scale = p.scalar("scale", T);
  const auto y = p.output("y", T, {M});
  const auto n = p.output("n", sl::u32);
  const auto s = p.temp("s", sl::like(A, T), {2});
  const auto t = p.temp("t", T, {N + 1});
  s(i, j, k) = A(i, j) * sl::cast(T, k);
  y(i) = sl::logsumexp(s(i, j, 0), over(j, A.row(i))) + sl::var(s(i, j, 1), over(j, A.row(i)));
  y(at(i)) *= scale;
  y(at(i)) -= t(i);
  const auto left = p.local("left", I, {}, 3);
  p.loop_while(left() > 0, [&] {
    left() -= 1;
    t(p.fetch_add("slot", n(), 2)) = 1;
  });
  EXPECT_EQ(text_of(p),
            text_of(sl::parse(R"(kernel k<T, I>(A: csr<T>[M, M], at: I[N], scale: T) -> (y: T[M], n: u32[]) {
    temp s: T[2] like A
    temp t: T[N + 1]
    s[i, j, k] = A[i, j] * T(k)
    y[i] = logsumexp(s[i, j, 0] for j in A[i, :]) + var(s[i, j, 1] for j in A[i, :])
    y[at[i]] *= scale
    y[at[i]] -= t[i]
    local left: I = 3
    while left > 0 {
      left -= 1
      let slot = fetch_add(n[], 2)
      t[slot] = 1
    }
  })")));
}

TEST_F(Dsl, Functions) {
  const auto leaky = [](const sl::Expr& value, const sl::Expr& slope) {
    return sl::max(value, slope * value);
  };
  sl::Program p("k");
  const auto input = p.input("x", sl::f32, {N});
  const sl::Expr x = input(i);
  p.output("y", sl::f32, {N})(i) = leaky(x, 0.25) + sl::pow(x, 2) + sl::pow(2, x) + sl::atan2(x, 1) +
                                   sl::floor(x) + sl::ceil(x) + sl::round(x) + sl::sin(x) + sl::cos(x) +
                                   sl::rsqrt(x) + sl::log1p(x) + sl::expm1(x) + sl::isnan(x);
  EXPECT_EQ(text_of(p), text_of(sl::parse(R"(fn leaky(x, slope) = max(x, slope * x)
    fn all(x) = (leaky(x, 0.25) + x ** 2 + pow(2, x) + atan2(x, 1) + floor(x) + ceil(x) + round(x) + sin(x) + cos(x) +
                 rsqrt(x) + log1p(x) + expm1(x) + isnan(x))
    kernel k(x: f32[N]) -> (y: f32[N]) { y[i] = all(x[i]) })")));
}

TEST_F(Dsl, Gather) {
  sl::Program p("gather");
  const auto src = p.input("src", sl::f32, {sl::Size("R"), N});
  const auto index = p.input("index", sl::i64, {M, N});
  p.output("out", sl::f32, {M, N})(i, j) = src(index(i, j), j);
  expect_example(p);
}

TEST_F(Dsl, ScatterAdd) {
  const sl::Size E("E");
  const sl::Index e("e");
  sl::Program p("scatter_add");
  const auto src = p.input("src", sl::f32, {E, F});
  const auto index = p.input("index", sl::i64, {E});
  p.inout("out", sl::f32, {V, F})(index(e), f) += src(e, f);
  expect_example(p);
}

TEST_F(Dsl, Sddmm) {
  sl::Program p("sddmm");
  const auto A = p.input("A", sl::csr(), {M, K});
  const auto X = p.input("X", sl::f32, {M, F});
  const auto Y = p.input("Y", sl::f32, {K, F});
  p.output("S", sl::like(A, sl::f32))(i, j) = X(i, f) * Y(j, f);
  expect_example(p);
}

TEST_F(Dsl, NeighbourMax) {
  sl::Program p("neighbour_max");
  const auto A = p.input("A", sl::csr(), {M, K});
  const auto X = p.input("X", sl::f32, {K, F});
  p.output("Y", sl::f32, {M, F})(i, f) = sl::max(X(j, f), over(j, A.row(i)).if_empty(0));
  p.output("winner", sl::i64, {M, F})(i, f) = sl::argmax(X(j, f), over(j, A.row(i)));
  expect_example(p);
}

TEST_F(Dsl, EmbeddingBag) {
  const sl::Size B("B");
  const sl::Index b("b"), at("p");
  sl::Program p("embedding_bag");
  const auto table = p.input("table", sl::f16, {V, D});
  const auto ids = p.input("ids", sl::i64, {sl::Size("P")});
  const auto offsets = p.input("offsets", sl::i64, {B + 1});
  const auto padding = p.scalar("padding", sl::i64);
  p.output("out", sl::f32, {B, D})(b, d) =
      sl::mean(table(ids(at), d), over(at, offsets(b), offsets(b + 1)).where(ids(at) != padding));
  expect_example(p);
}

TEST_F(Dsl, Gat) {
  const sl::Size H("H");
  const sl::Index h("h");
  sl::Program p("gat");
  const auto neighbours = over(j, p.input("A", sl::csr(), {V, V}).row(i));
  const auto left = p.input("left", sl::f32, {V, H});
  const auto right = p.input("right", sl::f32, {V, H});
  const auto X = p.input("X", sl::f32, {V, H, D});
  const auto raw = p.let("raw", {i, j, h}, left(i, h) + right(j, h));
  const auto score = p.let("score", {i, j, h}, sl::max(raw(i, j, h), 0.2 * raw(i, j, h)));
  const auto peak = p.let("peak", {i, h}, sl::max(score(i, j, h), neighbours));
  const auto weight = p.let("weight", {i, j, h}, sl::exp(score(i, j, h) - peak(i, h)));
  const auto total = p.let("total", {i, h}, sl::sum(weight(i, j, h), neighbours));
  p.output("Y", sl::f32, {V, H, D})(i, h, d) =
      sl::sum(weight(i, j, h) / total(i, h) * X(j, h, d), neighbours);
  expect_example(p);
}

TEST_F(Dsl, GroupedGemm) {
  const sl::Size G("G");
  const sl::Index g("g"), l("l");
  sl::Program p("grouped_gemm");
  const auto rows = p.input("m", sl::i64, {G});
  const auto inner = p.input("k", sl::i64, {G});
  const auto columns = p.input("n", sl::i64, {G});
  const auto A = p.input("A", sl::ragged(g, sl::f32), {G, rows(g), inner(g)});
  const auto B = p.input("B", sl::ragged(g, sl::f32), {G, inner(g), columns(g)});
  p.output("C", sl::ragged(g, sl::f32), {G, rows(g), columns(g)})(g, i, j) = A(g, i, l) * B(g, l, j);
  expect_example(p);
}

TEST_F(Dsl, LsqrStep) {
  sl::Program p("lsqr_step");
  const auto A = p.input("A", sl::csr(sl::f64), {M, K});
  const auto u = p.inout("u", sl::f64, {M});
  const auto v = p.inout("v", sl::f64, {K});
  const auto alpha = p.inout("alpha", sl::f64);
  const auto beta = p.output("beta", sl::f64);
  u(i) = sl::sum(A(i, j) * v(j), over(j)) - alpha() * u(i);
  beta() = sl::sqrt(sl::sum(u(i) * u(i), over(i)));
  u(i) = u(i) / beta();
  v(j) = sl::sum(A(i, j) * u(i), over(i)) - beta() * v(j);
  alpha() = sl::sqrt(sl::sum(v(j) * v(j), over(j)));
  v(j) = v(j) / alpha();
  expect_example(p);
}

TEST_F(Dsl, OperatorsAndFunctions) {
  sl::Program p("all");
  const auto A = p.input("A", sl::csc(sl::f32), {N, N});
  const auto Z = p.input("Z", sl::coo(), {N, N});
  const auto n = p.input("n", sl::i32, {N});
  const auto y = p.output("y", sl::f32, {N});
  y(i) = sl::select((i < 1 || i <= 2) && !(i > 3 && i >= 4) && (i == 5 || i != 6), -n(sl::wrap(i % 7)),
                    ((i & 1) | (i ^ 2)) << (i >> 3));
  y(i).max_assign(
      sl::abs(sl::log(sl::tanh(sl::erf(sl::min(sl::cast(sl::f64, n(sl::clamp(i))), sl::ceil_div(i, 2)))))));
  y(j).min_assign(sl::prod(A(i, j), over(i, A.column(j))) -
                  sl::min(i, over(i, Z.row(j)).where(i > 0).where(i < 9)) + sl::argmin(n(i), over(i)));
  EXPECT_EQ(text_of(p),
            text_of(sl::parse(R"(kernel all(A: csc<f32>[N, N], Z: coo[N, N], n: i32[N]) -> (y: f32[N]) {
    y[i] = select((i < 1 or i <= 2) and not (i > 3 and i >= 4) and (i == 5 or i != 6), -n[wrap(i % 7)], (i & 1 | i ^ 2) << (i >> 3))
    y[i] max= abs(log(tanh(erf(min(f64(n[clamp(i)]), ceil_div(i, 2))))))
    y[j] min= prod(A[i, j] for i in A[:, j]) - min(i for i in Z[j, :] if i > 0 and i < 9) + argmin(n[i] for i)
  })")));
}

TEST_F(Dsl, LoopsAndSchedules) {
  sl::Program p("loops");
  const auto y = p.output("y", sl::f32, {N, 32});
  p.loop(over(i, 0, N), sl::Loop::block_z, [&] {
    const auto s = p.shared("s", sl::f32, {32});
    p.loop(over(j, 0, 32), sl::Loop::thread_y, [&] {
      const auto r = p.local("r", sl::f32);
      const auto twice = p.let("twice", 2 * j);
      p.loop(over(k, 0, 4), sl::Loop::unroll, [&] { r() += twice; });
      p.sync_warp();
      p.when(j < 3, [&] { s(j) = r(); }, [&] { s(j) = 1; });
      p.sync_block();
      y(i, j) = s(j);
    });
  });
  p.loop(over(i, 0, N), sl::Loop::parallel,
         [&] { p.loop(over(j, 0, 32), sl::Loop::vector, [&] { y(i, j) += 1; }); });
  p.loop(over(i, 0, N), [&] { y(i, 0) = 0; });
  p.schedule(sl::Target::cuda(), "split(i, 4, a, b); bind(b, thread.x)");
  p.schedule(sl::Target::cpu(), "schedule cpu { parallel(i) }");
  EXPECT_EQ(text_of(p), text_of(sl::parse(R"(kernel loops() -> (y: f32[N, 32]) {
    for i in 0..N bind block.z {
      shared s: f32[32]
      for j in 0..32 bind thread.y {
        local r: f32
        let twice = 2 * j
        for k in 0..4 unroll { r += twice }
        sync warp
        if j < 3 { s[j] = r } else { s[j] = 1 }
        sync block
        y[i, j] = s[j]
      }
    }
    for i in 0..N parallel { for j in 0..32 vector { y[i, j] += 1 } }
    for i in 0..N { y[i, 0] = 0 }
    schedule cuda { split(i, 4, a, b)
                    bind(b, thread.x) }
  }
  schedule cpu { parallel(i) })")));
}

TEST_F(Dsl, AnErrorNamesTheLineOfCpp) {
  sl::Program p("bad");
  const auto x = p.input("x", sl::f32, {N});
  const auto y = p.output("y", sl::i32, {N});
  const int line = __LINE__ + 1;
  y(i) = x(i) * 2;
  try {
    sl::checked_program(p);
    FAIL();
  } catch (const sl::ir::UserError& error) {
    EXPECT_EQ(error.span.source->name, __FILE__);
    EXPECT_EQ(error.span.line, line);
  }
}

TEST_F(Dsl, NamesAreDistinctIdentifiers) {
  for (const char* name : {"x", "N", "", "a b", "2x", "*/ y", "for"}) {
    sl::Program p("names");
    p.input("x", sl::f32, {N});
    p.input(name, sl::f32, {N});
    EXPECT_THROW(sl::checked_program(p), sl::ir::UserError) << name;
  }
}

TEST_F(Dsl, SharedSubexpressionsCannotBlowUp) {
  sl::Program p("doubling");
  const auto y = p.inout("y", sl::f32, {N});
  sl::Expr value = y(i);
  for (int round = 0; round < 60; ++round) value = value + value;
  y(i) = value;
  EXPECT_THROW(sl::checked_program(p), sl::ir::UserError);
  EXPECT_THROW(for (int round = 0; round < 1000; ++round) value = value + 1, sl::Error);
}

TEST_F(Dsl, ABodyThatThrowsAddsNothing) {
  sl::Program p("k");
  const auto y = p.output("y", sl::f32, {N});
  const auto failing = [&] {
    y(i) = 1;
    throw std::range_error("the user's own");
  };
  EXPECT_THROW(p.loop(over(i, 0, N), failing), std::range_error);
  y(i) = 2;
  EXPECT_EQ(text_of(p), text_of(sl::parse("kernel k() -> (y: f32[N]) { y[i] = 2 }")));
}

}  // namespace
