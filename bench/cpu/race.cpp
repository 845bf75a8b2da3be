#include "bench/cpu/race.h"

#include <algorithm>
#include <chrono>
#include <ctime>
#include <thread>

#include "bench/common/data.h"

namespace bench {
namespace {

constexpr double kShortestSample = 20e-6;

// Threads spin for a while after their work, OpenMP's for milliseconds, and would slow the next contender.
void wait_until_idle() {
  constexpr auto kNap = std::chrono::milliseconds(2);
  constexpr std::clock_t kIdle = CLOCKS_PER_SEC / 5000;
  for (int naps = 0, quiet = 0; naps < 200 && quiet < 2; ++naps) {
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(kNap);
    quiet = std::clock() - before < kIdle ? quiet + 1 : 0;
  }
}

void take_turn(const Call& call, double turn_seconds, std::vector<double>& samples) {
  int batch = 1;
  const auto run_batch = [&] {
    for (int done = 0; done < batch; ++done) call();
  };
  // The first call wakes the threads and fills the caches. One that outlasts the turn needs neither.
  if (const double first = seconds_of(run_batch); first > 4 * turn_seconds) return samples.push_back(first);
  while (seconds_of(run_batch) < kShortestSample) batch *= 2;
  std::vector<double> turn;
  for (double spent = 0; spent < turn_seconds; spent += turn.back()) turn.push_back(seconds_of(run_batch));
  samples.push_back(median(turn) / batch);
}

}  // namespace

std::vector<double> race(const std::vector<Call>& calls, int rounds, double turn_seconds) {
  std::vector<std::vector<double>> samples(calls.size());
  for (int round = 0; round < rounds; ++round) {
    for (size_t contender = 0; contender < calls.size(); ++contender) {
      wait_until_idle();
      take_turn(calls[contender], turn_seconds, samples[contender]);
    }
  }
  std::vector<double> milliseconds;
  milliseconds.reserve(samples.size());
  for (const std::vector<double>& own : samples) milliseconds.push_back(1e3 * std::ranges::min(own));
  return milliseconds;
}

}  // namespace bench
