// Finds the products of tiles in what a nest folds: the sums of one operand along its rows times one along
// its columns. The first may itself come from products, as attention's weights do from its scores.
#pragma once

#include "passes/schedule/rewrite.h"
#include "passes/tiles/folds.h"

namespace sparloom::passes::tiles {

using rewrite::Unit;

// It is 0 unless its guards hold, each of which may rely on those before.
struct Operand {
  std::string name;
  ir::Expr value;
  std::vector<Guard> guards;
};

// A result is its sum times factors that no fold changes.
struct Product {
  ir::Var result;
  size_t left = 0, right = 0;
  std::vector<Factor> scale;
};
struct RowSum {
  ir::Var result;
  ir::Expr term;
  std::vector<Factor> scale;
};

// A product for each row and each step of the outer folds, which is called a key.
struct Score {
  ir::Var value;
  Fold depth;
  int64_t longest = 0;  // that the tiles have room for
  Operand query, key;
};

// The maximum of `score` along a row. `weight` stands for exp((score - peak) * rate).
struct Peak {
  ir::Var result;
  ir::Expr score;
  ir::Var weight;
  ir::Expr
      rate;  // may be null, for 1. It is the same for the whole tile, which is redone unless it is positive.
};

struct Work {
  FoldedBody body;
  ir::Type type = ir::Type::BF16;  // of the operands
  std::vector<Fold> folds;         // with bounds that hold those of every point of the tile
  std::vector<Operand> lefts, rights;
  std::vector<Product> products;
  std::vector<Guard>
      point_filters;  // the first filters, as far as they are the same for all of a point's terms
  // An absent term is 0 times something. Where that was not finite, the sum is not, and is redone.
  bool redoes = false;

  // If there are scores, the lefts are in terms of them, and these say which keys count for which rows.
  std::vector<Score> scores;
  std::vector<Guard> masks;
  std::optional<Peak> peak;
  std::vector<RowSum> row_sums;
};

struct WorkRequest {
  ir::Stmt root;
  ir::Var row, column;
  int64_t rows = 1, columns = 1;  // both variables count from 0 up to these
  bool on_tensor_cores = true;
  bool tf32 = false;
};
// Throws a Refusal.
Work find_work(const WorkRequest& request, Ranges ranges);

// Whether most of what the expression loads is contiguous along `var`, rather than along `other`.
bool runs_along(const ir::Expr& value, const ir::Var& var, const ir::Var& other);

}  // namespace sparloom::passes::tiles
