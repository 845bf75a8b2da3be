// The device functions that wrap the instructions for tiles and asynchronous copies.
#pragma once

#include <compare>
#include <string>

#include "ir/type.h"

namespace sparloom::codegen::cuda {

// In these, $F declares an inline device function.
extern const std::string_view kAsyncCopyHelpers;
extern const std::string_view kTileHelpers;
extern const std::string_view kWarpgroupHelpers;

// The function for one form of Multiply.
struct ProductHelper {
  bool is_for_warpgroup = false;
  ir::Type type = ir::Type::BF16;
  // These two are set only for a warpgroup. A warp's function is a template that serves them all.
  int columns = 0;
  bool has_local_left = false;

  auto operator<=>(const ProductHelper&) const = default;

  std::string name() const;
  std::string text() const;
};

}  // namespace sparloom::codegen::cuda
