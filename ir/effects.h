// What a tree does besides giving a value.
#pragma once

#include <set>
#include <span>

#include "ir/nodes.h"

namespace sparloom::ir {

// It points into its tree, which must outlive it.
struct Access {
  const Buffer& buffer;
  std::span<const Expr> indices;
  bool reads = false;
  bool writes = false;  // a store that combines, and a counter, do both
};

// Every access at or below the root. A Prefetch is not one.
std::vector<Access> accesses_of(const Expr& root);
std::vector<Access> accesses_of(const Stmt& root);

// Decides whether a tree may be dropped, repeated or moved. Stores are for `Effects` to tell.
struct Purity {
  bool loads = false;
  bool loads_elements = false;  // by an index, which is in range only where the load stands
  bool is_partial = false;      // likewise for an integer divisor or shift count that is not a constant
  bool may_fault = false;       // holds a Check
  bool collective = false;      // holds a Barrier, a Shuffle, a Vote or a Multiply

  // Leaving it out hides no fault, and leaves no thread waiting.
  bool may_drop() const { return !may_fault && !collective; }
  // It gives the same value each time.
  bool is_arithmetic() const { return may_drop() && !loads; }
  // It may run where the program would have skipped it.
  bool may_speculate() const { return may_drop() && !loads_elements && !is_partial; }
};

Purity purity_of(const Expr& root);
Purity purity_of(const Stmt& root);

inline bool may_fault(const Expr& root) { return purity_of(root).may_fault; }

struct Effects {
  std::set<Buffer> reads;
  std::set<Buffer> writes;

  bool touches(const Buffer& buffer) const { return reads.contains(buffer) || writes.contains(buffer); }
};

Effects effects_of(const Expr& root);
Effects effects_of(const Stmt& root);

// Whether the expression, which may be null, reads one of the buffers.
bool loads_any(const Expr& root, const std::set<Buffer>& buffers);

}  // namespace sparloom::ir
