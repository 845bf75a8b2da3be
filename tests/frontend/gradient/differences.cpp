#include "tests/frontend/gradient/differences.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "sparloom/program.h"
#include "sparloom/tools.h"

namespace sparloom::test {
namespace {

using Results = std::map<std::string, Dense>;

// It is deterministic, so that the last of several assignments to a cell wins, as the gradient takes it to.
Kernel compiled(const std::string& text, Target target) {
  return compile(parse(text), target, {.deterministic = true, .on_warning = [](const std::string&) {}});
}

Results results_of(const Kernel& kernel, const Inputs& inputs, Mode mode) {
  const Call call(kernel, inputs);
  if (mode == Mode::Direct) {
    kernel.run(call.arguments());
    kernel.check();
  } else {
    Plan plan = kernel.plan(call.arguments());
    plan.run(call.arguments());
    plan.check();
  }
  Results results;
  for (const Parameter& parameter : kernel.parameters()) {
    if (parameter.role != Parameter::Role::input)
      results[parameter.name] = {parameter.type, call.view(parameter.name).shape, call.read(parameter.name)};
  }
  return results;
}

Numbers random_numbers(size_t count, uint64_t seed) {
  std::mt19937_64 bits(seed);
  Numbers numbers(count);
  for (double& number : numbers) number = std::ldexp(static_cast<double>(bits() >> 11), -52) - 1;
  return numbers;
}

Results slopes_for(Results results) {
  std::erase_if(results, [](const auto& result) { return result.second.type != f64; });
  uint64_t seed = 0;
  for (auto& [name, result] : results) result.values = random_numbers(result.values.size(), ++seed);
  return results;
}

Inputs with(Inputs inputs, const Results& more, const std::string& prefix) {
  for (const auto& [name, tensor] : more) inputs[prefix + name] = tensor;
  return inputs;
}

Results gradients_of(const tools::GradientTexts& texts, const Inputs& inputs, const Results& slopes,
                     Target target, Mode mode, bool in_two_parts) {
  if (!in_two_parts) return results_of(compiled(texts.whole, target), with(inputs, slopes, "d_"), mode);
  const Kernel backward = compiled(texts.backward, target);
  Results saved = results_of(compiled(texts.forward, target), inputs, mode);
  std::erase_if(saved, [&](const auto& result) {
    return std::ranges::count(backward.parameters(), result.first, &Parameter::name) == 0;
  });
  return results_of(backward, with(with(inputs, saved, ""), slopes, "d_"), mode);
}

Inputs moved(Inputs inputs, const std::string& name, const Numbers& direction, double step) {
  auto& input = inputs.at(name);
  if (auto* scalar = std::get_if<double>(&input)) {
    *scalar += step * direction[0];
    return inputs;
  }
  Numbers& values =
      std::holds_alternative<Dense>(input) ? std::get<Dense>(input).values : std::get<Matrix>(input).values;
  for (size_t at = 0; at < values.size(); ++at) values[at] += step * direction[at];
  return inputs;
}

// The change in the loss, and a bound on what rounding adds to it.
std::pair<double, double> change_between(const Results& before, const Results& after, const Results& slopes) {
  constexpr double kRelativeError = 1e-14;
  double change = 0;
  double noise = 0;
  for (const auto& [name, slope] : slopes) {
    for (size_t at = 0; at < slope.values.size(); ++at) {
      change += slope.values[at] * (after.at(name).values[at] - before.at(name).values[at]);
      noise += kRelativeError * (1 + std::abs(before.at(name).values[at]));
    }
  }
  return {change, noise};
}

}  // namespace

Inputs with_slopes(const std::string& text, const Inputs& inputs, Target target) {
  return with(inputs, slopes_for(results_of(compiled(text, target), inputs, Mode::Direct)), "d_");
}

Comparison compare_with_differences(const std::string& text, const Inputs& inputs,
                                    const std::vector<std::string>& with_respect_to, Target target, Mode mode,
                                    bool in_two_parts) {
  constexpr double kStep = 1e-7;
  constexpr double kTolerance = 1e-5;
  const tools::GradientTexts texts = tools::gradient_texts(parse(text), with_respect_to);
  const Kernel kernel = compiled(text, target);
  const Results here = results_of(kernel, inputs, Mode::Direct);
  const Results slopes = slopes_for(here);
  if (!std::isfinite(change_between(here, here, slopes).first)) return {Verdict::NotSmooth};
  const std::string derived = in_two_parts ? texts.forward + texts.backward : texts.whole;
  Results gradients;
  try {
    gradients = gradients_of(texts, inputs, slopes, target, mode, in_two_parts);
  } catch (const Error& error) {
    return {Verdict::Differs, fmt::format("{}\n{}", error.what(), derived)};
  }

  Comparison comparison = {Verdict::AllZero};
  uint64_t seed = slopes.size();
  for (const std::string& name : with_respect_to) {
    const auto gradient = std::ranges::find_if(gradients, [&](const auto& each) {
      return each.first == "d_" + name || each.first == "d_" + name + "_2";
    });
    const Numbers direction = random_numbers(gradient->second.values.size(), ++seed);
    const double got =
        std::inner_product(direction.begin(), direction.end(), gradient->second.values.begin(), 0.0);
    const auto slope_over = [&](double step) {
      const auto [change, noise] = change_between(
          here, results_of(kernel, moved(inputs, name, direction, step), Mode::Direct), slopes);
      return std::pair(change / step, noise / kStep);
    };
    const auto [ahead, noise] = slope_over(kStep);
    const double behind = slope_over(-kStep).first;
    const double central = (ahead + behind) / 2;
    const double allowed = kTolerance * std::abs(central) + noise;
    if (std::abs(got - central) <= allowed) {
      if (got != 0) comparison.verdict = Verdict::Agrees;
    } else if (!(std::abs(ahead - behind) <= allowed)) {
      return {Verdict::NotSmooth};
    } else if (!std::isfinite(got)) {
      return {Verdict::NotFinite, derived};
    } else {
      return {Verdict::Differs,
              fmt::format("d_{} gives {} along a direction, not {}\n{}", name, got, central, derived)};
    }
  }
  return comparison;
}

}  // namespace sparloom::test
