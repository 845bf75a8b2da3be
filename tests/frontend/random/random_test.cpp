// Random kernels must give the lockstep reference's answer on every target, with no race.
//
//   SPARLOOM_RANDOM_COUNT   how many kernels
//   SPARLOOM_RANDOM_SEED    the first one's seed; each of the others has the next
//   SPARLOOM_RANDOM_WEAKEN  1 also counts the barriers that could have been weaker, for the data at hand
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <numeric>
#include <random>

#include "frontend/driver/compile/compiler.h"
#include "frontend/driver/compile/loading.h"
#include "runtime/sim/weaken.h"
#include "sparloom/array.h"
#include "tests/frontend/random/generator.h"
#include "tests/support/interpreted.h"
#include "tests/support/settings.h"

namespace sparloom::testing {
namespace {

constexpr int64_t kBlocks = 3;

// One kernel and its data.
class Trial {
 public:
  explicit Trial(uint64_t seed) : seed_(seed), kernel_(random_kernel(seed)) {
    std::mt19937_64 random(seed);
    const int64_t threads = kernel_.threads;
    for (Array* array : {&data_, &global_}) {
      *array = Array(i32, {kBlocks, threads});
      for (int32_t& value : array->elements<int32_t>())
        value = static_cast<int32_t>(random() % 20001) - 10000;
    }
    pick_ = Array(i64, {kBlocks, threads});
    for (int64_t& value : pick_.elements<int64_t>()) value = static_cast<int64_t>(random() % threads);
    order_ = Array(i32, {kBlocks, threads});
    for (int64_t block = 0; block < kBlocks; ++block) {
      const auto row = order_.elements<int32_t>().subspan(block * threads, threads);
      std::iota(row.begin(), row.end(), 0);
      for (size_t k = 1; k < row.size(); ++k) std::swap(row[k], row[random() % (k + 1)]);
    }
  }

  const std::string& text() const { return kernel_.text; }
  Program program() const { return parse(kernel_.text, "random.loom"); }
  Program program_without_syncs() const { return parse(kernel_.text_without_syncs, "random.loom"); }
  CompileOptions options() const {
    return {.barriers = seed_ % 5 == 0 ? Barriers::block : Barriers::automatic, .threads = 1};
  }

  using Answer = std::array<Array, 3>;
  Answer run(const Kernel& kernel) const {
    const Device device = kernel.target().device();
    const Array data = data_.to(device);
    const Array pick = pick_.to(device);
    const Array order = order_.to(device);
    const Array global = global_.to(device);
    const Array total(i32, {kTotals}, device);
    const Array out(i32, {kBlocks, 4, kernel_.threads}, device);
    kernel.run(
        {{"data", data}, {"pick", pick}, {"order", order}, {"G", global}, {"total", total}, {"out", out}});
    kernel.check();
    return {global.to({}), total.to({}), out.to({})};
  }

  void require_answer(const char* target, const Kernel& kernel, const Answer& wanted) const {
    constexpr std::array kNames = {"G", "total", "out"};
    const Answer got = run(kernel);
    for (size_t k = 0; k < got.size(); ++k) {
      const auto values = got[k].elements<const int32_t>();
      const auto [value, right] = std::ranges::mismatch(values, wanted[k].elements<const int32_t>());
      if (value == values.end()) continue;
      throw std::runtime_error(fmt::format("on {}, element {} of {} is {}, not {}", target,
                                           value - values.begin(), kNames[k], *value, *right));
    }
  }

  bool races(const Kernel& kernel) const {
    try {
      run(kernel);
      return false;
    } catch (const Error& error) {
      if (std::string_view(error.what()).find("error: race") == std::string_view::npos) throw;
      return true;
    }
  }

