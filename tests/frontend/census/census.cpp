#include "tests/frontend/census/census.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "passes/pipeline.h"
#include "tests/frontend/census/job_size.h"

namespace sparloom::census {
namespace {

// A direct call knows each size only to a factor of four, so the compiler cannot draw a sharp line. A fault
// must be warned of beyond one set of limits, and may be from a milder set on.
struct Limits {
  double gpu_chain;    // steps of one thread
  double gpu_threads;  // fewer than this leave the GPU idle
  double cpu_steps;    // on one thread
  double cpu_tasks;    // fewer than this, on average, count as one
  double repetition;   // a launch's steps over the job's
  double wasted_steps;
  double outgrowth;  // the workspaces' bytes over the parameters'
  double wasted_bytes;
  bool doubt_counts;  // an unknown number of blocks may be small, and unrolled loads may not overlap
};
constexpr Limits kMustWarn = {1 << 16, 1 << 12, 1 << 26, 1.1, 256, 1 << 30, 32, 1 << 30, false};
constexpr Limits kMayWarn = {1 << 8, 1 << 18, 1 << 18, 8, 4, 1 << 18, 2, 1 << 22, true};

// What can run at once.
constexpr double kGpuThreads = 132 * 2048;
constexpr double kCpuCores = 64;

struct Measures {
  JobSize job;
  Costs costs;
};

std::optional<Fault> fault_named_by(const ir::Note& warning) {
  const auto says = [&](std::string_view words) { return warning.message.find(words) != std::string::npos; };
  if (says(" in order")) return Fault::Serial;
  if (says("computed again")) return Fault::Repeated;
  return says("workspace") ? std::optional(Fault::Workspace) : std::nullopt;
}

// The launches of one loop on the host as if they were a single one, with the threads that are busy on
// average.
LaunchCost as_one_launch(std::span<const LaunchCost> launches, int repeat, ir::Backend backend) {
  const double machine = backend == ir::Backend::Cuda ? kGpuThreads : kCpuCores;
  LaunchCost whole = {.name = "a loop of launches"};
  double steps = 0;
  double chain = 0;
  double waits = 0;
  bool may_have_more = false;
  for (const LaunchCost& launch : launches) {
    if (launch.repeat != repeat) continue;
    whole.has_blocks = whole.has_blocks || launch.has_blocks;
    whole.lines.insert(launch.lines.begin(), launch.lines.end());
    double longest = launch.steps / machine;
    double most_waits = longest;
    for (const StoreCost& store : launch.stores) {
      longest = std::max(
          longest, backend == ir::Backend::Cuda ? store.chain : store.steps / std::max(store.started, 1.0));
      most_waits = std::max(most_waits, store.waits);
    }
    waits += launch.starts * most_waits;
    may_have_more = may_have_more || std::ranges::any_of(launch.stores, &StoreCost::may_have_more);
    steps += launch.all_steps();
    chain += launch.starts * longest;
  }
  const double threads = steps / std::max(chain, 1.0);
  whole.stores = {{steps, chain, waits, threads, may_have_more, threads}};
  return whole;
}

Measures measures_of(const Call& call, const Compiled& compiled, Data data) {
  Measures measures = {size_of_job(call, data), costs_of(compiled, call, data)};
  std::vector<LaunchCost>& launches = measures.costs.launches;
  const int repeats = launches.empty() ? 0 : std::ranges::max(launches, {}, &LaunchCost::repeat).repeat;
  for (int repeat = 1; repeat <= repeats; ++repeat)
    launches.push_back(as_one_launch(launches, repeat, compiled.backend));
  return measures;
}

class Judge {
 public:
  Judge(const Call& call, const Compiled& compiled) : compiled_(compiled) {
    for (const Data data : kAllData) measures_.push_back(measures_of(call, compiled, data));
  }

  std::vector<Finding> findings() {
    for (const ir::Note& warning : compiled_.scheduled.warnings) {
      const std::optional<Fault> fault = fault_named_by(warning);
      if (fault &&
          std::ranges::none_of(measures_, [&](const Measures& m) { return is_true(*fault, warning, m); }))
        findings_.push_back({*fault, Finding::Verdict::FalseWarning,
                             fmt::format("line {}: {}", warning.span.line, warning.message)});
    }
    const auto& [job, costs] = measures_[static_cast<size_t>(Data::Mixed)];
    for (size_t at = 0; at < costs.launches.size(); ++at) {
      const LaunchCost& launch = costs.launches[at];
      if (always([&](const Measures& m) { return is_serial(m.costs.launches[at], kMustWarn); })) {
        const StoreCost longest = std::ranges::max(launch.stores, {}, &StoreCost::chain);
        add(Fault::Serial, &launch,
            fmt::format("{} has {:.3g} threads of {:.3g} steps", launch.name, longest.threads,
                        longest.chain));
      }
      if (always([&](const Measures& m) {
            return repeats(m.costs.launches[at].all_steps(), m.job.steps, kMustWarn);
          }))
        add(Fault::Repeated, &launch,
            fmt::format("{} takes {:.3g} steps for a job of {:.3g}", launch.name, launch.all_steps(),
                        job.steps));
    }
    if (always([&](const Measures& m) { return outgrows(m, kMustWarn); }))
      add(Fault::Workspace, nullptr,
          fmt::format("{:.3g} bytes for parameters of {:.3g}", costs.workspace_bytes, job.bytes));
    return findings_;
  }

