#include "frontend/driver/tune/tuner.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "frontend/driver/compile/loading.h"
#include "frontend/driver/compile/stopwatch.h"
#include "frontend/driver/tune/test_bench.h"
#include "frontend/driver/tune/tuning_file.h"
#include "passes/pipeline.h"
#include "runtime/process/cores.h"

namespace sparloom::driver {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();
// A smaller gain over the automatic schedule may be noise.
constexpr double kWorthwhile = 0.99;
// A first run that takes this many times the automatic one, and more than a launch's delays, is not timed
// again.
constexpr double kHopeless = 4;
constexpr double kLaunchDelays = 500e-6;
constexpr size_t kFinalists = 3;

struct Candidate {
  std::vector<ir::NestSchedule> nests;  // the others are automatic
  std::shared_ptr<const Compiled> compiled;
  std::string remark;      // why it has no time
  bool is_broken = false;  // the remark tells of a fault in Sparloom
  double seconds = kNever;
};

// The likeliest of every nest, then the next likeliest, and so on.
std::vector<Candidate> interleaved(const std::vector<passes::NestCandidates>& nests) {
  size_t longest = 0;
  for (const passes::NestCandidates& nest : nests) longest = std::max(longest, nest.schedules.size());
  std::vector<Candidate> candidates;
  for (size_t rank = 1; rank < longest; ++rank) {
    for (const passes::NestCandidates& nest : nests) {
      if (rank < nest.schedules.size()) candidates.push_back({{{nest.nest, nest.schedules[rank]}}});
    }
  }
  return candidates;
}

void log(const Candidate& candidate) {
  const char* setting = std::getenv("SPARLOOM_TUNE_LOG");
  if (setting == nullptr || std::string_view(setting).empty() || std::string_view(setting) == "0") return;
  std::string line = candidate.nests.empty() ? " automatic:" : "";
  for (const ir::Rewrite& rewrite :
       schedule_of(candidate.nests.empty() ? candidate.compiled->module.schedules : candidate.nests)) {
    line += " " + ir::to_text(rewrite);
  }
  const std::string time = candidate.seconds == kNever ? "-" : fmt::format("{:.2f}", candidate.seconds * 1e6);
  fmt::print(stderr, "tune: {:>10} us {}{}{}\n", time, line, candidate.remark.empty() ? "" : "  # ",
             candidate.remark);
}

class Search {
 public:
  Search(Compiler& compiler, Planner& planner, const Binding& binding, const ir::Facts& facts,
         const PlanOptions& options, Tuning& result)
      : compiler_(compiler),
        planner_(planner),
        binding_(binding),
        facts_(facts),
        options_(options),
        result_(result) {}

  // Starts from the automatic variant in `result`. Gives nothing if that cannot be measured.
  std::optional<TuningRecord> run() {
    std::vector<Candidate> waiting =
        interleaved(passes::candidates(compiler_.signature().program, facts_, compiler_.ir_options()));
    if (waiting.empty()) return {};
    total_ = static_cast<int>(waiting.size()) + 1;
    if (!measure_automatic()) return {};

    const size_t batch_size = runtime::usable_cores();
    for (size_t first = 0; first < waiting.size() && has_time(); first += batch_size) {
      const std::span batch = std::span(waiting).subspan(first, std::min(batch_size, waiting.size() - first));
      in_parallel(batch.size(), [&](size_t at) { compile(batch[at]); }, &compiler_.warnings());
      for (Candidate& candidate : batch) {
        if (!has_time()) break;
        measure(candidate);
        report_progress();
      }
    }
    const bool complete = std::ssize(tried_) == total_;
    combine_winners();
    const Candidate& best = pick_best();
    result_.chosen = best.compiled;
    result_.measured = true;
    return TuningRecord{schedule_of(best.nests), best.seconds, complete ? kNever : options_.tune_seconds};
  }

 private:
  // What is left over is for the finalists.
  bool has_time() const {
    return stopwatch_.seconds() + (kFinalists + 2) * measuring_seconds_ < options_.tune_seconds;
  }

  void report_progress() const {
    if (options_.progress) options_.progress(static_cast<int>(tried_.size()), total_);
  }

  bool measure_automatic() {
    try {
      bench_.emplace(compiler_, planner_, binding_, options_.stream);
      TestBench::Trial trial = bench_->start(*result_.chosen);
      expected_ = trial.results;
      const Stopwatch stopwatch;
      tried_.push_back({.compiled = result_.chosen, .seconds = bench_->measure(trial)});
      measuring_seconds_ = stopwatch.seconds();
    } catch (const ir::UserError& error) {
      if (error.kind != ir::ErrorKind::Data && error.kind != ir::ErrorKind::OutOfMemory) throw;
      result_.warnings.push_back(
          {error.span, "the plan is not tuned, because a trial run failed: " + error.message});
      return false;
    }
    log(tried_.back());
    report_progress();
    return true;
  }

  // A fault of the compiler's in one candidate is no reason to refuse the plan, but it is reported.
  template <class Step>
  void attempt(Candidate& candidate, const Step& step) {
    try {
      step();
    } catch (const ir::UserError& error) {
      if (error.kind == ir::ErrorKind::Device || error.kind == ir::ErrorKind::Unavailable) throw;
      candidate.remark = error.message;
      // A rewrite may refuse a schedule. But one that compiles must run wherever the automatic one does.
      candidate.is_broken = candidate.compiled != nullptr && error.kind != ir::ErrorKind::OutOfMemory;
    } catch (const ir::InternalError& error) {
      candidate.remark = error.what();
      candidate.is_broken = true;
    }
  }

