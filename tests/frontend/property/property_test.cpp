// Random kernels, data, layouts and schedules agree with a naive evaluator.
// SPARLOOM_PROPERTY_COUNT and SPARLOOM_PROPERTY_SEED give the number of cases and the first seed.
// SPARLOOM_PROPERTY_TRACE=1 prints each seed first, to find one that crashes or hangs.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <algorithm>

#include "frontend/driver/tools/explain.h"
#include "ir/text/print.h"
#include "passes/pipeline.h"
#include "runtime/cuda/compiler.h"
#include "sparloom/program.h"
#include "sparloom/tools.h"
#include "tests/frontend/property/arguments.h"
#include "tests/frontend/property/schedules.h"
#include "tests/support/calls.h"
#include "tests/support/settings.h"

namespace sparloom::property_testing {
namespace {

std::string code_of(const tools::Variant& variant) {
  ir::Module module = variant.state().report.compiled->module;
  module.schedules.clear();  // they say who chose them
  return ir::print(module);
}

// One case on one target.
class Trial {
 public:
  Trial(uint64_t seed, Target target) : seed_(seed), case_(make_case(seed)), target_(target), dice_(~seed) {
    options_.on_warning = [](const std::string&) {};  // random kernels earn many
    options_.deterministic = dice_.chance(15);
    options_.unchecked = !case_.world->may_fault && !case_.faults && dice_.chance(10);
    for (const Tensor& tensor : case_.world->tensors) {
      const bool is_array = tensor.kind != Tensor::Kind::Scalar && tensor.kind != Tensor::Kind::Local;
      if (is_array && tensor.role == Tensor::Role::Input && dice_.chance(50) && !may_go_unused(tensor))
        plan_options_.constant.push_back(tensor.name);
    }
  }

  const Case& made() const { return case_; }

  // Some start from nothing, and some from the first part of a strategy's schedule.
  RandomSchedule add_schedule() {
    const bool planned = dice_.chance(50);
    schedule_is_random_ = true;
    ir::Schedule start;
    if (const auto nests = candidates(planned); !nests.empty() && dice_.chance(40)) {
      const passes::NestCandidates nest = dice_.one_of(nests);
      start = dice_.one_of(nest.schedules);
      if (dice_.chance(50)) start.resize(dice_.between(0, std::ssize(start)));
      start.insert(start.begin(), {"nest", {nest.nest}});
    }
    RandomSchedule schedule = make_schedule(case_, start, on_cpu(), dice_, [&](const std::string& text) {
      schedule_ = text;
      return attempt(planned, [&] { variant(planned); });
    });
    schedule_ = schedule.text;
    return schedule;
  }

  // Gives each nest one of the schedules that the tuner would try. Empty if there is no choice.
  ir::Schedule add_candidates() {
    ir::Schedule rewrites;
    for (const auto& [nest, schedules] : candidates(true)) {
      if (schedules.size() < 2) continue;
      const ir::Schedule& chosen = schedules[dice_.between(1, std::ssize(schedules) - 1)];
      rewrites.push_back({"nest", {nest}});
      rewrites.insert(rewrites.end(), chosen.begin(), chosen.end());
    }
    schedule_ = schedule_block(rewrites, on_cpu());
    return rewrites;
  }

  void paste_schedule_back(bool planned) {
    attempt(planned, [&] {
      const tools::Variant automatic = variant(planned);
      const std::string schedule =
          schedule_block(driver::schedule_of(automatic.state().report.compiled->module.schedules), on_cpu());
      if (code_of(variant(planned, schedule)) != code_of(automatic))
        throw std::runtime_error("the code differs under\n" + schedule);
    });
  }

  // Whether the kernel was accepted. A plan runs twice, because the second run starts from what the first
  // left.
  bool run(bool planned) {
    return attempt(planned, [&] {
      const Kernel kernel = compiled();
      std::optional<Plan> plan;
      for (int round = 0; round < (planned ? 2 : 1); ++round) run_once(kernel, planned, plan);
    });
  }

  // Makes some sizes dynamic, if any can be. No tensor that has one stays constant.
  bool add_dynamic_sizes() {
    dynamic_ = case_.world->dense_sizes();
    dice_.shuffle(dynamic_);
    if (!dynamic_.empty()) dynamic_.resize(dice_.between(1, std::ssize(dynamic_)));
    for (const Size* size : dynamic_) {
      plan_options_.dynamic.push_back(size->name);
      for (const Tensor& tensor : case_.world->tensors) {
        if (std::ranges::count(tensor.axes, size) > 0) std::erase(plan_options_.constant, tensor.name);
      }
    }
    return !dynamic_.empty() && !may_report_unused_index();
  }

  // Plans at the case's sizes, and runs at those and at others. Gives how many others were compared.
  int run_at_other_sizes() {
    constexpr int kDraws = 5;
    int compared = 0;
    attempt(true, [&] {
      const Kernel kernel = compiled();
      std::optional<Plan> plan;
      run_once(kernel, true, plan);
      for (int draw = 0; draw < kDraws && plan; ++draw) {
        if (!resize()) continue;
        run_once(kernel, true, plan);
        ++compared;
      }
    });
    return compared;
  }

