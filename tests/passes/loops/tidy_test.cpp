#include <gmock/gmock.h>

#include "ir/text/parse.h"
#include "ir/text/print.h"
#include "passes/loops/loops.h"

namespace sparloom::passes {
namespace {

std::string printed(const std::string& body, bool is_tidied) {
  ir::Launch launch = ir::parse_launch("launch k var n: i32 buffer x: f32[n] buffer y: f32[n]\n" + body);
  if (is_tidied) launch.body = tidy(launch.body);
  return ir::print(launch.body);
}

TEST(Tidy, LeavesOutWhatAReaderDoesNotNeed) {
  const std::pair<const char*, const char*> cases[] = {
      {"let x_i = x[0]  y[0] = x_i + 1.0", "y[0] = x[0] + 1.0"},
      {"local s: f32[2]  for k: i32 in 0..2 unroll { s[k] = 0.0 }  y[0] = s[1]",
       "local s: f32[2] @zeroed  y[0] = s[1]"},
      {"if n < 9 { if 2 < n { y[0] = 1.0 } }", "if n < 9 and 2 < n { y[0] = 1.0 }"},
  };
  for (const auto& [before, after] : cases) EXPECT_EQ(printed(before, true), printed(after, false));
}

TEST(Tidy, KeepsWhatMatters) {
  for (const char* body : {
           "let weight = x[0]  y[0] = weight",
           "let y_i = y[0]  y[0] = 1.0  y[1] = y_i",
           "let x_i = x[0]  y[0] = select(n < 3, x_i, 0.0)",
           "local s: f32[2]  for k: i32 in 0..2 unroll { s[k] = -0.0 }",
           "local s: f32[2]  s[0] = x[0]  y[0] = s[0]  for k: i32 in 0..2 unroll { s[k] = 0.0 }",
           "if n < 9 { if 2 < n { y[0] = 1.0 } else { y[1] = 1.0 } }",
       })
    EXPECT_EQ(printed(body, true), printed(body, false));
}

}  // namespace
}  // namespace sparloom::passes
