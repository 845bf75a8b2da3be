#include "passes/tiles/epilogue.h"

#include <algorithm>
#include <utility>

#include "ir/build.h"
#include "ir/tiles.h"
#include "ir/traverse.h"
#include "passes/analysis/linear.h"

namespace sparloom::passes::tiles {
namespace {

using namespace ir;

constexpr int64_t kMostItems = 8;

Type parked_type(const Work& work, const Product& product) {
  const auto folded = std::ranges::find(work.body.folded, product.result, &Folded::result);
  return product.scale.empty() && is_half(folded->used_as) ? folded->used_as : sum_type(work.type);
}

int64_t patch_columns(const Work& work, const Tiling& tiling) {
  int64_t columns = tiling.group_columns();
  for (const Product& product : work.products) columns = line_length(parked_type(work, product), columns);
  return columns;
}

class EpilogueWriter {
 public:
  EpilogueWriter(const Work& work, const Team& team, const Steps& steps, const Results& results, Buffer stage)
      : work_(work),
        body_(work.body),
        team_(team),
        steps_(steps),
        results_(results),
        strips_(team.tiling().strips()),
        columns_(patch_columns(work, team.tiling())),
        patches_in_a_strip_(team.tiling().group_columns() / columns_),
        is_along_rows_(stores_along_rows(body_)),
        stage_(std::move(stage)) {
    const Expr warps = integer(team.tiling().multipliers() / kWarpWidth);
    for (const Product& product : work.products) {
      patches_[product.result] = stage_
                                     ? stage_
                                     : make_swizzled("patch", parked_type(work, product),
                                                     {warps, integer(is_along_rows_ ? columns_ : kStripRows)},
                                                     is_along_rows_ ? kStripRows : columns_);
    }
    for (const auto& [result, held] : results.rows)
      patches_[result] = make_buffer(held->name + "_by_row", held->type, Space::Shared,
                                     {warps, integer(strips_), integer(kStripRows)});
  }

  Epilogue write() const {
    std::vector<Stmt> memory;
    memory.reserve(patches_.size());
    for (const auto& [result, patch] : patches_) memory.push_back(allocate(patch));
    const Stmt patches = unrolled(
        "patch", strips_ * patches_in_a_strip_,
        [&](const Expr& patch) { return sequence({park(patch), finish(patch)}); }, LoopKind::Rolled);
    const Stmt quick = sequence({park_rows(), patches});
    return {stage_ ? Stmt() : sequence(memory), work_.redoes ? redo_unless_finite(quick) : quick};
  }

 private:
  std::vector<Expr> in_line(const Expr& line, const Expr& place) const {
    if (stage_) return {integer(0), integer(0), team_.warp() * kStripRows + line, place};
    return {team_.warp(), line, place};
  }

  std::vector<Expr> patch_cell(const Expr& row, const Expr& column) const {
    return in_line(is_along_rows_ ? column : row, is_along_rows_ ? row : column);
  }

  Stmt park_rows() const {
    std::vector<Stmt> stores;
    stores.reserve(results_.rows.size());
    for (const auto& [result, held] : results_.rows) {
      stores.push_back(unrolled("row", strips_ * 2, [&](const Expr& own) {
        return store(patches_.at(result), {team_.warp(), own / 2, row_of_cell(own * 2, team_.lane())},
                     load(held, {own}));
      }));
    }
    return stores.empty() ? Stmt() : branch(equal(team_.lane() % 4, integer(0)), sequence(stores));
  }

