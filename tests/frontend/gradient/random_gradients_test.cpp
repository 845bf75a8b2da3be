// The gradients of the property tests' random kernels, in f64, agree with central differences.
// SPARLOOM_GRADIENT_COUNT is the number of gradients that must be compared, and SPARLOOM_GRADIENT_SEED the
// first seed.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <regex>

#include "sparloom/program.h"
#include "tests/frontend/gradient/differences.h"
#include "tests/frontend/property/kernels.h"
#include "tests/support/settings.h"

namespace sparloom::test {
namespace {

namespace random = property_testing;
using Kind = random::Tensor::Kind;

// Floats get new values, with which two terms tie only if they are the same term.
Dense values_of(const random::Tensor& tensor, Dice& dice) {
  constexpr int64_t kSteps = int64_t{1} << 30;
  const bool is_float = random::is_float(tensor.type);
  Dense dense = {is_float ? f64 : tensor.type, Extents(tensor.shape())};
  for (const random::Number& value : tensor.values) {
    const double drawn = 2.0 * static_cast<double>(dice.between(-kSteps, kSteps)) / kSteps;
    dense.values.push_back(
        is_float ? drawn : static_cast<double>(std::clamp<int64_t>(value.integer, -kSteps, kSteps)));
  }
  return dense;
}

Matrix matrix_of(const random::Tensor& tensor, const Dense& values) {
  Matrix matrix = {tensor.axes[0]->value, tensor.axes[1]->value, {},           {},
                   values.values,         values.type,           tensor.format};
  const int major = tensor.format == Format::csc ? 1 : 0;
  if (tensor.format != Format::coo) matrix.offsets.resize(tensor.axes[major]->value + 1);
  for (const auto& entry : tensor.entries) {
    matrix.indices.push_back(static_cast<double>(entry[1 - major]));
    if (tensor.format == Format::coo) {
      matrix.offsets.push_back(static_cast<double>(entry[major]));
    } else {
      std::for_each(matrix.offsets.begin() + entry[major] + 1, matrix.offsets.end(),
                    [](double& offset) { ++offset; });
    }
  }
  return matrix;
}

struct Problem {
  std::string text;
  Inputs inputs;
  std::vector<std::string> with_respect_to;
};

Problem problem_of(const random::Case& made, Dice& dice) {
  static const std::regex narrow_floats(R"(\b(f16|bf16|f32)\b(?=[\[(>,)\n ]))");
  Problem problem = {std::regex_replace(made.text, narrow_floats, "f64")};
  for (const random::Tensor& tensor : made.world->tensors) {
    if (tensor.kind == Kind::Ragged && tensor.axes.size() > 1)
      problem.inputs[tensor.axes[1]->name] = tensor.axes[1]->value;
    if (!tensor.is_parameter()) continue;
    for (const random::Size* size : tensor.axes) problem.inputs[size->name] = size->value;
    if (tensor.role == random::Tensor::Role::Output) continue;
    const Dense values = values_of(tensor, dice);
    if (tensor.kind == Kind::Scalar && values.type == f64) {
      problem.inputs[tensor.name] = values[0];
    } else if (tensor.kind == Kind::Scalar) {
      problem.inputs[tensor.name] = static_cast<int64_t>(values[0]);
    } else if (tensor.kind == Kind::Sparse || tensor.kind == Kind::Pattern) {
      problem.inputs[tensor.name] = matrix_of(tensor, values);
    } else {
      problem.inputs[tensor.name] = values;
    }
    if (values.type == f64 && tensor.kind != Kind::Pattern && tensor.role == random::Tensor::Role::Input &&
        dice.chance(85))
      problem.with_respect_to.push_back(tensor.name);
  }
  return problem;
}

// The simulator is slow, and a gradient's faults show at any size.
constexpr size_t kMostValues = 600;
bool has_long_axes(random::World world) {
  constexpr int64_t kLongest = 16;
  constexpr int kDrawsThatFindAll = 32;
  for (int draw = 0; draw < kDrawsThatFindAll; ++draw) {
    if (world.any_size()->value > kLongest) return true;
  }
  return false;
}

// What became of the kernel.
std::string outcome_of(uint64_t seed, Target target) {
  if (has_long_axes(random::World(seed))) return "large";
  const random::Case made = random::make_case(seed);
  if (std::ranges::any_of(made.world->tensors,
                          [](const auto& tensor) { return tensor.values.size() > kMostValues; }))
    return "large";
  Dice dice(~seed);
  const Problem problem = problem_of(made, dice);
  const bool is_generic = made.text.find("random<") != std::string::npos;
  if (problem.with_respect_to.empty() || is_generic || made.world->may_fault || made.faults)
    return "unsuited";
  try {
    const auto [verdict, report] =
        compare_with_differences(problem.text, problem.inputs, problem.with_respect_to, target,
                                 dice.chance(50) ? Mode::Direct : Mode::Planned, dice.chance(30));
    // A remainder by a tiny float has a period that is shorter than the step.
    if (verdict == Verdict::Differs && report.find(" * round((") != std::string::npos) return "not smooth";
    if (verdict == Verdict::NotFinite) return "not finite";
    EXPECT_NE(verdict, Verdict::Differs)
        << fmt::format("seed {}, for {}:\n{}{}", seed, problem.with_respect_to, problem.text, report);
    return verdict == Verdict::NotSmooth ? "not smooth" : verdict == Verdict::AllZero ? "zero" : "compared";
  } catch (const Error& error) {
    const std::string message = error.what();
    if (message.find("cannot be differentiated") != std::string::npos) return "refused";
    // The new values may lead to a bad index.
    if (error.kind() == Error::Kind::data || message.find("determinis") != std::string::npos)
      return "unsuited";
    ADD_FAILURE() << fmt::format("seed {}: {}\n{}", seed, message, problem.text);
    return "failed";
  }
}

class RandomGradients : public OnEveryTarget {};

TEST_P(RandomGradients, AgreeWithCentralDifferences) {
  const uint64_t count = setting("SPARLOOM_GRADIENT_COUNT", GetParam() == Target::Kind::sim ? 300 : 40);
  std::map<std::string, uint64_t> tally;
  uint64_t seed = setting("SPARLOOM_GRADIENT_SEED", 1);
  const auto agreed = [&] { return tally["compared"] + tally["zero"]; };
  for (const uint64_t last = seed + 100 * count; agreed() < count && seed < last; ++seed)
    ++tally[outcome_of(seed, target())];
  EXPECT_EQ(agreed(), count);
  EXPECT_GE(tally["compared"], count / 8);
  EXPECT_LE(tally["refused"], count);
  // Random kernels divide by zero now and then. More than that would be NaN of the gradient's own making.
  EXPECT_LE(tally["not finite"], 1 + count / 100);
  fmt::print("{}, up to seed {}\n", tally, seed);
}

SPARLOOM_ON_EVERY_TARGET(RandomGradients);

}  // namespace
}  // namespace sparloom::test
