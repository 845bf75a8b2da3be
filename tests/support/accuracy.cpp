#include "tests/support/accuracy.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <numbers>
#include <random>

namespace sparloom::test {
namespace {

using Exact = long double;

struct Bound {
  double single, twice;  // for f32 and f64, in units in the last place
};

struct Function {
  std::string formula;
  Exact (*exact)(Exact a, Exact b);
  Bound cpu;
  Bound cuda;  // from the correctly rounded result
};

// clang-format off
const std::vector<Function> kFunctions = {
    {"floor(a[i])", [](Exact a, Exact) { return std::floor(a); }, {0, 0}, {0, 0}},
    {"ceil(a[i])", [](Exact a, Exact) { return std::ceil(a); }, {0, 0}, {0, 0}},
    {"round(a[i])", [](Exact a, Exact) { return std::rint(a); }, {0, 0}, {0, 0}},
    {"rsqrt(a[i])", [](Exact a, Exact) { return 1 / std::sqrt(a); }, {1.5, 1.5}, {2, 1}},
    {"exp(a[i])", [](Exact a, Exact) { return std::exp(a); }, {1.5, 1.5}, {2, 1}},
    {"expm1(a[i])", [](Exact a, Exact) { return std::expm1(a); }, {1.5, 1.5}, {1, 1}},
    {"log(a[i])", [](Exact a, Exact) { return std::log(a); }, {1, 1}, {1, 1}},
    {"log1p(a[i])", [](Exact a, Exact) { return std::log1p(a); }, {1, 1}, {1, 1}},
    {"pow(a[i], b[i])", [](Exact a, Exact b) { return std::pow(a, b); }, {1, 1}, {8, 2}},
    {"sin(a[i])", [](Exact a, Exact) { return std::sin(a); }, {1, 1}, {2, 2}},
    {"cos(a[i])", [](Exact a, Exact) { return std::cos(a); }, {1, 1}, {2, 2}},
    {"atan2(a[i], b[i])", [](Exact a, Exact b) { return std::atan2(a, b); }, {2, 2}, {3, 2}},
    {"tanh(a[i])", [](Exact a, Exact) { return std::tanh(a); }, {1.5, 2.5}, {2, 1}},
    {"erf(a[i])", [](Exact a, Exact) { return std::erf(a); }, {1.6, 1.5}, {2, 2}},
};
// clang-format on

// In units of the last place of the exact result. A zero must have the right sign.
template <class Float>
double error_of(Float got, Exact exact) {
  const auto nearest = static_cast<Float>(exact);
  if (std::isnan(nearest) || std::isnan(got)) return std::isnan(nearest) == std::isnan(got) ? 0 : INFINITY;
  if (std::signbit(got) != std::signbit(nearest)) return INFINITY;
  if (std::isinf(nearest) || exact == 0) return got == nearest ? 0 : INFINITY;
  using Limits = std::numeric_limits<Float>;
  const int exponent = std::max(std::ilogb(exact), Limits::min_exponent - 1);
  return static_cast<double>(std::abs(got - exact) / std::ldexp(1.0L, exponent - Limits::digits + 1));
}

template <class Float>
struct Arguments {
  using Limits = std::numeric_limits<Float>;

  std::vector<double> a, b;

  void add(Exact first, Exact second) {
    a.push_back(static_cast<Float>(first));
    b.push_back(static_cast<Float>(second));
  }

  void add_edges() {
    const Exact all_whole = 1 / Limits::epsilon();
    std::vector<Exact> edges = {0,
                                0.25,
                                0.5,
                                1,
                                1.5,
                                2,
                                2.5,
                                3,
                                0x1p22,
                                all_whole - 0.5,
                                all_whole + 1,
                                2 * all_whole,
                                1 - Limits::epsilon() / 2,
                                0.5 - Limits::epsilon() / 4,
                                Limits::max(),
                                Limits::max() * 0.75,
                                Limits::min(),
                                Limits::denorm_min(),
                                3 * Limits::denorm_min(),
                                2 * Limits::denorm_min(),
                                INFINITY,
                                NAN};
    for (const Exact edge : std::vector(edges)) edges.push_back(-edge);
    for (const Exact first : edges) {
      for (const Exact second : edges) add(first, second);
    }
    // For exp, log, tanh and erf, the worst f32 that a sweep of over 100 million found.
    for (const double worst : {0x1.da1f2ep+5, 0x1.665aa6p-1, 0x1.42ac4ep-1, 0x1.fde752p-1}) add(worst, 1);
  }

  void add_random(int64_t draws) {
    using Pattern = std::conditional_t<sizeof(Float) == 4, uint32_t, uint64_t>;
    std::mt19937_64 random(1);
    const auto any = [&] { return std::bit_cast<Float>(static_cast<Pattern>(random())); };
    const auto unit = [&] { return static_cast<Exact>(static_cast<int64_t>(random())) * 0x1p-63L; };
    const auto up_to_power_of_two = [&](int power) { return std::exp2(power * std::abs(unit())); };
    // Beside a base, an exponent that takes the power anywhere in the type's range.
    const auto add_base = [&](Exact base) {
      add(base, (Limits::max_exponent + Limits::digits) * unit() / std::log2(std::abs(base)));
    };
    const auto add_beside_small = [&](Exact first) { add(first, 4 * unit()); };
    for (int64_t draw = 0; draw < draws; ++draw) {
      const Float first = any();
      add(first, any());
      add_base(any());
      add_base(1 + unit() / 2);
      add_beside_small(4 * unit());
      add_beside_small(Limits::max_exponent * unit());
      add_beside_small(std::copysign(1 / up_to_power_of_two(Limits::digits + 4), first));
      add_beside_small(std::rint(up_to_power_of_two(24)) * std::numbers::pi_v<Exact> / 2);
      const Exact base = 8 * unit();
      add(base, std::rint(20 * unit()));
    }
  }
};

template <class Float>
void expect_accurate(Type type, Bounds bounds, const Evaluator& evaluate) {
  const char* setting = std::getenv("SPARLOOM_ACCURACY_DRAWS");  // NOLINT(concurrency-mt-unsafe)
  Arguments<Float> arguments;
  arguments.add_edges();
  arguments.add_random(setting != nullptr ? std::stoll(setting) : 15'000);
  const auto& [a, b] = arguments;
  for (const Function& function : kFunctions) {
    const std::vector<double> got = evaluate(function.formula, a, b);
    std::pair<double, size_t> worst = {};
    for (size_t i = 0; i < a.size(); ++i)
      worst = std::max(worst, {error_of(static_cast<Float>(got.at(i)), function.exact(a[i], b[i])), i});
    const Bound& both = bounds == Bounds::Cpu ? function.cpu : function.cuda;
    const double bound = type == f32 ? both.single : both.twice;
    const auto [error, at] = worst;
    const std::string name = fmt::format("{} {}", name_of(type), function.formula);
    EXPECT_LE(error, bounds == Bounds::Cuda && bound > 0 ? bound + 0.5 : bound)
        << fmt::format("{} is {:a} at a = {:a}, b = {:a}", name, got[at], a[at], b[at]);
    ::testing::Test::RecordProperty(name, fmt::format("{:.2f}", error));
  }
}

}  // namespace

void expect_accurate_functions(Type type, Bounds bounds, const Evaluator& evaluate) {
  (type == f32 ? expect_accurate<float> : expect_accurate<double>)(type, bounds, evaluate);
}

}  // namespace sparloom::test
