#pragma once

#include <optional>
#include <set>
#include <span>

#include "ir/nodes.h"

namespace sparloom::codegen::cuda {

// A loop that takes `count` steps at a time, and a copy of its body for the steps that are left over. The
// body is written once, for SL_BATCHES to make both of.
struct Batches {
  static constexpr size_t kStatements = 3;  // the loop, where it stopped, and the copy

  ir::Expr end;
  int64_t count = 0;
  int64_t step = 0;
  std::set<const ir::For*> step_loops;  // those in the body that take each step of a batch
  std::set<ir::Buffer> cleared;         // its locals that the copy clears
};

// Those that these statements start with, if they do.
std::optional<Batches> batches_at(std::span<const ir::Stmt> statements);

}  // namespace sparloom::codegen::cuda