  // Registers have no run-time index, so each patch has a branch of its own.
  Stmt park(const Expr& patch) const {
    const int64_t cells = columns_ / 2;
    std::vector<Stmt> steps;
    for (const auto& [result, sums] : results_.cells) {
      const Buffer& shared = patches_.at(result);
      const Buffer picked = make_buffer("picked", shared->type, Space::Local, {integer(cells)});
      Stmt pick;
      for (int64_t each = strips_ * patches_in_a_strip_; each-- > 0;) {
        const Stmt take = unrolled("n", cells, [&](const Expr& cell) {
          return store(picked, {cell}, cast(picked->type, load(sums, {cell + each * cells})));
        });
        pick = pick ? branch(equal(patch, integer(each)), take, pick) : take;
      }
      const int together = is_along_rows_ ? 1 : 2;
      const Stmt put = unrolled("n", cells / together, [&](const Expr& turn) {
        const Expr cell = turn * together;
        return make_stmt(Copy{shared,
                              patch_cell(row_of_cell(cell, team_.lane()), column_of_cell(cell, team_.lane())),
                              picked,
                              {cell},
                              together,
                              Sharing::Disjoint});
      });
      steps.insert(steps.end(), {allocate(picked), pick, put});
    }
    return sequence(steps);
  }

  Expr scaled(const Expr& sum, const std::vector<Factor>& scale) const {
    Expr value = multiply(sum, scale, sum->type);
    const bool is_tame =
        std::ranges::all_of(scale, [](const Factor& factor) { return sign_of(factor.value) != 0; });
    const Expr has_terms = both(less(integer(0), steps_.count()), all_hold(work_.point_filters));
    return is_tame ? value : select(has_terms, value, number(0, sum->type));
  }

  // The rest at one point, of which `parked` gives each result's cell.
  Stmt rest_with(const std::function<Expr(const Var&)>& parked) const {
    std::map<Var, Expr> values;
    for (const Folded& folded : body_.folded) {
      Expr value = cast(folded.result->type, parked(folded.result));
      const auto product = std::ranges::find(work_.products, folded.result, &Product::result);
      const auto row_sum = std::ranges::find(work_.row_sums, folded.result, &RowSum::result);
      if (product != work_.products.end()) value = scaled(value, product->scale);
      if (row_sum != work_.row_sums.end()) value = scaled(value, row_sum->scale);
      values[folded.result] = ir::substitute(value, values);
    }
    // A sum that was parked in the type that it is stored in needs no converting.
    return rewrite_exprs(ir::substitute(body_.rest, values), [](const Expr& expr) {
      const auto* outer = expr.as<Cast>();
      const auto* inner = outer != nullptr ? outer->operand.as<Cast>() : nullptr;
      const bool is_back = inner != nullptr && is_half(expr->type) && inner->operand->type == expr->type &&
                           outer->operand->type == Type::F32;
      return is_back ? inner->operand : expr;
    });
  }

  Stmt finish(const Expr& patch) const {
    const int size = body_.stores.empty() ? 4 : size_in_bytes(body_.stores[0].buffer->type);
    const int64_t items = std::min<int64_t>(kSwizzleBytes / size, kMostItems);
    const int64_t lanes = (is_along_rows_ ? kStripRows : columns_) / items;
    return unrolled("n", kStripRows * columns_ / items / kWarpWidth, [&](const Expr& round) {
      const Var line = make_var("line");
      const Var first = make_var("first");
      const Expr strip = patch / patches_in_a_strip_;
      std::vector<Stmt> steps = {let(line, round * (kWarpWidth / lanes) + team_.lane() / lanes),
                                 let(first, team_.lane() % lanes * items)};
      std::map<Var, Buffer> taken;
      for (const auto& [result, sums] : results_.cells) {
        const Buffer& shared = patches_.at(result);
        const int64_t count = std::min<int64_t>(items, kSwizzleBytes / size_in_bytes(shared->type));
        const Buffer own = taken[result] = make_buffer("taken", shared->type, Space::Local, {integer(items)});
        steps.push_back(allocate(own));
        for (int64_t at = 0; at < items; at += count)
          steps.push_back(make_stmt(Copy{
              own, {integer(at)}, shared, in_line(ref(line), ref(first) + at), static_cast<int>(count)}));
      }
      steps.push_back(unrolled(
          "item", items,
          [&](const Expr& item) {
            const Expr row = is_along_rows_ ? ref(first) + item : ref(line);
            const Expr column = is_along_rows_ ? ref(line) : ref(first) + item;
            return at_point(strip, row, patch % patches_in_a_strip_ * columns_ + column,
                            rest_with([&](const Var& result) {
                              return taken.contains(result)
                                         ? load(taken[result], {item})
                                         : load(patches_.at(result), {team_.warp(), strip, row});
                            }));
          },
          LoopKind::Vector));
      return sequence(steps);
    });
  }

