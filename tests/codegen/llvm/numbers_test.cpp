// Operators, casts and functions, against the host's own arithmetic.
#include <fmt/format.h>

#include <bit>
#include <cmath>

#include "tests/codegen/llvm/cpu_launch.h"
#include "tests/support/accuracy.h"

namespace sparloom::cpu_testing {
namespace {

using ir::Type;

class Numbers : public EachLevel {};
SPARLOOM_FOR_EACH_LEVEL(Numbers);

constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();

// Evaluates each of `formulas`, in a[i] and b[i], both in 16 lanes and in none, and expects the two to agree.
template <class Out, class In>
std::vector<std::vector<Out>> apply_each(const std::vector<std::string>& formulas, std::string_view out_type,
                                         std::string_view in_type, std::vector<In> a, std::vector<In> b,
                                         const std::string& level) {
  const size_t count = a.size();
  const size_t padded = (count + 15) / 16 * 16;
  a.resize(padded, a[0]);
  b.resize(padded, b.empty() ? In{} : b[0]);
  std::string body = "let i = tile * 16 + k\n";
  for (size_t row = 0; row < formulas.size(); ++row) {
    body += fmt::format("out[{} + i] = {}\n", row * padded, formulas[row]);
  }
  const auto run = [&](std::string_view kind) {
    std::vector<Out> out(formulas.size() * padded);
    CpuLaunch(fmt::format("launch map\n buffer a: {0}[1]\n buffer b: {0}[1]\n buffer out: {1}[1]\n"
                          "for tile in 0..{2} {{ for k in 0..16 {3} {{ {4} }} }}",
                          in_type, out_type, padded / 16, kind, body),
              level)({{"a", a}, {"b", b}, {"out", out}});
    return out;
  };
  const std::vector<Out> scalar = run("");
  const std::vector<Out> vector = run("vector");
  const auto same = [](Out x, Out y) { return x == y || (std::isnan(x) && std::isnan(y)); };
  EXPECT_TRUE(std::ranges::equal(scalar, vector, same)) << formulas[0];
  std::vector<std::vector<Out>> rows;
  for (auto row = vector.begin(); row != vector.end(); row += padded) rows.emplace_back(row, row + count);
  return rows;
}

TEST_P(Numbers, IntegersWrapAndRoundDown) {
  using enum ir::BinaryOp;
  const std::vector<ir::BinaryOp> operators = {Add, Mul, Div, Mod, Min, Less, Pow, Div, Mod, ShiftRight};
  for (const Type type : {Type::I8, Type::U8, Type::I16, Type::U16, Type::I32, Type::U32, Type::I64}) {
    const ir::Interval range = ir::range_of(type);
    std::vector<int64_t> a, b;
    for (const int64_t left : {range.low, range.high, int64_t{-7}, int64_t{0}, int64_t{7}}) {
      for (const int64_t right : {range.high, int64_t{-1}, int64_t{-2}, int64_t{1}, int64_t{3}}) {
        a.push_back(ir::wrap_to(type, left));
        b.push_back(ir::wrap_to(type, right));
      }
    }
    std::vector<std::string> formulas;
    for (const char* formula : {"{0} +% {1}", "{0} *% {1}", "{0} /% {1}", "{0} %% {1}", "min({0}, {1})",
                                "{0} < {1}", "pow({0}, {1})", "{0} /% 4", "{0} %% 4", "{0} >>% 4"}) {
      const std::string name(ir::name_of(type));
      formulas.push_back("i64(" + fmt::format(fmt::runtime(formula), name + "(a[i])", name + "(b[i])") + ")");
    }
    const auto rows = apply_each<int64_t>(formulas, "i64", "i64", a, b, GetParam());
    for (size_t row = 0; row < rows.size(); ++row) {
      for (size_t i = 0; i < a.size(); ++i) {
        EXPECT_EQ(rows[row][i], ir::apply(operators[row], a[i], row < 7 ? b[i] : 4, type))
            << formulas[row] << " of " << a[i] << ", " << b[i];
      }
    }
  }
}

TEST_P(Numbers, CastsToIntegersSaturate) {
  const std::vector<double> a = {NAN,    INFINITY, -INFINITY, -0.9,    127.9, -128.9, 255.5,
                                 0x1p31, -0x1p31,  0x1p63,    -0x1p63, 3e9,   0x1p32, 65535.5};
  const std::vector<Type> types = {Type::Bool, Type::I8,  Type::U8,  Type::I32,
                                   Type::I64,  Type::I16, Type::U16, Type::U32};
  for (const Type from : {Type::F32, Type::F64}) {
    std::vector<std::string> formulas;
    formulas.reserve(types.size());
    for (const Type to : types)
      formulas.push_back(fmt::format("i64({}({}(a[i])))", name_of(to), name_of(from)));
    const auto rows = apply_each<int64_t, double>(formulas, "i64", "f64", a, {}, GetParam());
    for (size_t row = 0; row < rows.size(); ++row) {
      for (size_t i = 0; i < a.size(); ++i) {
        EXPECT_EQ(rows[row][i], ir::saturate_to(types[row], a[i])) << formulas[row] << " of " << a[i];
      }
    }
    EXPECT_EQ(rows[4][1], kHighest);
    EXPECT_EQ(rows[4][2], kLowest);
  }
}

TEST_P(Numbers, NanWinsAndModuloHasTheDivisorsSign) {
  const auto rows =
      apply_each<float, float>({"max(a[i], b[i])", "min(a[i], b[i])", "max(a[i], 0.0)", "a[i] % b[i]"}, "f32",
                               "f32", {NAN, 1, -7}, {1, NAN, 2}, GetParam());
  EXPECT_TRUE(std::isnan(rows[0][0]) && std::isnan(rows[0][1]) && rows[0][2] == 2);
  EXPECT_TRUE(std::isnan(rows[1][0]) && std::isnan(rows[1][1]) && rows[1][2] == -7);
  EXPECT_TRUE(std::isnan(rows[2][0]) && rows[2][1] == 1 && rows[2][2] == 0);
  EXPECT_EQ(rows[3][2], 1);
}

TEST_P(Numbers, HalvesConvertExactly) {
  for (const Type half : {Type::F16, Type::BF16}) {
    const std::string name(ir::name_of(half));
    std::vector<uint16_t> all(1 << 16);
    for (size_t bits = 0; bits < all.size(); ++bits) all[bits] = static_cast<uint16_t>(bits);
    const auto widened = apply_each<float, uint16_t>({"f32(a[i])"}, "f32", name, all, {}, GetParam())[0];

    // Every tie, and the doubles on either side of it, which a detour through f32 would take for ties.
    std::vector<double> near_ties = {2049, 2051, 65520, 1e300, -1e-300, INFINITY};
    for (const uint16_t bits : all) {
      const float value = ir::half_value(half, bits);
      ASSERT_TRUE(std::isnan(value)
                      ? std::isnan(widened[bits])
                      : std::bit_cast<uint32_t>(widened[bits]) == std::bit_cast<uint32_t>(value))
          << name << " " << bits;
      const double tie = (double{value} + ir::half_value(half, bits + 1)) / 2;
      if (std::isfinite(tie)) near_ties.insert(near_ties.end(), {tie, tie * (1 + 1e-12), tie * (1 - 1e-12)});
    }
    near_ties.push_back(NAN);
    const auto rows = apply_each<uint16_t, double>({name + "(a[i])", name + "(f32(a[i]))"}, name, "f64",
                                                   near_ties, {}, GetParam());
    for (size_t i = 0; i + 1 < near_ties.size(); ++i) {
      ASSERT_EQ(rows[0][i], ir::half_bits(half, near_ties[i])) << name << " " << near_ties[i];
      ASSERT_EQ(rows[1][i], ir::half_bits(half, ir::round_to(Type::F32, near_ties[i])))
          << name << " " << near_ties[i];
    }
    EXPECT_TRUE(std::isnan(ir::half_value(half, rows[0].back())) &&
                std::isnan(ir::half_value(half, rows[1].back())));
  }
}

TEST_P(Numbers, FunctionsKeepTheirErrorBounds) {
  using Doubles = std::vector<double>;
  for (const sparloom::Type type : {f32, f64}) {
    test::expect_accurate_functions(
        type, test::Bounds::Cpu, [&](const std::string& formula, const Doubles& a, const Doubles& b) {
          if (type == f64) return apply_each<double>({formula}, "f64", "f64", a, b, GetParam())[0];
          const std::vector<float> got = apply_each<float, float>(
              {formula}, "f32", "f32", {a.begin(), a.end()}, {b.begin(), b.end()}, GetParam())[0];
          return Doubles(got.begin(), got.end());
        });
  }
}

TEST_P(Numbers, APowerThatTheTypeHoldsIsExact) {
  std::vector<double> bases, exponents, powers;
  for (int base = 2; base < 300; ++base) {
    double power = 1;
    for (int exponent = 1; (power *= base) < 0x1p53; ++exponent) {
      bases.insert(bases.end(), {-1.0 * base, 1.0 * base * base});
      exponents.insert(exponents.end(), {1.0 * exponent, 0.5 * exponent});
      powers.insert(powers.end(), {exponent % 2 == 0 ? power : -power, power});
    }
  }
  const auto rows = apply_each<double>({"pow(a[i], b[i])", "f64(pow(f32(a[i]), f32(b[i])))"}, "f64", "f64",
                                       bases, exponents, GetParam());
  for (size_t i = 0; i < powers.size(); ++i) {
    ASSERT_EQ(rows[0][i], powers[i]) << bases[i] << " ** " << exponents[i];
    ASSERT_TRUE(std::abs(powers[i]) > 0x1p24 || rows[1][i] == powers[i])
        << bases[i] << " ** " << exponents[i];
  }
}

}  // namespace
}  // namespace sparloom::cpu_testing