 private:
  template <class Test>
  bool always(const Test& test) const {
    return std::ranges::all_of(measures_, test);
  }

  bool is_serial(const LaunchCost& launch, const Limits& limits) const {
    // One core is a fair thing to ask for.
    if (compiled_.backend == ir::Backend::Cpu && launch.has_blocks) return false;
    return launch.starts > 0 && std::ranges::any_of(launch.stores, [&](const StoreCost& store) {
             return compiled_.backend == ir::Backend::Cuda
                        ? (limits.doubt_counts ? store.chain : store.waits) >= limits.gpu_chain &&
                              store.threads < limits.gpu_threads &&
                              (limits.doubt_counts || !store.may_have_more)
                        : store.steps >= limits.cpu_steps && store.started < limits.cpu_tasks;
           });
  }

  static bool repeats(double steps, double needed, const Limits& limits) {
    return steps >= limits.repetition * needed && steps >= limits.wasted_steps;
  }

  static bool outgrows(const Measures& measures, const Limits& limits) {
    const double bytes = measures.costs.workspace_bytes;
    return bytes >= limits.outgrowth * measures.job.bytes && bytes >= limits.wasted_bytes;
  }

  bool is_true(Fault fault, const ir::Note& warning, const Measures& measures) const {
    if (fault == Fault::Workspace) return outgrows(measures, kMayWarn);
    return std::ranges::any_of(measures.costs.launches, [&](const LaunchCost& launch) {
      if (!launch.lines.contains(warning.span.line)) return false;
      if (fault == Fault::Serial) return is_serial(launch, kMayWarn);
      // The text repeats a reduction on that line, and the launch is still that long.
      return std::ranges::any_of(measures.job.reductions, [&](const Terms& terms) {
        return terms.line == warning.span.line &&
               repeats(std::min(terms.as_written, launch.all_steps()), terms.distinct, kMayWarn);
      });
    });
  }

  // With no launch, a warning on any line will do.
  void add(Fault fault, const LaunchCost* launch, std::string detail) {
    const bool is_warned = std::ranges::any_of(compiled_.scheduled.warnings, [&](const ir::Note& warning) {
      return fault_named_by(warning) == fault &&
             (launch == nullptr || launch->lines.contains(warning.span.line));
    });
    findings_.push_back(
        {fault, is_warned ? Finding::Verdict::Warned : Finding::Verdict::NotWarned, std::move(detail)});
  }

  const Compiled& compiled_;
  std::vector<Measures> measures_;  // by Data
  std::vector<Finding> findings_;
};

}  // namespace

std::string text_of(const Finding& finding) {
  constexpr std::array kFaults = {"serial work", "repeated work", "a huge workspace"};
  constexpr std::array kVerdicts = {"a warning of", "no warning of", "a false warning of"};
  return fmt::format("{} {}: {}", kVerdicts[static_cast<size_t>(finding.verdict)],
                     kFaults[static_cast<size_t>(finding.fault)], finding.detail);
}

Compiled compile_call(const Call& call, bool planned, ir::Backend backend) {
  const ir::Options options = {.backend = backend};
  ir::Module lowered =
      passes::compile(call.signature.program, call.facts(planned, options), options, "lower");
  std::erase_if(lowered.run, [](const ir::Step& step) {
    const auto* nest = std::get_if<ir::Nest>(&step);
    return nest != nullptr && nest->origin == ir::Nest::Origin::Fallback;
  });
  // So that each launch's name tells its nest.
  int number = 0;
  for (ir::Nest& nest : ir::steps_of<ir::Nest>(lowered.run)) nest.name += fmt::format("#{}", ++number);
  return {backend, lowered, passes::resume(lowered, options, "lower", "schedule")};
}

std::vector<Finding> findings_of(const Call& call, const Compiled& compiled) {
  return Judge(call, compiled).findings();
}

}  // namespace sparloom::census