  bool compile_to_ptx(bool planned) {
    return attempt(planned, [&] { variant(planned).source("ptx"); });
  }

 private:
  bool on_cpu() const { return target_.kind == Target::Kind::cpu; }

  void run_once(const Kernel& kernel, bool planned, std::optional<Plan>& plan) const {
    const CaseArguments arguments(case_, seed_, target_.device());
    const bool faulted = faults([&] {
      if (planned && !plan) plan = kernel.plan(arguments.all_but(), plan_options_);
      plan ? plan->run(arguments.all_but(plan_options_.constant)) : kernel.run(arguments.all_but());
      plan ? plan->check() : kernel.check();
    });
    if (faulted != case_.faults) throw std::runtime_error("the run reported no error");
    if (const std::string wrong = arguments.difference(); !wrong.empty()) throw std::runtime_error(wrong);
  }

  // A plan reports a bad constant target of a scatter, even in a `while` that has no turns.
  bool may_go_unused(const Tensor& places) const {
    return places.indexes != nullptr && !case_.faults && case_.world->has_bad_places() &&
           case_.text.find("while ") != std::string::npos;
  }

  // A scatter's targets are checked as they are grouped, even if a dynamic size leaves nothing to store.
  bool may_report_unused_index() const {
    return !case_.faults && std::ranges::count(dynamic_, 0, &Size::value) > 0 &&
           case_.world->has_bad_places();
  }

  // Whether the evaluator knows the answer at the new sizes. It is sure of a fault only if it expects some.
  bool resize() {
    try {
      case_.world->resize(dynamic_, plan_options_.constant);
      case_.evaluate();
    } catch (const Undecided&) {
      return false;
    }
    return case_.faults ? case_.world->may_fault : !may_report_unused_index();
  }

  Kernel compiled(const std::string& more = {}) const {
    return compile(parse(case_.text + schedule_ + more), target_, options_);
  }

  tools::Variant variant(bool planned, const std::string& more = {}) const {
    const CaseArguments arguments(case_, seed_, Device::host());
    return planned ? tools::Variant::planned(compiled(more), arguments.all_but(), plan_options_)
                   : tools::Variant::direct(compiled(more), arguments.all_but());
  }

  std::vector<passes::NestCandidates> candidates(bool planned) const {
    std::vector<passes::NestCandidates> nests;
    attempt(planned, [&] {
      const driver::Report report = variant(planned).state().report;
      nests = passes::candidates(report.compiled->program, report.compiled->facts, report.options);
    });
    return nests;
  }

  bool faults(const std::function<void()>& work) const {
    try {
      work();
    } catch (const Error& error) {
      if (!case_.faults || error.kind() != Error::Kind::data) throw;
      return true;
    }
    return false;
  }

  // Only a random schedule or `deterministic` is a reason to refuse a kernel.
  bool attempt(bool planned, const std::function<void()>& work) const {
    try {
      work();
      return true;
    } catch (const Error& error) {
      const bool excused =
          (schedule_is_random_ && !schedule_.empty()) ||
          (options_.deterministic && std::string(error.what()).find("determinis") != std::string::npos);
      if (case_.faults && error.kind() == Error::Kind::data) return true;  // found while planning
      if (error.kind() != Error::Kind::kernel || !excused) fail(planned, error.what());
    } catch (const std::runtime_error& error) {
      fail(planned, error.what());
    }
    return false;
  }

  void fail(bool planned, std::string_view why) const {
    std::string how = planned ? "planned" : "direct";
    for (const std::string& name : planned ? plan_options_.constant : std::vector<std::string>())
      how += ", constant " + name;
    for (const std::string& name : plan_options_.dynamic) how += ", dynamic " + name;
    ADD_FAILURE() << fmt::format("seed {} ({}{}{}): {}\n{}{}{}", seed_, how,
                                 options_.deterministic ? ", deterministic" : "",
                                 options_.unchecked ? ", unchecked" : "", why, case_.text, schedule_,
                                 CaseArguments(case_, seed_, Device::host()).description());
  }

