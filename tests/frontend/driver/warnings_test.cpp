// Warnings reach the host.
#include <gmock/gmock.h>
#include <pthread.h>
#include <unistd.h>

#include <filesystem>
#include <thread>

#include "frontend/backend/sim_backend.h"
#include "frontend/driver/compile/compiler.h"
#include "frontend/lang/lang.h"
#include "sparloom/c.h"
#include "sparloom/program.h"
#include "sparloom/tools.h"
#include "tests/support/calls.h"

namespace sparloom::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

// A GPU has to run this long loop in order.
constexpr const char* kRecurrence =
    "kernel count(inout y: f32[N]) {\n for i in 1..N { y[i] = y[i - 1] * y[i - 1] + 1 }\n}";
constexpr int64_t kLength = 100000;

class Warning : public testing::Test {
 protected:
  CompileOptions collecting() {
    return {.on_warning = [this](const std::string& report) { reports.push_back(report); }};
  }
  static Kernel recurrence(const CompileOptions& options) {
    return compile(parse(kRecurrence, "count.loom"), Target::sim(), options);
  }

  std::vector<std::string> reports;
  std::vector<float> y = std::vector<float>(kLength + 1);
  DenseView aligned = view(y.data(), {kLength});
  DenseView shifted = view(y.data() + 1, {kLength});
};

TEST_F(Warning, ComesOnceForEachKernel) {
  // The second kernel finds its modules in the cache.
  for (const bool plans_first : {false, true}) {
    reports.clear();
    const Kernel kernel = recurrence(collecting());
    if (!plans_first) kernel.run({{"y", aligned}});
    Plan plan = kernel.plan({{"y", aligned}});
    EXPECT_THAT(reports, ElementsAre(AllOf(StartsWith("count.loom:2:"), HasSubstr(": warning: "))));
    plan.run({{"y", shifted}});
    kernel.run({{"y", aligned}});
    kernel.run({{"y", shifted}});
    EXPECT_EQ(reports.size(), 1);
  }
}

TEST_F(Warning, AStatementBesideBlockLoopsRunsOnceOrIsWarnedOf) {
  const auto kernel_with = [&](const std::string& in_blocks) {
    return compile(parse("kernel k(x: f32[N]) -> (y: f32[N], n: f32[]) {\n local s: f32 = x[0]\n n[] += 1\n"
                         "for b in 0..N bind block.x { " +
                         in_blocks + "y[b] = s + n[] } }"),
                   Target::sim(), collecting());
  };
  const Call call(kernel_with(""), {{"x", vector_of(f32, {5, 0, 0})}});
  call.run(Mode::Direct);
  call.expect({{"y", {6, 6, 6}}, {"n", {1}}});
  EXPECT_THAT(reports, testing::IsEmpty());
  EXPECT_THAT(tools::Variant::direct(kernel_with("s = x[b]; ")).warnings(),
              testing::Contains(AllOf(HasSubstr(":3:"), HasSubstr("every block runs this"))));
}

TEST_F(Warning, ComesBeforeTheRunOnTheCallingThreadWithNoLockHeld) {
  std::optional<Kernel> kernel;
  const std::thread::id caller = std::this_thread::get_id();
  int calls = 0;
  kernel = recurrence({.on_warning = [&](const std::string&) {
    ++calls;
    EXPECT_EQ(std::this_thread::get_id(), caller);
    EXPECT_EQ(y[1], 0);
    kernel->run({{"y", aligned}});
  }});
  kernel->run({{"y", aligned}});
  EXPECT_EQ(calls, 1);
}

TEST_F(Warning, AnExceptionFromTheCallbackStopsOnlyThatRun) {
  const Kernel kernel =
      recurrence({.on_warning = [](const std::string& report) { throw std::domain_error(report); }});
  EXPECT_THROW(kernel.run({{"y", aligned}}), std::domain_error);
  EXPECT_EQ(y[2], 0);
  kernel.run({{"y", aligned}});
  EXPECT_EQ(y[2], 2);
}

