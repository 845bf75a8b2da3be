// The functions and the integer types, from a kernel's text to its result on each target.
#include <fmt/format.h>

#include "sparloom/program.h"
#include "tests/support/accuracy.h"
#include "tests/support/calls.h"

namespace sparloom::test {
namespace {

class Arithmetic : public OnEveryTarget {
 protected:
  // `formula` is in a[i] and b[i]. The arguments are repeated, to fill some vectors and leave a tail.
  static void expect_values(Type type, const std::string& formula, const Numbers& a, const Numbers& b,
                            const Numbers& expected) {
    const auto repeated = [](const Numbers& values) {
      Numbers many;
      for (int copy = 0; copy < 13; ++copy) many.insert(many.end(), values.begin(), values.end());
      return many;
    };
    const std::string text =
        fmt::format("kernel k(a: {0}[N], b: {0}[N]) -> (y: f64[N]) {{ y[i] = f64({1}) }}",
                    sparloom::name_of(type), formula);
    SCOPED_TRACE(text);
    const CompileOptions quiet = {.on_warning = [](const std::string&) {}};  // some of these wrap
    Call call(kernel(text, quiet),
              {{"a", vector_of(type, repeated(a))}, {"b", vector_of(type, repeated(b))}});
    call.run(Mode::Direct);
    call.expect({{"y", repeated(expected)}});
  }
};
SPARLOOM_ON_EVERY_TARGET(Arithmetic);

TEST_P(Arithmetic, FunctionsKeepTheirErrorBounds) {
  const Bounds bounds = GetParam() == Target::Kind::cuda ? Bounds::Cuda : Bounds::Cpu;
  for (const Type type : {f32, f64}) {
    expect_accurate_functions(
        type, bounds, [&](const std::string& formula, const Numbers& a, const Numbers& b) {
          const Call call(kernel(fmt::format("kernel k(a: {0}[N], b: {0}[N]) -> (y: {0}[N]) {{ y[i] = {1} }}",
                                             sparloom::name_of(type), formula)),
                          {{"a", vector_of(type, a)}, {"b", vector_of(type, b)}});
          call.run(Mode::Direct);
          return call.read("y");
        });
  }
}

TEST_P(Arithmetic, U32IsUnsignedAboveTheTopOfI32) {
  const Numbers a = {4294967295, 3000000000, 7};
  const Numbers b = {2, 3000000001, 4000000000};
  expect_values(u32, "a[i] < b[i]", a, b, {0, 1, 1});
  expect_values(u32, "max(a[i], b[i])", a, b, {4294967295, 3000000001, 4000000000});
  expect_values(u32, "a[i] / b[i]", a, b, {2147483647, 0, 0});
  expect_values(u32, "a[i] % b[i]", a, b, {1, 3000000000, 7});
  expect_values(u32, "ceil_div(a[i], b[i])", a, b, {2147483648, 1, 1});
  expect_values(u32, "a[i] >> 31", a, b, {1, 1, 0});
  expect_values(u32, "u32(abs(a[i]) + b[i])", a, b, {1, 1705032705, 4000000007});
  expect_values(u32, "f32(a[i])", a, b, {4294967296, 3000000000, 7});
  expect_values(u32, "i32(a[i])", a, b, {2147483647, 2147483647, 7});
  expect_values(u32, "a[i] - i32(8)", a, b, {4294967287, 2999999992, -1});
}

TEST_P(Arithmetic, SixteenBitsWrap) {
  expect_values(u16, "u16(a[i] * b[i])", {65535, 40000, 3}, {65535, 60000, 5},
                {1, 2'400'000'000 % 65536, 15});
  expect_values(u16, "u16(a[i] << b[i])", {65535, 1}, {15, 15}, {32768, 32768});
  expect_values(i16, "i16(a[i] / b[i])", {-32768, -7}, {-1, 2}, {-32768, -4});
  expect_values(i16, "u16(a[i])", {-5, 32767}, {0, 0}, {0, 32767});
}

TEST_P(Arithmetic, FloatsSaturateIntoEachInteger) {
  const Numbers a = {NAN, -1.5, 40000.75, 3e9, 0x1p32, -INFINITY};
  for (const Type type : {f32, f64}) {
    expect_values(type, "i16(a[i])", a, a, {0, -1, 32767, 32767, 32767, -32768});
    expect_values(type, "u16(a[i])", a, a, {0, 0, 40000, 65535, 65535, 0});
    expect_values(type, "u32(a[i])", a, a, {0, 0, 40000, 3e9, 4294967295, 0});
  }
}

TEST_P(Arithmetic, AnIntegerPowerWrapsAndIsNotTakenForSmall) {
  expect_values(i16, "i16(a[i] ** b[i])", {-3, 0, 2, 2, -1}, {5, 0, 15, 16, 32767}, {-243, 1, -32768, 0, -1});
  expect_values(u32, "u32(a[i] ** b[i])", {3, 4294967295}, {21, 4294967295}, {1870418611, 4294967295});
  expect_values(i64, "min(a[i] ** b[i], 1 << 50)", {3, 2}, {30, 60}, {205891132094649, 0x1p50});
  expect_values(i64, "a[i] ** i64(f64(b[i]) * inf)", {-1, 2}, {1, 1}, {-1, 0});
  expect_refusal(kernel("kernel k(x: f32[4], n: i32[N]) -> (y: f32[N]) { y[i] = x[2 ** n[i]] }"),
                 {{"x", vector_of(f32, {1, 2, 3, 4})}, {"n", vector_of(i32, {1, 2})}}, Error::Kind::data,
                 {"index 4"});
}

TEST_P(Arithmetic, EachIntegerIndexesCountsAndIsAScalar) {
  for (const Type type : {i16, u16, u32}) {
    const auto of_type = [&](const char* text) {
      return kernel(fmt::format(fmt::runtime(text), sparloom::name_of(type)));
    };
    const double top = type == i16 ? 32767 : type == u16 ? 65535 : 4294967295;
    const Dense x = vector_of(f32, {1, 2, 4, 8});
    const Kernel scatter = of_type(
        "kernel k(x: f32[E], to: {0}[E], s: {0}) -> (y: f32[3], n: {0}[3], most: {0}[3]) {{\n"
        "  y[to[e]] += x[to[e]]; n[to[e]] += s; most[to[e]] = 0; most[to[e]] max= s - {0}(e) }}");
    expect_outputs(scatter,
                   {{"x", x}, {"to", vector_of(type, {2, 0, 2, 2})}, {"s", static_cast<int64_t>(top)}},
                   {{"y", {1, 0, 12}}, {"n", {top, 0, top - 2}}, {"most", {top - 1, 0, top}}});
    expect_refusal(scatter, {{"x", x}, {"to", vector_of(type, {2, top, 2, 2})}, {"s", 1}}, Error::Kind::data,
                   {fmt::format("{}", static_cast<int64_t>(top))});
    expect_outputs(of_type("kernel k(m: {0}[G], R: f32[g: G, m[g]]) -> (y: f32[G]) {{ y[g] = R[g, i] }}"),
                   {{"m", vector_of(type, {1, 0, 3})}, {"R", x}}, {{"y", {1, 0, 14}}});
    expect_outputs(of_type("kernel k(at: {0}[G + 1], x: f32[E]) -> (y: f32[G]) {{\n"
                           "  y[g] = sum(x[p] for p in at[g]..at[g + 1]) }}"),
                   {{"at", vector_of(type, {0, 1, 1, 4})}, {"x", x}}, {{"y", {1, 0, 14}}});
  }
}

}  // namespace
}  // namespace sparloom::test
