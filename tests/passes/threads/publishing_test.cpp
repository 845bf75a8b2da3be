// Which barriers make shared memory visible to a warpgroup's products. The simulator does not model that.
#include <gmock/gmock.h>

#include <regex>

#include "ir/text/parse.h"
#include "ir/text/print.h"
#include "passes/barriers/waits.h"

namespace sparloom::passes {
namespace {

// In the text, "publish" is a barrier that should, and "product" is a warpgroup's.
ir::Stmt parsed(std::string text, const char* publish) {
  text = std::regex_replace(text, std::regex("publish"), publish);
  text =
      std::regex_replace(text, std::regex("product"),
                         "async products { multiply 64 by 16 in 128 sums[0] += tile[0, 0] * tile[16, 0] }");
  return ir::parse_launch(R"(launch k var n: i32
    thread.x t: i32 < 128
    shared tile: f16[64, 16] @align(256) @swizzle(32)
    local sums: f32[8] @zeroed
  )" + text)
      .body;
}

TEST(Publishing, IsLeftToEachBarrierThatMayComeLastBeforeAProduct) {
  for (const char* text : {
           "sync block  publish  sync 32  product  sync block",
           "publish  if n < 3 { publish }  product",
           "publish  if n < 3 { sync block } else { product }",
           "publish  for i: i32 in 0..n { sync block  publish }  product",
           "publish  for i: i32 in 0..n { product  sync block  publish }",
           "sync block  for i: i32 in 0..n { publish  if 0 < i { product }  sync block }",
           "publish  while 0 < n { for i: i32 in 0..n { product }  if n < 3 { publish } }",
       }) {
    EXPECT_EQ(ir::print(barriers::publish_tiles(parsed(text, "sync block"))),
              ir::print(parsed(text, "sync block @publishes_tiles")));
  }
}

}  // namespace
}  // namespace sparloom::passes