 private:
  uint64_t seed_;
  RandomKernel kernel_;
  Array data_, pick_, order_, global_;
};

// Runs the trials on all cores. Returns how many there were.
int for_each_trial(const std::function<void(const Trial&)>& check) {
  constexpr int kMostShown = 3;
  const uint64_t first = test::setting("SPARLOOM_RANDOM_SEED", 1);
  std::vector<std::string> failures(test::setting("SPARLOOM_RANDOM_COUNT", 200));
  driver::in_parallel(failures.size(), [&](size_t k) {
    try {
      check(Trial(first + k));
    } catch (const std::exception& error) {
      failures[k] = error.what();
    }
  });
  int shown = 0;
  for (size_t k = 0; k < failures.size(); ++k) {
    if (failures[k].empty()) continue;
    ADD_FAILURE() << "seed " << first + k << ": " << failures[k] << "\n"
                  << (shown++ < kMostShown ? Trial(first + k).text() : "");
  }
  return static_cast<int>(failures.size());
}

struct Tally {
  std::atomic<int> need_barriers = 0, legalised = 0, barriers = 0, could_be_weaker = 0;
};

// Gives the reference's answer. The kernel needs barriers if the simulator finds a race in the same launch.
Trial::Answer reference_answer(const Trial& trial, Tally& tally) {
  bool in_lockstep = true;
  const auto interpreter = [&](const ir::Launch& launch) {
    return [&in_lockstep, launch](const sim::Invocation& call) {
      in_lockstep ? sim::run_in_lockstep(launch, call) : sim::Simulator(launch).run(call);
    };
  };
  const Kernel bare =
      compile_interpreted(trial.program_without_syncs(), {.barriers = Barriers::manual}, interpreter);
  Trial::Answer answer = trial.run(bare);
  in_lockstep = false;
  if (trial.races(bare)) ++tally.need_barriers;
  return answer;
}

bool is_legalised(const ir::Launch& launch) {
  return std::ranges::any_of(
      launch.remarks, [](const ir::Note& note) { return note.message.starts_with("a barrier inside"); });
}

void check_on_simulator(const Trial& trial, const Trial::Answer& answer, Tally& tally) {
  ir::Launch placed;
  const Kernel kernel = compile_interpreted(trial.program(), trial.options(), [&](const ir::Launch& launch) {
    placed = launch;
    return [&placed](const sim::Invocation& call) { sim::Simulator(placed).run(call); };
  });
  trial.require_answer("the simulator", kernel, answer);
  if (trial.options().barriers != Barriers::automatic) return;
  if (is_legalised(placed)) ++tally.legalised;
  if (test::setting("SPARLOOM_RANDOM_WEAKEN", 0) == 0) return;
  const ir::Launch whole = placed;
  for (int barrier = 0; barrier < sim::count_barriers(whole); ++barrier) {
    placed = sim::weaken_barrier(whole, barrier);
    ++tally.barriers;
    if (!trial.races(kernel)) ++tally.could_be_weaker;
  }
}

TEST(RandomKernels, AgreeOnTheHost) {
  Tally tally;
  const int count = for_each_trial([&](const Trial& trial) {
    const Trial::Answer answer = reference_answer(trial, tally);
    check_on_simulator(trial, answer, tally);
#ifdef SPARLOOM_WITH_LLVM
    trial.require_answer("the CPU", compile(trial.program(), Target::cpu(), trial.options()), answer);
#endif
  });
  fmt::print("{} kernels: {} need barriers, {} need legalising under auto\n", count,
             tally.need_barriers.load(), tally.legalised.load());
  if (tally.barriers > 0) {
    fmt::print("{} of {} barriers ({:.1f}%) could have been weaker\n", tally.could_be_weaker.load(),
               tally.barriers.load(), 100.0 * tally.could_be_weaker / tally.barriers);
  }
  if (count < 100) return;
  EXPECT_GE(2 * tally.need_barriers, count);
  EXPECT_GE(4 * tally.legalised, count);
}

TEST(RandomKernels, AgreeOnTheGpu) {
  if (const std::string obstacle = backend::cuda_obstacle(); !obstacle.empty()) GTEST_SKIP() << obstacle;
  for_each_trial([](const Trial& trial) {
    const Trial::Answer answer = trial.run(compile_reference(trial.program_without_syncs()));
    trial.require_answer("the GPU", compile(trial.program(), Target::cuda(), trial.options()), answer);
  });
}

}  // namespace
}  // namespace sparloom::testing