  // `row` is within the warp's strip, and `column` among its group's.
  Stmt at_point(const Expr& strip, const Expr& row, const Expr& column, const Stmt& body) const {
    return fresh_copy(sequence({let(body_.row, team_.row_of_strip(strip) + row),
                                let(body_.column, team_.first_column() + column), body}));
  }

  // A warp with a sum that is not finite does all of its points as they were written.
  Stmt redo_unless_finite(const Stmt& quick) const {
    const Type type = work_.products[0].result->type;
    const Buffer probe = make_buffer("not_finite", type, Space::Local);
    std::vector<Stmt> steps = {allocate(probe, /*zeroed=*/true)};
    for (const auto& [result, sums] : results_.cells) {
      steps.push_back(unrolled("n", element_count(sums), [&](const Expr& cell) {
        return make_stmt(Store{probe, {}, load(sums, {cell}) * number(0, type), StoreOp::Add});
      }));
    }
    Expr is_suspect = negation(equal(load(probe), number(0, type)));
    if (results_.is_suspect) is_suspect = either(is_suspect, results_.is_suspect);
    const int64_t columns = team_.tiling().group_columns();
    const Stmt slow = unrolled(
        "turn", strips_ * kStripRows * columns / kWarpWidth,
        [&](const Expr& turn) {
          const Expr point = turn * kWarpWidth + team_.lane();
          return at_point(point / columns / kStripRows, point / columns % kStripRows, point % columns,
                          body_.exact);
        },
        LoopKind::Rolled);
    steps.push_back(branch(make_expr(Vote{is_suspect}, Type::Bool), slow, quick));
    return sequence(steps);
  }

  const Work& work_;
  const FoldedBody& body_;
  const Team& team_;
  const Steps& steps_;
  const Results& results_;
  int64_t strips_, columns_, patches_in_a_strip_;
  bool is_along_rows_;
  Buffer stage_;
  std::map<Var, Buffer> patches_;
};

}  // namespace

bool stores_along_rows(const FoldedBody& body) {
  return !body.stores.empty() &&
         runs_along(load(body.stores[0].buffer, body.stores[0].indices), body.row, body.column);
}

int64_t patch_bytes(const Work& work, const Tiling& tiling) {
  int64_t row = 0;
  for (const Product& product : work.products)
    row += patch_columns(work, tiling) * size_in_bytes(parked_type(work, product));
  row += tiling.strips() * (std::ssize(work.row_sums) + (work.peak ? 1 : 0)) * size_in_bytes(Type::F32);
  return tiling.multipliers() / kWarpWidth * kStripRows * row;
}

bool can_park_in_left(const Work& work, const Tiling& tiling) {
  return work.scores.empty() && work.products.size() == 1 && tiling.column_groups == 1 &&
         !stores_along_rows(work.body) && parked_type(work, work.products[0]) == work.type &&
         !runs_along(work.lefts[0].value, work.body.row, work.folds.back().var) &&
         line_length(work.type, tiling.depth) == patch_columns(work, tiling);
}

Epilogue write_epilogue(const Work& work, const Team& team, const Steps& steps, const Results& results,
                        const Buffer& stage) {
  return EpilogueWriter(work, team, steps, results, stage).write();
}

}  // namespace sparloom::passes::tiles
