// Reads what a lowered nest does at one point of a tile: which terms it folds, and what it does with the
// results.
#pragma once

#include <optional>
#include <set>

#include "passes/analysis/products.h"
#include "passes/analysis/ranges.h"

namespace sparloom::passes::tiles {

struct Guard {
  ir::Expr condition;
  bool is_tail = false;  // it only ends an axis early, so it holds at a tile's first point
};

struct Fold {
  ir::Var var;
  ir::Expr begin, end;
};

// One accumulator of an outermost reduction loop, with the loops inside that only feed it. The expressions
// have their lets inlined, and any other loop inside is a Reduce again.
struct Folded {
  ir::Var result;  // stands for its value in later terms, and in `FoldedBody::rest`
  ir::ReduceOp op = ir::ReduceOp::Sum;
  std::vector<Fold> folds;  // outermost first
  std::vector<ir::Expr> filters;
  ir::Expr term;
  ir::Type used_as = ir::Type::F32;  // a half type, if the rest only ever rounds it to that
};

struct FoldedBody {
  ir::Var row, column;
  std::vector<ir::Stmt> preface;  // the lets, and the guards with no body, that all the points agree on
  std::vector<Guard> guards;      // the others
  std::vector<Folded> folded;
  ir::Stmt rest;                  // all that a point does but for its folds
  std::vector<ir::Store> stores;  // of the rest, with their lets inlined
  ir::Stmt exact;                 // all that it does, the slow way
  bool wants_finite = false;      // unless its sums are finite, only `exact` is right

  ir::Stmt after_preface(const ir::Stmt& body) const;
};

// `root` holds the two loops, and perhaps other free ones. Throws a Refusal.
FoldedBody read_folds(const ir::Stmt& root, const ir::Var& row, const ir::Var& column, const Ranges& ranges);

// A value that is 0 unless its mask holds.
struct Masked {
  ir::Expr mask, value;
};
std::optional<Masked> as_masked(const ir::Expr& expr);

// The operands of its `and`s, less those that are `true`. Nothing for null.
std::vector<ir::Expr> conjuncts_of(const ir::Expr& condition);
ir::Expr all_hold(const std::vector<Guard>& guards);
bool reads_global(const ir::Expr& expr);

}  // namespace sparloom::passes::tiles
