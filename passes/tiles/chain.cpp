#include "passes/tiles/chain.h"

#include <algorithm>
#include <cmath>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/reducers.h"
#include "ir/tiles.h"
#include "ir/traverse.h"
#include "passes/analysis/linear.h"

namespace sparloom::passes::tiles {
namespace {

using namespace ir;

constexpr int kLanesInARow = 4;

Expr real(double value) { return number(value, Type::F32); }

// Combines a value among the lanes of its row.
Stmt merge_row(const Buffer& held, const Expr& row, StoreOp op) {
  std::vector<Stmt> steps;
  for (int distance = 1; distance < kLanesInARow; distance *= 2)
    steps.push_back(
        make_stmt(Store{held, {row}, make_expr(Shuffle{load(held, {row}), distance}, held->type), op}));
  return sequence(steps);
}

// Whether the term is 0 wherever the weight is, with nothing that could make that NaN.
bool is_plain_weight(const Expr& term, const Var& weight) {
  return term.as<Cast>() != nullptr ? is_plain_weight(term.as<Cast>()->operand, weight)
                                    : as_var(term) == weight;
}

}  // namespace

struct Chain::Cell {
  Expr number;   // among the thread's scores
  Expr own_row;  // among its rows
  Expr in_left;  // its place in a left operand
  std::map<Var, Expr> scores;
};

Chain::Chain(const Work& work, const Team& team, const Steps& steps, Var key, Results& results)
    : work_(work),
      team_(team),
      steps_(steps),
      key_(std::move(key)),
      results_(results),
      own_rows_(team.tiling().strips() * 2) {
  masks_ = steps.by_position({"", real(0), work.masks}, key_).guards;
  const auto add_row = [&](const Var& result, const std::string& name) {
    results.rows[result] = make_buffer(name, result->type, Space::Local, {integer(own_rows_)});
  };
  for (const RowSum& sum : work.row_sums) add_row(sum.result, "row_sum");
  results.is_suspect = boolean(false);
  for (const Score& score : work.scores)
    results.is_suspect = either(results.is_suspect, less(integer(score.longest), score.depth.end));
  if (!work.peak) return;
  if (const Expr& rate = work.peak->rate; rate && sign_of(rate) == 0)
    results.is_suspect = either(results.is_suspect, negation(both(less(real(0), rate), is_finite(rate))));
  add_row(work.peak->result, "peak");
  lacks_peak_ = make_buffer("lacks_peak", Type::Bool, Space::Local);
  results.is_suspect = either(results.is_suspect, load(lacks_peak_));
}

Stmt Chain::start() const {
  std::vector<Stmt> steps;
  steps.reserve(results_.rows.size());
  for (const auto& [result, held] : results_.rows) steps.push_back(allocate(held, /*zeroed=*/true));
  if (work_.peak) {
    steps.push_back(unrolled("row", own_rows_, [&](const Expr& row) {
      return store(results_.rows.at(work_.peak->result), {row}, real(-INFINITY));
    }));
  }
  return sequence(steps);
}

Stmt Chain::each_cell(const std::vector<Buffer>& scores, const std::function<Stmt(const Cell&)>& body) const {
  constexpr int kCellsOfALeft = 8;  // in one strip, for one Multiply
  const int64_t cells = team_.tiling().depth / 2;
  const int64_t strips = team_.tiling().strips();
  return fresh_copy(unrolled("n", strips * cells, [&](const Expr& number) {
    const Expr strip = number / cells;
    Cell cell = {number, strip * 2 + number / 2 % 2,
                 (number % cells / kCellsOfALeft * strips + strip) * kCellsOfALeft + number % kCellsOfALeft};
    if (strips == 1) cell.in_left = number;
    for (size_t at = 0; at < scores.size(); ++at)
      cell.scores[work_.scores[at].value] = load(scores[at], {number});
    return sequence({let(work_.body.row, team_.row_of_strip(strip) + row_of_cell(number, team_.lane())),
                     let(key_, column_of_cell(number % cells, team_.lane())), body(cell)});
  }));
}

bool Chain::is_safe_in_any_row(const Expr& root) const {
  bool is_safe = true;
  visit_exprs(root, [&](const Expr& expr) {
    const bool relies_on_row =
        expr.as<Load>() != nullptr || expr.as<Check>() != nullptr || purity_of(expr).is_partial;
    is_safe = is_safe && !(relies_on_row && uses(expr, work_.body.row));
  });
  return is_safe;
}

// A row beyond the tile's last is never stored, so it may hold anything that costs no load.
Expr Chain::masks_for(const Expr& value) const {
  std::vector<Guard> masks = masks_;
  const bool needs_row = std::ranges::any_of(masks, [&](const Guard& mask) {
    return !mask.is_tail && uses(mask.condition, work_.body.row) && !is_safe_in_any_row(mask.condition);
  });
  if (!needs_row && is_safe_in_any_row(value))
    std::erase_if(masks, [&](const Guard& mask) { return mask.is_tail && !uses(mask.condition, key_); });
  return all_hold(masks);
}

Expr Chain::masked(const Expr& value, double otherwise) const {
  return select(masks_for(value), ir::substitute(value, steps_.innermost_at(key_)),
                number(otherwise, value->type));
}

// Tests each mask at the corner of the step's tile where it fails first.
Expr Chain::masks_nothing(const Expr& value) const {
  Expr all = boolean(true);
  for (const Expr& mask : conjuncts_of(masks_for(value))) {
    const auto* test = mask.as<Binary>();
    const bool is_bound = test != nullptr &&
                          (test->op == BinaryOp::Less || test->op == BinaryOp::LessEqual) &&
                          test->left->type == Type::I64;
    std::map<Var, Expr> corner;
    for (const auto& [var, extent] :
         {std::pair(work_.body.row, team_.tiling().rows), std::pair(key_, team_.tiling().depth)}) {
      if (!uses(mask, var)) continue;
      const auto form = is_bound ? affine_in(test->right - test->left, var) : std::nullopt;
      if (!form) return boolean(false);
      corner[var] = integer(form->factor > 0 ? 0 : extent - 1);
    }
    all = both(all, ir::substitute(mask, corner));
  }
  return all;
}

Stmt Chain::find_scores(const std::vector<Buffer>& scores, const Buffer& final_scores) const {
  const Expr& score = work_.peak->score;
  const auto put = [&](const Expr& value) {
    return each_cell(scores, [&](const Cell& cell) {
      return store(final_scores, {cell.number}, ir::substitute(value, cell.scores));
    });
  };
  return branch(masks_nothing(score), put(ir::substitute(score, steps_.innermost_at(key_))),
                put(masked(score, -INFINITY)));
}

Expr Chain::weight_of(const Expr& gap) const {
  return make_expr(Unary{UnaryOp::QuickExp, work_.peak->rate ? gap * work_.peak->rate : gap}, Type::F32);
}

// `base` gets what the step's scores are measured from: the peak, or 0 while a row has none.
Stmt Chain::raise_peak(const Buffer& final_scores, const Buffer& base) const {
  const Buffer& peak = results_.rows.at(work_.peak->result);
  const Buffer fade = make_buffer("fade", Type::F32, Space::Local, base->shape);
  const auto scale_down = [&](const Expr& term, const Buffer& held, const Expr& cell, const Expr& row) {
    return uses(term, work_.peak->weight) ? store(held, {cell}, load(held, {cell}) * load(fade, {row}))
                                          : Stmt();
  };
  std::vector<Stmt> steps = {
      allocate(fade),
      unrolled("row", own_rows_, [&](const Expr& row) { return store(fade, {row}, load(peak, {row})); }),
      each_cell({},
                [&](const Cell& cell) {
                  return make_stmt(
                      Store{peak, {cell.own_row}, load(final_scores, {cell.number}), StoreOp::Max});
                }),
      unrolled("row", own_rows_, [&](const Expr& row) {
        std::vector<Stmt> parts = {
            merge_row(peak, row, StoreOp::Max),
            store(base, {row}, select(equal(load(peak, {row}), real(-INFINITY)), real(0), load(peak, {row}))),
            store(fade, {row}, weight_of(load(fade, {row}) - load(base, {row})))};
        for (const RowSum& sum : work_.row_sums)
          parts.push_back(scale_down(sum.term, results_.rows.at(sum.result), row, row));
        return sequence(parts);
      })};
  for (const Product& product : work_.products) {
    const Buffer& sums = results_.cells.at(product.result);
    const int64_t cells = element_count(sums) / team_.tiling().strips();
    steps.push_back(unrolled("n", element_count(sums), [&](const Expr& cell) {
      return sequence(
          {scale_down(work_.lefts[product.left].value, sums, cell, cell / cells * 2 + cell / 2 % 2)});
    }));
  }
  return sequence(steps);
}

Stmt Chain::weigh(const std::vector<Buffer>& scores, const std::vector<Buffer>& lefts) const {
  const Buffer final_scores = team_.make_sums("masked", Type::F32, team_.tiling().depth);
  const Buffer base = make_buffer("base", Type::F32, Space::Local, {integer(own_rows_)});
  std::vector<Stmt> steps;
  if (work_.peak)
    steps = {allocate(final_scores), find_scores(scores, final_scores), allocate(base),
             raise_peak(final_scores, base)};
  for (const Buffer& left : lefts) steps.push_back(allocate(left));
  steps.push_back(each_cell(scores, [&](const Cell& cell) {
    const auto value_of = [&](const Expr& term) {
      return work_.peak && is_plain_weight(term, work_.peak->weight)
                 ? term
                 : ir::substitute(masked(term, 0), cell.scores);
    };
    std::vector<Stmt> parts;
    if (work_.peak)
      parts.push_back(
          let(work_.peak->weight, weight_of(load(final_scores, {cell.number}) - load(base, {cell.own_row}))));
    for (const RowSum& sum : work_.row_sums)
      parts.push_back(
          make_stmt(Store{results_.rows.at(sum.result), {cell.own_row}, value_of(sum.term), StoreOp::Add}));
    for (size_t at = 0; at < lefts.size(); ++at)
      parts.push_back(store(lefts[at], {cell.in_left}, value_of(work_.lefts[at].value)));
    return sequence(parts);
  }));
  return sequence(steps);
}

Stmt Chain::finish() const {
  const Stmt rows = unrolled("row", own_rows_, [&](const Expr& row) {
    std::vector<Stmt> steps;
    steps.reserve(work_.row_sums.size());
    for (const RowSum& sum : work_.row_sums)
      steps.push_back(merge_row(results_.rows.at(sum.result), row, StoreOp::Add));
    if (!work_.peak) return sequence(steps);
    std::vector<Guard> guards = work_.body.guards;
    std::erase_if(guards, [&](const Guard& guard) {
      return !guard.is_tail || uses(guard.condition, work_.body.column);
    });
    const Expr lacks =
        both(all_hold(guards), negation(is_finite(load(results_.rows.at(work_.peak->result), {row}))));
    steps.push_back(fresh_copy(
        sequence({let(work_.body.row, team_.row_of_strip(row / 2) + row_of_cell(row * 2, team_.lane())),
                  branch(lacks, store(lacks_peak_, {}, boolean(true)))})));
    return sequence(steps);
  });
  return sequence({lacks_peak_ ? allocate(lacks_peak_, /*zeroed=*/true) : Stmt(), rows});
}

}  // namespace sparloom::passes::tiles