  uint64_t seed_;
  Case case_;
  Target target_;
  Dice dice_;
  CompileOptions options_;
  PlanOptions plan_options_;
  std::vector<Size*> dynamic_;
  std::string schedule_;
  bool schedule_is_random_ = false;
};

void for_each_seed(uint64_t usual_count, const std::function<void(uint64_t)>& test) {
  const uint64_t first = test::setting("SPARLOOM_PROPERTY_SEED", 1);
  const uint64_t count = test::setting("SPARLOOM_PROPERTY_COUNT", usual_count);
  for (uint64_t seed = first; seed < first + count; ++seed) {
    if (test::setting("SPARLOOM_PROPERTY_TRACE", 0) != 0) fmt::print(stderr, "trying seed {}\n", seed);
    test(seed);
  }
}

using Tally = std::map<std::string, int>;

std::string text_of(const Tally& tally) {
  std::string text;
  for (const auto& [name, count] : tally)
    text += fmt::format("{}{} {}", text.empty() ? "" : ", ", count, name);
  return text;
}

class Property : public test::OnEveryTarget {};
SPARLOOM_ON_EVERY_TARGET(Property);

TEST_P(Property, AutomaticSchedules) {
  int cases = 0;
  int refused = 0;
  int faulting = 0;
  double share_compared = 0;
  for_each_seed(60, [&](uint64_t seed) {
    Trial trial(seed, target());
    for (const bool planned : {false, true}) refused += trial.run(planned) ? 0 : 1;
    double known = 0;
    double all = 0;
    for (const auto& [tensor, values] : trial.made().expected) {
      known += static_cast<double>(std::ranges::count_if(values, &Number::known));
      all += static_cast<double>(values.size());
    }
    ++cases;
    faulting += trial.made().faults ? 1 : 0;
    share_compared += all > 0 ? known / all : 1;
  });
  fmt::print("{} cases, {} with a fault to report; {} runs refused; {:.1f}% of a case's elements compared\n",
             cases, faulting, refused, 100 * share_compared / cases);
  EXPECT_LE(10 * refused, cases + 20) << "`deterministic` refuses too much";
  EXPECT_TRUE(cases < 20 || share_compared > 0.8 * cases) << "the evaluator leaves too much open";
}

TEST_P(Property, RandomSchedules) {
  int cases = 0;
  int tried = 0;
  Tally legal;
  int runs = 0;
  for_each_seed(30, [&](uint64_t seed) {
    Trial trial(seed, target());
    const RandomSchedule schedule = trial.add_schedule();
    ++cases;
    tried += schedule.tried;
    for (const std::string& name : schedule.legal) ++legal[name];
    for (const bool planned : {false, true}) runs += !schedule.legal.empty() && trial.run(planned) ? 1 : 0;
  });
  fmt::print("{} cases; {} runs with a schedule; of {} rewrites these were legal: {}\n", cases, runs, tried,
             text_of(legal));
  EXPECT_TRUE(cases < 20 || runs > cases / 2) << "too few schedules are legal";
}

TEST_P(Property, TheTunersCandidates) {
  int cases = 0;
  int offered = 0;
  Tally used;
  for_each_seed(30, [&](uint64_t seed) {
    Trial trial(seed, target());
    const ir::Schedule schedule = trial.add_candidates();
    ++cases;
    if (schedule.empty()) return;
    ++offered;
    trial.run(true);
    for (const ir::Rewrite& rewrite : schedule) ++used[rewrite.name];
  });
  fmt::print("{} of {} cases had other candidates, with {}\n", offered, cases, text_of(used));
  EXPECT_TRUE(cases < 20 || 3 * offered >= cases) << "too few cases have a candidate";
}

TEST_P(Property, DynamicSizes) {
  int cases = 0;
  int runs = 0;
  for_each_seed(60, [&](uint64_t seed) {
    Trial trial(seed, target());
    if (!trial.add_dynamic_sizes()) return;
    if (seed % 4 == 1) trial.add_candidates();
    if (seed % 4 == 3) trial.add_schedule();
    ++cases;
    runs += trial.run_at_other_sizes();
  });
  fmt::print("{} cases had dynamic sizes, and were compared at {} other sizes\n", cases, runs);
  EXPECT_TRUE(cases < 20 || runs > 2 * cases) << "too few sizes are compared";
}

TEST_P(Property, PastingTheScheduleBackChangesNothing) {
  for_each_seed(30, [&](uint64_t seed) { Trial(seed, target()).paste_schedule_back(seed % 2 == 0); });
}

TEST(PropertyWithoutGpu, TheKernelsDrawEachConstruct) {
  std::string all;
  for (uint64_t seed = 1; seed <= 300; ++seed) all += make_case(seed).text;
  for (const char* words : {"floor(", "ceil(",  "round(",         "rsqrt(", "expm1(",     "log1p(",
                            "sin(",   "cos(",   "atan2(",         " ** ",   "isnan(",     ": i16[",
                            ": u16[", ": u32[", " -= ",           " *= ",   "logsumexp(", "var(",
                            "fn ",    "temp ",  "kernel random<", "while ", "fetch_add("})
    EXPECT_NE(all.find(words), std::string::npos) << words;
  EXPECT_THAT(all, testing::ContainsRegex("local \\w+: \\w+ = "));
}

TEST(PropertyWithoutGpu, CudaCompiles) {
  if (const std::string why = runtime::cuda::compiler_obstacle(); !why.empty()) GTEST_SKIP() << why;
  for_each_seed(12, [&](uint64_t seed) {
    Trial trial(seed, Target::cuda());
    if (seed % 4 == 0) trial.add_dynamic_sizes();
    if (seed % 3 == 0) trial.add_schedule();
    trial.compile_to_ptx(seed % 2 == 0);
  });
}

}  // namespace
}  // namespace sparloom::property_testing
