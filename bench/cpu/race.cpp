#include "bench/cpu/race.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <iterator>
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

// Linux may wake a contender's threads on the caller's processor and leave them there, which halves the speed
// of two. This moves the caller to a processor where none of them is running.
void step_aside() {
  constexpr size_t kState = 2, kProcessor = 38;  // among the fields of a thread's `stat`
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t vacant = allowed;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
    std::ifstream file(thread.path() / "stat");
    const std::vector<std::string> fields(std::istream_iterator<std::string>(file), {});
    if (fields.size() > kProcessor && fields[kState] == "R" && std::stoi(fields[0]) != gettid())
      CPU_CLR(std::stoi(fields[kProcessor]), &vacant);
  }
  if (sched_setaffinity(0, sizeof vacant, &vacant) == 0) sched_setaffinity(0, sizeof allowed, &allowed);
}

void take_turn(const Call& call, double turn_seconds, std::vector<double>& samples) {
  int batch = 1;
  const auto run_batch = [&] {
    for (int done = 0; done < batch; ++done) call();
  };
  // The first call wakes the threads and fills the caches. One that outlasts the turn needs neither.
  if (const double first = seconds_of(run_batch); first > 4 * turn_seconds) return samples.push_back(first);
  step_aside();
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
