#include <gmock/gmock.h>
#include <sparloom/sparloom.h>
#include <sparloom/tools.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "frontend/backend/backend.h"

namespace sparloom {
namespace {

using ::testing::HasSubstr;

class Standalone : public ::testing::Test {
 protected:
  std::vector<int32_t> offsets = {0, 2, 2, 3};
  std::vector<int32_t> columns = {0, 2, 1};
  std::vector<float> values = {1, 2, 3};
  std::vector<float> reversed = {100, 10, 1};
  SparseView matrix = {
      Format::csr, 3, 3, view(offsets.data(), {4}), view(columns.data(), {3}), view(values.data(), {3})};
  Kernel kernel = compile(parse(R"(
    kernel select(A: csr<f32>[M, K], x: f32[K], stdin: f16[M], scale: f32) -> (y: f32[M], copy: bf16[M]) {
      y[i] = scale * A[i, j] * x[j]
      copy[i] = stdin[i]
    })"),
                          Target::cuda());
};

TEST_F(Standalone, BuildsWithNvccAndPrintsEachOutputsSum) {
  if (std::system("nvcc --version >/dev/null 2>&1") != 0) GTEST_SKIP() << "nvcc is not on the path";
  const std::vector<Argument> arguments = {
      {"A", matrix}, {"x", view(&reversed[2], {3}, {-1})}, {"scale", 2.0}};
  const std::string stem = ::testing::TempDir() + "sparloom-standalone-" + std::to_string(getpid());
  std::ofstream(stem + ".cu")
      << tools::Variant::planned(kernel, arguments, {.constant = {"A"}}).standalone(arguments);
  ASSERT_EQ(std::system(("nvcc -std=c++17 " + stem + ".cu -o " + stem + ".out").c_str()), 0);
  const std::string obstacle = backend::cuda_obstacle();
  const int status = std::system((stem + ".out >" + stem + ".txt 2>&1").c_str());
  std::string output;
  std::getline(std::ifstream(stem + ".txt"), output, '\0');
  for (const char* ending : {".cu", ".out", ".txt"}) std::filesystem::remove(stem + ending);
  if (!obstacle.empty()) GTEST_SKIP() << "it builds, but " << obstacle;
  EXPECT_EQ(status, 0);
  EXPECT_EQ(output, "y: 3 elements, sum 462\ncopy: 3 elements, sum -0.375\n");
}

TEST_F(Standalone, OnlyADirectVariantIsExported) {
  const std::vector<Argument> arguments = {{"A", matrix}};
  EXPECT_THAT(tools::Variant::direct(kernel, arguments).exported("pick").header, HasSubstr("pick_launch("));
  EXPECT_THAT([&] { tools::Variant::planned(kernel, arguments).exported(); },
              ::testing::ThrowsMessage<Error>(HasSubstr("export its direct variant")));
}

TEST_F(Standalone, NeedsWhatItCannotMakeUp) {
  const std::vector<Argument> arguments = {{"A", matrix}};
  EXPECT_THAT([&] { tools::Variant::direct(kernel, arguments).standalone(arguments); },
              ::testing::ThrowsMessage<Error>(HasSubstr("'scale' has no argument")));
}

}  // namespace
}  // namespace sparloom
