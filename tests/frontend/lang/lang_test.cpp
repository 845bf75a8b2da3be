#include "frontend/lang/lang.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include "ir/text/print.h"
#include "ir/verify.h"

namespace sparloom::lang {
namespace {

// The statements start on line 2.
std::string kernel_with(std::string_view statements) {
  return fmt::format(
      "kernel k(A: csr<f32>[M, K], B: csc<f32>[M, K], P: coo[M, K], L: f32[H] like A, X: f32[M, K], x: "
      "f32[K], "
      "w: f64[K], h: f16[K], n: i32[K], b: u8[K], c: i8[K], m: i64[G], R: f32[g: G, m[g]], alpha: f32, rho: "
      "f64[], "
      "inout u: f32[K], inout U: f32[M, K], inout S: f32 like A) "
      "-> (y: f32[M], z: f32[K], d: f64[K], q: i32[K], t: bool[K], o: f16[K], s: f32[]) {{\n{}\n}}",
      statements);
}

// The checked statements on one line, without the declarations of parameters.
std::string checked(const std::string& text) {
  const ir::Program program = parse_program(text, "k.loom");
  ir::verify(program.body);
  const std::string printed = ir::print(program.body);
  std::string result;
  for (size_t begin = 0, end = 0; begin < printed.size(); begin = end + 1) {
    end = printed.find('\n', begin);
    const std::string line = printed.substr(begin, end - begin);
    if (line.starts_with("var ") || line.starts_with("buffer ")) continue;
    result += (result.empty() ? "" : " ") + line.substr(line.find_first_not_of(' '));
  }
  return result;
}

std::string report_of(const std::string& text) {
  try {
    parse_program(text, "k.loom");
  } catch (const ir::UserError& error) {
    return error.what();
  }
  return "no error";
}

std::string repeat(std::string_view text, size_t times) {
  std::string result;
  while (times-- > 0) result += text;
  return result;
}

struct Meaning {
  const char* statements;
  const char* part_of_ir;
};

void expect_meanings(std::initializer_list<Meaning> table) {
  for (const auto& [statements, part] : table) {
    const std::string ir = checked(kernel_with(statements));
    EXPECT_NE(ir.find(part), std::string::npos) << statements << "\n gave " << ir;
  }
}

TEST(Checker, Types) {
  expect_meanings({
      {"d[j] = x[j] * 0.1", "= f64(x[j] * 0.1)"},
      {"z[j] = x[j] * w[j]", "= f32(f64(x[j]) * w[j])"},
      {"z[j] = n[j] * 0.5", "= f32(n[j]) * 0.5"},
      {"q[j] = i32(n[j] * 0.5)", "= i32(f64(n[j]) * 0.5"},
      {"o[j] = h[j] + h[j]", "= f16(f32(h[j]) + f32(h[j]))"},
      {"o[j] += h[j]", "+= f32(h[j])"},
      {"q[j] = b[j] + c[j]", "= i32(b[j]) +% i32(c[j])"},
      {"q[j] = t[j] + t[j]", "= i32(i64(t[j]) +% i64(t[j]))"},
      {"q[j] = u8(n[j])", "= i32(u8(min(max(n[j], 0"},
      {"s[] = sum(b[j] for j)", "= f32(sum(for j in 0..K: i64(b[j])))"},
      {"s[] = mean(n[j] for j)", "= mean(for j in 0..K: f32(n[j]))"},
      {"d[j] = exp(n[j])", "= exp(f64(n[j]))"},
      {"let v[j] = n[j] * 0.5\nz[j] = v[j]", "= f32(f64(n[j]) * 0.5"},
      {"t[j] = 0 <= j < 5", "= 0 <= j and j < 5"},
      {"t[j] = x[j] > alpha", "= alpha < x[j]"},
      {"z[j] = -0.0", "= -0.0"},
      {"z[j] = 1.00000011920928955078125", "= 1.0000001"},
      {"d[j] = j + -9223372036854775808", "j +% -9223372036854775808"},
      {"const C = -7 / 2 + 0xF % 4\nq[j] = C", "= -1"},
      {"const C = ceil_div(7, 2) << 1 | 1\nz[j] = x[j] * C", "x[j] * 9.0"},
  });
}

TEST(Checker, Domains) {
  expect_meanings({
      {"y[i] = -x[j] / A[i, j]", "sum(for j in A[i, :]:"},
      {"z[j] = A[i, j] * L[i, j, 0]", "sum(for i in A[:, j]:"},
      {"s[] = x[j] * A[i, j]", "sum(for i in 0..M: sum(for j in A[i, :]:"},
      {"s[] = B[i, j]", "sum(for j in 0..K: sum(for i in B[:, j]:"},
      {"s[] = x[j] * A[n[r], j]", "sum(for r in 0..K: sum(for j in A[i64(n[r]), :]:"},
      {"s[] = R[g, l]", "sum(for g'1 in 0..G: sum(for l in 0..m[g'1]:"},
      {"s[] = max(sum(x[j] for j in P[i, :]) for i)", "max(for i in 0..M:"},
      {"S[i, j] = mean(L[i, j, e] for e)", "for j in A[i, :] free { S[i, j] = mean(for e in 0..H:"},
      {"let v[i, j] = 2 * A[i, j]\ny[i] = v[i, j] * x[j]", "sum(for j in A[i, :]:"},
      {"y[i] = x[i]", "for i in 0..M free"},
      {"y[j + 1] += x[j]", "for j in 0..K free"},
      {"for i in 0..M { U[i, j] = 1 }", "for i in 0..M { for j in 0..K free {"},
      {"for j in K..K + 4 unroll { u[j] = 1 }", "for j_step in 0..4 unroll { let j = K +% j_step"},
  });
}

TEST(Checker, CopiesOldValuesWhereTheyAreNeeded) {
  expect_meanings({
      {"u[j] += u[K - 1 - j]", "+= u_old["},
      {"u[j] = u[j] / sum(u[l] for l)", "u_old[l]"},
      {"u[n[j]] += u[n[j]]", "+= u_old["},
      {"let v[j] = u[j]\nu[j] = 1\nz[j] = v[j]", "z[j] = u_old[j]"},
      {"let v[j] = u[j]\nfor r in 0..2 { z[j] += v[j]\nu[j] = 1 }", "z[j] += u_old[j]"},
      {"S[i, j] = max(S[i, l] for l in A[i, :])", "global S_old: f32[M, K] @like(A)"},
      {"for r in 0..2 { u[j] = u[0] }", "global u_old: f32[K] for r in 0..2 { for u_old_0"},
      {"for r in 0..2 parallel { local v: f32[2]\nv[j] = v[1 - j] }", "local v_old: f32[2]"},
  });
  for (const char* statements :
       {"u[j] = u[j] * 2", "u[0] = sum(u[j] for j)", "U[0, j] = U[1, n[j]]",
        "for i in 1..M { U[i, j] = U[i - 1, j] }", "let v[j] = u[j]\nu[j] = v[j] + 1",
        "for r in 0..2 { let v[j] = u[j]\nz[j] = v[j]\nu[j] = 1 }"}) {
    EXPECT_EQ(checked(kernel_with(statements)).find("_old"), std::string::npos) << statements;
  }
}

struct Fault {
  std::string text;
  const char* place;
  const char* part_of_message;
};

void expect_fault(const std::string& text, const Fault& fault) {
  const std::string report = report_of(text);
  EXPECT_TRUE(report.starts_with(fmt::format("k.loom:{}", fault.place))) << fault.text.substr(0, 80) << "\n"
                                                                         << report;
  EXPECT_LT(report.find(fault.part_of_message), report.find('\n')) << fault.text.substr(0, 80) << "\n"
                                                                   << report;
}

TEST(Checker, BadStatements) {
  const Fault table[] = {
      {"z[j] = xx[j]", "2:8:", "unknown name 'xx'; did you mean"},
      {"z[j] = alpah * x[j]", "2:8:", "did you mean 'alpha'"},
      {"z[j] = sqr(x[j])", "2:8:", "did you mean 'sqrt'"},
      {"s[] = summ(x[j] for j)", "2:7:", "did you mean 'sum'"},
      {"locl r: f32", "2:1:", "did you mean 'local'"},
      {"if j < 1 { }", "2:4:", "unknown name 'j'"},
      {"z[j] = x[j] +", "2:14:", "expected an expression"},
      {"z[j] = (x[j]", "2:8:", "never closed"},
      {"z[j] = x[j] x[j]", "2:13:", "expected the end of the statement"},
      {"z[j] = 1.5f", "2:8:", "no suffix"},
      {"z[j] = x[j] \xC3\x97 2", "2:13:", "0xC3"},
      {"t[j] = t[j] && t[j]", "2:13:", "write 'and'"},
      {"z[j] + 1 = 2", "2:6:", "left side"},
      {"x[j] = 1", "2:1:", "'x' is an input"},
      {"let v = alpha * 2\nv = 1", "3:1:", "declared with 'local'"},
      {"z[j] = X[j]", "2:8:", "takes 2 indices, not 1"},
      {"z[j] = rho", "2:8:", "write rho[]"},
      {"z[j] = x[x[j]]", "2:10:", "must be an integer"},
      {"q[j] = x[j]", "2:8:", "needs a cast"},
      {"q[j] = b[j] + 256", "2:15:", "256 does not fit in u8"},
      {"z[j] = x[j] * 1e39", "2:15:", "does not fit in f32"},
      {"d[j] = 9223372036854775808", "2:8:", "does not fit in i64"},
      {"z[j] = x[j] & 1", "2:13:", "needs integers"},
      {"z[j] = select(n[j], 1, 2)", "2:15:", "must be a bool"},
      {"t[j] += 1", "2:9:", "cannot be added to"},
      {"z[j] = x[wrap(j) + 1]", "2:10:", "a whole index"},
      {"y[i] = X[i, j] + y[i]", "2:13:", "only a product is summed"},
      {"y[i] max= X[i, j]", "2:16:", "write a reduction"},
      {"s[] = x[j] * y[j]", "2:14:", "axis 0 of 'x', of extent K, and over axis 0 of 'y', of extent M"},
      {"s[] = sum(j for j)", "2:17:", "needs a domain"},
      {"s[] = sum(sum(R[g, l] for g) for l)", "2:15:", "chosen further in"},
      {"S[0, 0] = 1", "2:1:", "written outside a walk"},
      {"z[j] = 1 if t[j] else 0", "2:18:", "select(c, a, b)"},
      {"U[i, j] = 1\nz[j] = x[j][j]", "3:12:", "one pair of brackets"},
      {"t[j] = true", "2:8:", "write bool(1)"},
      {"y[i] = P[i, j] * x[j]", "2:8:", "has no values"},
      {"y[i] = sum(1 for j in X[i, :])", "2:23:", "not sparse"},
      {"const C = K", "2:1:", "not a constant"},
      {"let x = 1", "2:5:", "declared twice"},
      {"local r: f32[K]", "2:14:", "must be constants"},
      {"for i in 0..M bind thread.x { }", "2:1:", "must be a constant"},
      {"for i in 0..M bind thread.w { }", "2:20:", "thread.w"},
      {"for i in 0..M parallel { U[i, j] = U[i, 0] }", "2:26:", "needs a copy of 'U'"},
      {"schedule gpu { }", "2:10:", "'cuda' or 'cpu'"},
      {"schedule cpu { split(i, 1.5) }", "2:25:", "a name or an integer"},
      {"schedule cpu { }\nschedule cpu { }", "3:10:", "already a schedule"},
  };
  for (const Fault& fault : table) expect_fault(kernel_with(fault.text), fault);
}

TEST(Checker, BadSignatures) {
  const Fault table[] = {
      {"", "1:1:", "expected 'kernel'"},
      {"kernel k(x: number[N]) { }", "1:13:", "an element type"},
      {"kernel k(x: f32[N], x: f32[N]) { }", "1:21:", "declared twice"},
      {"kernel k(x: f32[n], n: i64) { }", "1:17:", "cannot also be a size"},
      {"kernel k(n: i64, x: f32[n]) { }", "1:25:", "cannot also be a size"},
      {"kernel k(x: f32[-1]) { }", "1:17:", "negative"},
      {"kernel k(x: f32[M / N]) { }", "1:19:", "positive constant"},
      {"kernel k(x: f32[1, 1, 1, 1, 1, 1, 1, 1, 1]) { }", "1:10:", "the limit is 8"},
      {"kernel k(A: csr[N]) { }", "1:10:", "2 axes"},
      {"kernel k(inout A: csr[N, N]) { }", "1:16:", "cannot be written"},
      {"kernel k() -> (a: f32) { }", "1:16:", "f32[]"},
      {"kernel k(x: f32[N], S: f32 like x) { }", "1:33:", "'x' is not one"},
      {"kernel k(m: i64[N], x: f32[m[0]]) { }", "1:28:", "ragged"},
      {"kernel k(inout m: i64[G], R: f32[g: G, m[g]]) { }", "1:40:", "integer input"},
      {"kernel k(m: i64[G], R: f32[g: G, m[g + 1]]) { }", "1:34:", "an element for each group"},
      {"kernel a() { }\nkernel a() { }", "2:8:", "declared twice"},
      {"\xFF\xFEk", " error", "UTF-16"},
  };
  for (const Fault& fault : table) expect_fault(fault.text, fault);
}

TEST(Checker, Limits) {
  std::string doubling = "let f0[j] = x[j]\n";
  std::string deepening = doubling;
  for (int at = 1; at < 600; ++at) {
    doubling += fmt::format("let f{}[j] = f{}[j] + f{}[j]\n", at, at - 1, at - 1);
    deepening += fmt::format("let f{}[j] = f{}[j] + 1\n", at, at - 1);
  }
  const Fault table[] = {
      {"z[j] = " + repeat("(", 20'000) + "1" + repeat(")", 20'000), "2:", "limit"},
      {"z[j] = " + repeat("-", 20'000) + "x[j]", "2:", "limit"},
      {"z[j] = 1" + repeat(" + 1", 20'000), "2:", "limit"},
      {"t[j] = " + repeat("0 < (", 60) + "j" + repeat(") < 1", 60), "2:", "limit"},
      {repeat("if t[0] { ", 20'000) + repeat("}", 20'000), "2:", "limit"},
      {repeat("if t[0] { } else ", 20'000) + "{ }", "2:", "limit"},
      {"for i in 0..100 unroll { for j in 0..100 unroll { } }", "2:26:", "limit"},
      {"local r: f32[4000000000, 4000000000]", "2:14:", "limit"},
      {doubling, "", "limit"},
      {deepening, "", "limit"},
      {repeat(" ", kMaxSourceBytes), " error", "limit"},
  };
  for (const Fault& fault : table) expect_fault(kernel_with(fault.text), fault);
  EXPECT_EQ(report_of(kernel_with("z[j] = x[j]" + repeat(" + x[j]", 250))), "no error");
}

TEST(Parser, ReadsFilesAsPeopleSaveThem) {
  const std::string clean = checked("kernel k(x: f32[N]) -> (y: f32[N]) {\n  y[i] = x[i]\n  y[i] += 1\n}\n");
  for (const char* text :
       {"\xEF\xBB\xBFkernel k(x: f32[N]) -> (y: f32[N]) {\r\n\ty[i] = x[i]\r\n\r\n\ty[i] += 1\r\n}",
        "# caf\xC3\xA9\rkernel k(x: f32[N]) -> (y: f32[N]) {\r y[i] = x[i] # (\r y[i] += 1\r} #",
        "kernel k(\n x: f32[N],\n)\n-> (y: f32[N])\n{ y[i] = (\nx[i]); y[i] += 1 }"}) {
    EXPECT_EQ(checked(text), clean);
  }
  EXPECT_TRUE(report_of("\xEF\xBB\xBFkernel k() {\r\n\r\n\ty[i] = 1\r\n}").starts_with("k.loom:3:2: error"));
}

TEST(Parser, UsersNamesShadowBuiltInOnes) {
  const ir::Program program = parse_program(R"(
    kernel int(in: f32[N], inout: f32[N], inf: f32) -> (sum: f32[], local: f32[N], let: f32[], sync: f32[]) {
      sum[] = sum(in[max] * inout[max] for max in 0..N)
      local[f32] max= inf
      let[] = 1
      sync[] = 2
    })",
                                            "k.loom");
  EXPECT_EQ(program.body.as<ir::Block>()->statements.size(), 4);
  const ir::Stmt& store = program.body.as<ir::Block>()->statements[1].as<ir::For>()->body;
  EXPECT_EQ(store.as<ir::Store>()->value.as<ir::VarRef>()->var, program.parameters[2].scalar);
}

TEST(Parser, Schedules) {
  const ir::Schedule schedule =
      parse_schedule("\nsplit(k, 32, a, b); bind(b, thread.x)\n experimental.tilt(C.2, -1)");
  ASSERT_EQ(schedule.size(), 3);
  EXPECT_EQ(to_text(schedule[0]), "split(k, 32, a, b)");
  EXPECT_EQ(to_text(schedule[1]), "bind(b, thread.x)");
  EXPECT_EQ(to_text(schedule[2]), "experimental.tilt(C.2, -1)");
  EXPECT_EQ(schedule[2].span.line, 3);
}

}  // namespace
}  // namespace sparloom::lang
