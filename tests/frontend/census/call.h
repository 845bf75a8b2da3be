// A call that is too large to make: a kernel, its sizes, and what its integer tensors mean.
#pragma once

#include <map>
#include <set>

#include "frontend/driver/call/signature.h"
#include "ir/facts.h"

namespace sparloom::census {

// The length of each ragged block, and the mean of a matrix's shorter lines.
constexpr int64_t kLineLength = 16;

struct Call {
  Call(std::string kernel, std::map<std::string, int64_t> sizes);

  std::string text;
  driver::Signature signature;
  std::map<std::string, int64_t> sizes;
  std::map<std::string, std::string> places;   // tensors that hold places on an axis, and its size
  std::map<std::string, std::string> offsets;  // tensors that cut an axis into even segments, and its size
  std::set<std::string> constant;              // under a plan, besides the patterns

  // Of a shape's expression. A ragged axis has kLineLength.
  int64_t extent(const ir::Expr& expr) const;
  // Of a sparse, `like` or ragged tensor.
  int64_t entries(const ir::Buffer& tensor) const;
  double elements(const ir::Buffer& tensor) const;

  // What the driver would tell the passes.
  ir::Facts facts(bool planned, const ir::Options& options) const;
};

}  // namespace sparloom::census