TEST_F(Warning, GoesToStandardErrorIfThereIsNoCallback) {
  testing::internal::CaptureStderr();
  recurrence({}).run({{"y", aligned}});
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              AllOf(StartsWith("count.loom:2:"), HasSubstr("warning")));
}

TEST_F(Warning, ReachesC) {
  const sparloom_compile_options options = {
      .size = sizeof options,
      .context = &reports,
      .arch = "sm_86",
      .on_warning = [](void* context, const char* report) {
        static_cast<std::vector<std::string>*>(context)->emplace_back(report);
      }};
  sparloom_kernel* kernel = nullptr;
  ASSERT_EQ(sparloom_compile(kRecurrence, SPARLOOM_SIMULATOR, &options, &kernel), SPARLOOM_OK);
  const sparloom_argument argument = {"y", SPARLOOM_DENSE, {{y.data(), SPARLOOM_F32, 1, &kLength}}};
  EXPECT_EQ(sparloom_kernel_run(kernel, &argument, 1, nullptr), SPARLOOM_OK);
  EXPECT_THAT(reports, ElementsAre(HasSubstr(": warning: ")));
  char* text = nullptr;
  ASSERT_EQ(sparloom_kernel_explain(kernel, &argument, 1, &text), SPARLOOM_OK);
  EXPECT_THAT(text, HasSubstr("RTX 3080 (sm_86"));
  sparloom_text_free(text);
  sparloom_kernel_free(kernel);
}

TEST_F(Warning, TellsOfAFaultInATunersCandidate) {
  enum class Breaks : uint8_t { Compiling, Running };
  const std::string path = testing::TempDir() + "sparloom-broken-" + std::to_string(getpid()) + ".json";
  for (const Breaks breaks : {Breaks::Compiling, Breaks::Running}) {
    reports.clear();
    std::atomic<bool> searching = false;  // the automatic schedule is loaded first, and is sound
    const auto interpreter = [&](const ir::Launch& launch) -> std::function<void(const sim::Invocation&)> {
      if (!searching)
        return [simulator = sim::Simulator(launch)](const sim::Invocation& call) { simulator.run(call); };
      if (breaks == Breaks::Compiling) throw ir::InternalError("the planted fault");
      return
          [](const sim::Invocation&) { throw ir::UserError(ir::ErrorKind::Data, {}, "the planted fault"); };
    };
    const Kernel spmv(std::shared_ptr<Kernel::State>(
        new Kernel::State{driver::Compiler(lang::parse_program(example("spmv"), "spmv.loom"), Target::sim(),
                                           collecting(), backend::make_sim_backend({}, interpreter))}));
    const Call call(spmv,
                    {{"A", Matrix{2, 2, {0, 1, 2}, {1, 0}, {2, 3}, f64}}, {"x", vector_of(f64, {1, 10})}});
    const std::vector<Argument> arguments = call.arguments();
    Plan plan = spmv.plan(arguments,
                          {.tune = true, .tune_seconds = 600, .tuning_file = path, .progress = [&](int, int) {
                             searching = true;
                           }});
    std::filesystem::remove(path);
    EXPECT_THAT(reports, ElementsAre(AllOf(HasSubstr("the tuner left out"), HasSubstr("the planted fault"))));
    plan.run(arguments);
    call.expect({{"y", {20, 3}}});
  }
}

TEST(WarningDeathTest, TellsOfARunOnOneThread) {
  if (!obstacle_to(Target::cpu()).empty()) GTEST_SKIP() << obstacle_to(Target::cpu());
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto runs_with_no_threads = [] {
    // No thread can have a stack this large.
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, size_t{1} << 60);
    pthread_setattr_default_np(&attributes);
    std::vector<int64_t> y(1 << 20);
    compile(parse("kernel number() -> (y: i64[N]) { y[i] = i }"), Target::cpu(), {.threads = 4})
        .run({{"y", view(y)}});
    return y.back() == std::ssize(y) - 1;
  };
  EXPECT_EXIT(_exit(runs_with_no_threads() ? 0 : 1), testing::ExitedWithCode(0),
              "warning: this kernel runs on 1 thread,");
}

}  // namespace
}  // namespace sparloom::test
