#include "codegen/cuda/requirements.h"

#include <gmock/gmock.h>

#include "ir/text/parse.h"

namespace sparloom::codegen::cuda {
namespace {

// The message of the first requirement that a grid of `extent` blocks fails; else nothing.
std::string refusal(const std::string& extent, int64_t n) {
  const ir::Launch launch =
      ir::parse_launch("launch k var n: i64 buffer y: i64[1] block.x b < " + extent + "\n y[0] = n");
  const ir::Environment call = {{{launch.scalars.at(0), n}}};
  for (const Requirement& requirement : requirements_of(launch.grid[0], Wrapping::Allowed)) {
    if (ir::evaluate(requirement.fails, call) != 0) return requirement.message;
  }
  return {};
}

TEST(HostRequirements, AGridIsTestedBeforeItIsComputed) {
  EXPECT_EQ(refusal(R"(check(n, 0, 9, "too many"))", 9), "<ir>:1: too many");
  EXPECT_EQ(refusal(R"(check(n, 0, 9, "too many"))", 8), "");
  EXPECT_EQ(refusal("100 /% n", 0), "100 / n divides by zero");
  EXPECT_EQ(refusal("1 <<% n", 64), "1 << n shifts too far");
  EXPECT_EQ(refusal("select(0 < n, 100 /% n, 1)", 0), "");
}

}  // namespace
}  // namespace sparloom::codegen::cuda
