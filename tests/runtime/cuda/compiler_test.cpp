#include "runtime/cuda/compiler.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>
#include <set>

#include "ir/diagnostics.h"
#include "runtime/cuda/driver.h"

namespace sparloom::runtime::cuda {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

const Compilation kKernel = {R"(extern "C" __global__ void k(int* x) { *x = 1; })", "k"};

class Nvrtc : public testing::Test {
  void SetUp() override {
    if (!compiler_obstacle().empty()) GTEST_SKIP() << compiler_obstacle();
  }
};

TEST_F(Nvrtc, GivesPtxOnlyForAGpuNewerThanItself) {
  EXPECT_THAT(compile_image(kKernel), StartsWith("\177ELF"));
  EXPECT_THAT(compile_image({kKernel.source, "k", 990}), HasSubstr(".entry k("));
  EXPECT_THROW(compile_image({kKernel.source, "k", 30}), ir::UserError);
  EXPECT_THROW(compile_image({"not C++", "k"}), ir::InternalError);
}

TEST_F(Nvrtc, ADamagedEntryIsCompiledAgain) {
  const DiskCache cache(testing::TempDir() + "sparloom-nvrtc-" + std::to_string(getpid()));
  const std::string image = cached_image(kKernel, cache);
  EXPECT_EQ(cache.read(key_of(kKernel)), image);
  std::filesystem::resize_file(cache.folder() + "/" + key_of(kKernel).name(), 100);
  EXPECT_EQ(cached_image(kKernel, cache), image);
  cache.write(key_of(kKernel), "k", "from the cache");
  EXPECT_EQ(cached_image(kKernel, cache), "from the cache");
  std::filesystem::remove_all(cache.folder());
}

TEST(CudaCacheKey, CoversTheSourceTheGpuAndTheCompiler) {
  const std::set<std::string> names = {
      key_of({"int x = 1;", "k", 90}, "13.0").name(), key_of({"int x = 2;", "k", 90}, "13.0").name(),
      key_of({"long x = 1;", "k", 90}, "13.0").name(), key_of({"int x = 1;", "k", 80}, "13.0").name(),
      key_of({"int x = 1;", "k", 90}, "13.1").name()};
  EXPECT_EQ(names.size(), 5);
  EXPECT_TRUE(names.contains(key_of({"int x = 1;", "k", 90}, "13.0").name()));
}

TEST(CudaDriver, AMissingDeviceIsNamed) {
  EXPECT_THAT([] { device(1000); }, testing::ThrowsMessage<ir::UserError>(HasSubstr("NVIDIA driver")));
}

TEST(CudaDriverDeathTest, MissingNvrtcIsNamed) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto report = [] {
    setenv("SPARLOOM_NVRTC", "/no/such/libnvrtc.so", 1);
    std::fputs(compiler_obstacle().c_str(), stderr);
    _exit(0);
  };
  EXPECT_EXIT(report(), testing::ExitedWithCode(0), "NVRTC was not found.*/no/such/libnvrtc.so");
}

}  // namespace
}  // namespace sparloom::runtime::cuda