  void compile(Candidate& candidate) {
    attempt(candidate, [&] { candidate.compiled = compiler_.compile(facts_, schedule_of(candidate.nests)); });
  }

  void measure(Candidate& candidate) {
    if (candidate.compiled) attempt(candidate, [&] { check_and_time(candidate); });
    if (candidate.is_broken) {
      result_.warnings.push_back(
          {compiler_.signature().program.span, "the tuner left out a schedule: " + candidate.remark});
    }
    log(candidate);
    tried_.push_back(std::move(candidate));
  }

  void check_and_time(Candidate& candidate) {
    TestBench::Trial trial = bench_->start(*candidate.compiled);
    if (const std::string difference = bench_->difference(trial.results, expected_); !difference.empty()) {
      candidate.remark = difference;
      candidate.is_broken = true;
    } else if (trial.first_run_seconds > kHopeless * tried_[0].seconds + kLaunchDelays) {
      candidate.seconds = trial.first_run_seconds;
      candidate.remark = "one run";
    } else {
      candidate.seconds = bench_->measure(trial);
    }
  }

  // Each nest's best schedule, all at once.
  void combine_winners() {
    std::map<std::string, const Candidate*> winners;
    for (const Candidate& candidate : tried_) {
      if (candidate.seconds >= kWorthwhile * tried_[0].seconds) continue;
      const Candidate*& winner = winners[candidate.nests[0].nest];
      if (winner == nullptr || candidate.seconds < winner->seconds) winner = &candidate;
    }
    if (winners.size() < 2) return;
    Candidate combined;
    for (const ir::NestSchedule& nest : tried_[0].compiled->module.schedules) {
      if (winners.contains(nest.nest)) combined.nests.push_back(winners[nest.nest]->nests[0]);
    }
    compile(combined);
    measure(combined);
  }

  // The lowest of many noisy times is too low, so the front runners are timed again beside the automatic one.
  const Candidate& pick_best() {
    std::ranges::sort(std::span(tried_).subspan(1), {}, &Candidate::seconds);
    size_t finalists = 1;
    while (finalists <= kFinalists && finalists < tried_.size() &&
           tried_[finalists].seconds < tried_[0].seconds) {
      ++finalists;
    }
    const bool again =
        finalists > 1 &&
        stopwatch_.seconds() + static_cast<double>(finalists) * measuring_seconds_ < options_.tune_seconds;
    for (size_t at = 0; again && at < finalists; ++at) {
      TestBench::Trial trial = bench_->start(*tried_[at].compiled);
      tried_[at].seconds = (tried_[at].seconds + bench_->measure(trial)) / 2;
    }
    const Candidate& best =
        *std::ranges::min_element(std::span(tried_).first(finalists), {}, &Candidate::seconds);
    return best.seconds < kWorthwhile * tried_[0].seconds ? best : tried_[0];
  }

  Compiler& compiler_;
  Planner& planner_;
  const Binding& binding_;
  const ir::Facts& facts_;
  const PlanOptions& options_;
  Tuning& result_;
  Stopwatch stopwatch_;
  std::optional<TestBench> bench_;
  TestBench::Results expected_;
  std::vector<Candidate> tried_;  // the automatic one first
  int total_ = 0;
  double measuring_seconds_ = 0;
};

// Null if the schedule no longer suits the program.
std::shared_ptr<const Compiled> compile_remembered(Compiler& compiler, const ir::Facts& facts,
                                                   const ir::Schedule& schedule) {
  try {
    return schedule.empty() ? compiler.compile(facts) : compiler.compile(facts, schedule);
  } catch (const ir::UserError& error) {
    if (error.kind != ir::ErrorKind::Kernel) throw;
    return nullptr;
  }
}

}  // namespace

Tuning tune(Compiler& compiler, Planner& planner, const Binding& binding, const ir::Facts& facts,
            const PlanOptions& options) {
  if (!(options.tune_seconds > 0)) {
    throw ir::UserError(ir::ErrorKind::Argument, {},
                        fmt::format("the time for tuning must be positive, not {}", options.tune_seconds));
  }
  Tuning result;
  const TuningFile file(options.tuning_file);
  const std::string key = tuning_key(compiler, facts);
  const Stopwatch stopwatch;
  // A search that ran out of time is worth repeating only with much more.
  if (const std::optional<TuningRecord> record = file.find(key);
      record && 2 * record->budget > options.tune_seconds) {
    result.chosen = compile_remembered(compiler, facts, record->schedule);
    result.measured = result.chosen != nullptr;
  }
  if (!result.chosen) result.chosen = compiler.compile(facts);
  result.first_compile_seconds = stopwatch.seconds();
  if (result.measured) return result;

  if (const std::optional<TuningRecord> record =
          Search(compiler, planner, binding, facts, options, result).run()) {
    const std::string trouble =
        file.store(key, *record, compiler.signature().program.name, compiler.backend().identity());
    if (!trouble.empty()) result.warnings.push_back({{}, trouble});
  }
  return result;
}

}  // namespace sparloom::driver
