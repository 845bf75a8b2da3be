// Faulty use of the C interface, and the DLPack header. tests/compat/ has the ordinary use.
#include "sparloom/c.h"

#include <gmock/gmock.h>

#include "sparloom/dlpack.h"
#include "sparloom/program.h"
#include "tests/support/calls.h"

namespace sparloom::test {
namespace {

using testing::HasSubstr;

constexpr const char* kTwice = "kernel twice(x: f32[N]) -> (y: f32[N]) { y[i] = 2 * x[i] }";

TEST(CInterface, MalformedArgumentsAreErrors) {
  sparloom_kernel* kernel = nullptr;
  ASSERT_EQ(sparloom_compile(kTwice, SPARLOOM_SIMULATOR, nullptr, &kernel), SPARLOOM_OK);
  const float x = 1;
  const int64_t one = 1;
  const std::vector<std::pair<sparloom_argument, const char*>> table = {
      {{nullptr}, "name is null"},
      {{"x", 6}, "unknown kind 6"},
      {{"x", SPARLOOM_DENSE, {{&x, 256 + SPARLOOM_F32, 1, &one}}}, "unknown type"},
      {{"x", SPARLOOM_DENSE, {{&x, SPARLOOM_F32, 9, &one}}}, "unknown rank 9"},
      {{"x", SPARLOOM_DENSE, {{&x, SPARLOOM_F32, 1, nullptr}}}, "no shape"},
      {{"x", SPARLOOM_DENSE, {{&x, SPARLOOM_F32, 1, &one, nullptr, -1}}}, "unknown device"},
      {{"x", SPARLOOM_SPARSE, {.sparse = {7}}}, "unknown format 7"}};
  for (const auto& [argument, words] : table) {
    EXPECT_EQ(sparloom_kernel_run(kernel, &argument, 1, nullptr), SPARLOOM_ERROR_ARGUMENT);
    EXPECT_THAT(sparloom_last_error(), HasSubstr(words));
  }
  EXPECT_EQ(sparloom_kernel_run(kernel, nullptr, 1, nullptr), SPARLOOM_ERROR_ARGUMENT);
  EXPECT_EQ(sparloom_kernel_source(kernel, nullptr, 0, nullptr), SPARLOOM_ERROR_ARGUMENT);
  sparloom_kernel_free(kernel);
}

TEST(CInterface, ChoosesAKernelByNameAndItsTypesByTheArguments) {
  const std::string text = std::string(kTwice) + "\nkernel less<T>(inout x: T[N]) { x[i] -= 1 }";
  sparloom_kernel* kernel = nullptr;
  EXPECT_EQ(sparloom_compile(text.c_str(), SPARLOOM_SIMULATOR, nullptr, &kernel), SPARLOOM_ERROR_KERNEL);
  EXPECT_THAT(sparloom_last_error(), HasSubstr("twice, less"));
  const sparloom_compile_options options = {.size = sizeof(options), .name = "less"};
  ASSERT_EQ(sparloom_compile(text.c_str(), SPARLOOM_SIMULATOR, &options, &kernel), SPARLOOM_OK);
  uint16_t x = 0;
  const int64_t one = 1;
  const sparloom_argument argument = {"x", SPARLOOM_DENSE, {{&x, SPARLOOM_U16, 1, &one}}};
  EXPECT_EQ(sparloom_kernel_run(kernel, &argument, 1, nullptr), SPARLOOM_OK);
  EXPECT_EQ(x, 65535);
  sparloom_kernel_free(kernel);
}

TEST(CInterface, OptionsMayComeFromAnotherVersion) {
  struct {
    sparloom_compile_options known;
    int64_t later;
  } options = {{.size = sizeof(options), .threads = -1}, 0};
  const auto status = [&] {
    sparloom_kernel* kernel = nullptr;
    const sparloom_status result = sparloom_compile(kTwice, SPARLOOM_SIMULATOR, &options.known, &kernel);
    sparloom_kernel_free(kernel);
    return result;
  };
  EXPECT_EQ(status(), SPARLOOM_ERROR_ARGUMENT);
  options.known.size = offsetof(sparloom_compile_options, threads);
  EXPECT_EQ(status(), SPARLOOM_OK);
  options.known = {.size = sizeof(options)};
  EXPECT_EQ(status(), SPARLOOM_OK);
  options.later = 1;
  EXPECT_EQ(status(), SPARLOOM_ERROR_ARGUMENT);
  options.known.size = 0;
  EXPECT_EQ(status(), SPARLOOM_ERROR_ARGUMENT);
}

TEST(CInterface, APlanTakesDynamicSizesUnlessItsOptionsAreOlder) {
  sparloom_kernel* kernel = nullptr;
  ASSERT_EQ(sparloom_compile(kTwice, SPARLOOM_SIMULATOR, nullptr, &kernel), SPARLOOM_OK);
  const std::array<float, 3> x = {1, 2, 3};
  std::array<float, 3> y = {};
  int64_t length = 0;
  const std::array<sparloom_argument, 2> arguments = {
      {{"x", SPARLOOM_DENSE, {{x.data(), SPARLOOM_F32, 1, &length}}},
       {"y", SPARLOOM_DENSE, {{y.data(), SPARLOOM_F32, 1, &length}}}}};
  const auto plan_at_two_and_run_at_three = [&](const sparloom_plan_options& options) {
    sparloom_plan* plan = nullptr;
    length = 2;
    sparloom_status status = sparloom_kernel_plan(kernel, arguments.data(), 2, &options, &plan);
    length = 3;
    if (status == SPARLOOM_OK) status = sparloom_plan_run(plan, arguments.data(), 2, nullptr);
    sparloom_plan_free(plan);
    return status;
  };
  const char* name = "N";
  sparloom_plan_options options = {.size = sizeof(options), .dynamic = &name, .dynamic_count = 1};
  EXPECT_EQ(plan_at_two_and_run_at_three(options), SPARLOOM_OK);
  EXPECT_THAT(y, testing::ElementsAre(2, 4, 6));

  options.size = offsetof(sparloom_plan_options, dynamic);
  EXPECT_EQ(plan_at_two_and_run_at_three(options), SPARLOOM_ERROR_ARGUMENT);
  EXPECT_THAT(sparloom_last_error(), HasSubstr("the plan was made for [2]"));
  EXPECT_EQ(plan_at_two_and_run_at_three({.size = sizeof(options), .dynamic_count = 1}),
            SPARLOOM_ERROR_ARGUMENT);
  EXPECT_THAT(sparloom_last_error(), HasSubstr("the list of dynamic sizes is null"));
  sparloom_kernel_free(kernel);
}

TEST(CInterface, AMissingGpuIsNamedWhenItIsFirstNeeded) {
  sparloom_kernel* kernel = nullptr;
  ASSERT_EQ(sparloom_compile(kTwice, SPARLOOM_CUDA(999), nullptr, &kernel), SPARLOOM_OK);
  EXPECT_EQ(sparloom_kernel_run(kernel, nullptr, 0, nullptr), SPARLOOM_ERROR_UNAVAILABLE);
  sparloom_kernel_free(kernel);
}

TEST(DLPack, ATensorBecomesAView) {
  std::array<float, 6> memory = {0, 1, 2, 3, 4, 5};
  int64_t length = 2;
  int64_t stride = 2;
  DLTensor x = {memory.data(), {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &length, &stride, 3 * sizeof(float)};
  const DLTensor y = {memory.data(), {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &length, nullptr, 0};
  compile(parse(kTwice), Target::sim()).run({{"x", view(x)}, {"y", view(y)}});
  EXPECT_THAT(memory, testing::ElementsAre(6, 10, 2, 3, 4, 5));

  x.device = {kDLCUDA, 2};
  EXPECT_EQ(view(x).device, Device::cuda(2));
  x.dtype = {kDLUInt, 32, 1};
  EXPECT_EQ(view(x).type, u32);
  x.dtype = {kDLUInt, 16, 1};
  EXPECT_EQ(view(x).type, u16);
  x.dtype = {kDLInt, 16, 1};
  EXPECT_EQ(view(x).type, i16);
  x.dtype.lanes = 4;
  expect_error(Error::Kind::argument, {"DLPack"}, [&] { view(x); });
}

}  // namespace
}  // namespace sparloom::test
