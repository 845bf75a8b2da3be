#include "tests/frontend/census/random_calls.h"

#include <algorithm>

#include "tests/frontend/census/job_size.h"
#include "tests/frontend/property/kernels.h"
#include "tests/frontend/random/generator.h"

namespace sparloom::census {
namespace {

// What a user might run: 32-bit offsets reach every element, and a GPU needs no more than about a second.
constexpr double kMostElements = 1 << 30;
constexpr double kMostSteps = 1e11;
// A job this large is as good as any larger.
constexpr double kEnoughSteps = 1 << 24;

// Sizes from a few coordinates to many vertices. Small ones always fit.
void choose_sizes(Call& call, test::Dice& dice) {
  constexpr int kDraws = 40;
  std::map<std::string, int64_t> best = call.sizes;
  double most_steps = 0;
  for (int draw = 0; draw < kDraws && most_steps < kEnoughSteps; ++draw) {
    for (auto& [name, size] : call.sizes)
      size = dice.one_of<int64_t>({3, 8, 32, 100, 128, 1000, 4096, 30'000, 200'000, 1'000'000, 5'000'000});
    const bool fits =
        std::ranges::all_of(call.signature.program.parameters, [&](const ir::Parameter& parameter) {
          return !parameter.tensor || call.elements(parameter.tensor) <= kMostElements;
        });
    const double steps = fits ? size_of_job(call, Data::Mixed).steps : 0;
    if (steps <= most_steps || steps > kMostSteps) continue;
    most_steps = steps;
    best = call.sizes;
  }
  call.sizes = best;
}

}  // namespace

Call random_call(uint64_t seed) {
  const property_testing::Case made = property_testing::make_case(seed);
  test::Dice dice(seed);
  Call call(made.text, {});
  for (const ir::Var& size : call.signature.program.sizes) call.sizes[size->name] = 2;
  for (const property_testing::Tensor& tensor : made.world->tensors) {
    if (tensor.indexes != nullptr) call.places[tensor.name] = tensor.indexes->name;
    if (dice.chance(50)) call.constant.insert(tensor.name);
  }
  choose_sizes(call, dice);
  return call;
}

Call random_bound_call(uint64_t seed) {
  test::Dice dice(seed);
  Call call(testing::random_kernel(seed).text, {{"B", 2}});
  choose_sizes(call, dice);
  return call;
}

}  // namespace sparloom::census
