// Checks and times one case, or one of its peers.
#pragma once

#include <cmath>
#include <mutex>
#include <utility>

#include "bench/gpu/case.h"

namespace bench {

struct Settings {
  double tune_seconds = 0;
  std::string tuning_file;
  std::map<std::string, double> torch_microseconds;
  bool verbose = false;
};

// Times of runs are in microseconds, the others in seconds. What was not measured is NaN.
struct Measurement {
  double untuned = NAN;
  double tuned = NAN;
  std::string algorithm;  // of a library
  std::string untuned_schedule, tuned_schedule;
  double compile = NAN;
  double plan = NAN;
  double tune = NAN;
  double plan_bytes = NAN;
  double launches = NAN;
};

class Runner {
 public:
  Runner(Machine& machine, Settings settings) : machine_(machine), settings_(std::move(settings)) {}

  const Settings& settings() const { return settings_; }
  // Several threads may call these two at once.
  sl::Kernel kernel(const Case& of);
  sl::Plan plan(const Case& of, bool tune = false);
  // One run through the plan, which must outlive what this gives.
  std::function<void()> planned_run(const Case& of, sl::Plan& plan) const;

  // A case that was measured before is not measured again. `ready` is its untuned plan, if that is made.
  const Measurement& measure(const Case& of, std::optional<sl::Plan> ready = {});
  Measurement measure_peer(const Case& of, const Peer& peer);
  // Checks the plan's result, and gives the time of a run.
  double time(const Case& of, sl::Plan& plan);

  // What went wrong since the last call without stopping a case, such as one algorithm's wrong result.
  std::vector<std::string> take_problems() { return std::exchange(problems_, {}); }

 private:
  Measurement measure_direct(const Case& of);
  Measurement measure_planned(const Case& of, sl::Plan untuned);
  Measurement measure_best(const Case& of, const Contenders& contenders);
  void reset(const Case& of, uint8_t byte);
  void check(const Case& of);
  void attempt(const std::string& what, const std::function<void()>& work);

  Machine& machine_;
  Settings settings_;
  std::mutex kernels_mutex_;
  std::map<std::string, sl::Kernel> kernels_;
  std::map<std::string, Measurement> measured_;
  std::string wanted_for_;
  std::unique_ptr<std::byte[]> wanted_;  // NOLINT(modernize-avoid-c-arrays): left uninitialised
  size_t wanted_capacity_ = 0;
  std::vector<std::string> problems_;
};

struct Launches {
  int in_a_run, in_set_up;
};
Launches launches_of(const sl::Plan& plan);

}  // namespace bench
