#pragma once

#include <set>

#include "ir/nodes.h"

namespace sparloom::ir {

// A store that combines, and an Arrive, both read and write.
struct Effects {
  std::set<Buffer> reads;
  std::set<Buffer> writes;
  bool may_fault = false;   // holds a Check
  bool collective = false;  // holds a Barrier, a Shuffle or a Vote
};

Effects effects_of(const Expr& root);
Effects effects_of(const Stmt& root);

}  // namespace sparloom::ir
