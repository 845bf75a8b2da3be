#include "passes/tiles/team.h"

#include <algorithm>
#include <numeric>

#include "ir/build.h"
#include "ir/tiles.h"
#include "ir/traverse.h"
#include "passes/analysis/expansion.h"
#include "passes/analysis/loop_tree.h"
#include "passes/analysis/loops.h"
#include "passes/graph/steps.h"

namespace sparloom::passes::tiles {

using namespace ir;

int Tiling::width() const { return unit == Unit::Wgmma ? kWarpgroupWidth : kWarpWidth; }

Stmt unrolled(const std::string& name, int64_t count, const std::function<Stmt(const Expr&)>& body,
              LoopKind kind) {
  if (count == 1) return body(integer(0));
  const Var turn = make_var(name);
  return loop(turn, range(integer(0), integer(count)), kind, body(ref(turn)));
}

Operand substitute(Operand operand, const std::map<Var, Expr>& values) {
  operand.value = ir::substitute(operand.value, values);
  for (Guard& guard : operand.guards) guard.condition = ir::substitute(guard.condition, values);
  return operand;
}

// ---- Shared memory

int64_t line_length(Type type, int64_t run) {
  return std::gcd<int64_t>(run, kLongestLineBytes / size_in_bytes(type));
}

Buffer make_swizzled(std::string name, Type type, std::vector<Expr> outer_shape, int64_t run) {
  const int64_t line = line_length(type, run);
  const int bytes = static_cast<int>(line) * size_in_bytes(type);
  outer_shape.push_back(integer(line));
  return make_buffer({.name = std::move(name),
                      .type = type,
                      .space = Space::Shared,
                      .shape = std::move(outer_shape),
                      .alignment = bytes * kSwizzledLines,
                      .swizzle = bytes});
}

std::vector<Expr> SharedTile::cell(const Expr& stage, const Expr& row, const Expr& depth) const {
  const Expr& along = transposed ? row : depth;
  return {stage, along / buffer->shape[3], transposed ? depth : row, along % buffer->shape[3]};
}

// ---- Threads

Team::Team(const Tiling& tiling)
    : tiling_(tiling),
      thread_(make_var("thread")),
      first_row_(make_var("first_row")),
      first_column_(make_var("first_column")) {}

Expr Team::thread() const { return ref(thread_); }
Expr Team::multiplies() const {
  return tiling_.copy_warps > 0 ? less(first_row(), integer(tiling_.rows)) : boolean(true);
}
Expr Team::copies() const { return tiling_.copy_warps > 0 ? negation(multiplies()) : boolean(true); }
Expr Team::copier() const { return tiling_.copy_warps > 0 ? thread() % tiling_.copiers() : thread(); }
Expr Team::lane() const { return thread() % kWarpWidth; }
Expr Team::warp() const { return thread() / kWarpWidth; }
Expr Team::first_row() const { return ref(first_row_); }
Expr Team::first_column() const { return ref(first_column_); }

Stmt Team::bind(const Stmt& body) const {
  const Expr group = thread() / tiling_.width();
  return loop(thread_, range(integer(0), integer(tiling_.threads())), LoopKind::ThreadX,
              sequence({let(first_row_, group / tiling_.column_groups * tiling_.group_rows()),
                        let(first_column_, group % tiling_.column_groups * tiling_.group_columns()), body}));
}

Expr Team::row_of_strip(const Expr& strip) const {
  const int warps = tiling_.width() / kWarpWidth;
  return first_row() + (strip * warps + warp() % warps) * kStripRows;
}

Buffer Team::make_sums(std::string name, Type type, int64_t columns) const {
  return make_buffer(std::move(name), type, Space::Local, {integer(tiling_.strips() * columns / 2)});
}

Stmt Team::on_tensor_cores(const Factors& factors, const Expr& depth) const {
  const int64_t strips = tiling_.strips();
  const int64_t cells = element_count(factors.sums) / strips;
  const int64_t together = tiling_.unit == Unit::Wgmma ? 1 : strips;
  const int rows = tiling_.width() / 2;  // in one strip of each of the group's warps
  return unrolled("strip", strips / together, [&](const Expr& strip) {
    const SharedTile& left = factors.left;
    const std::vector<Expr> first = left.buffer->space == Space::Local
                                        ? std::vector{depth * strips / 2 + strip * (kStripRows / 2)}
                                        : left.cell(factors.left_stage, first_row() + strip * rows, depth);
    return make_stmt(
        Multiply{{factors.sums, {strip * cells}},
                 {left.buffer, first, left.transposed},
                 {factors.right.buffer, factors.right.cell(factors.right_stage, factors.first_column, depth),
                  factors.right.transposed},
                 static_cast<int>(together) * rows,
                 static_cast<int>(cells) * 2,
                 tiling_.width()});
  });
}

// Each thread loads its rows and columns for `count` steps of depth, in the widest accesses that it can.
Stmt Team::by_threads(const Factors& factors, const Expr& depth, int64_t count) const {
  const Type type = factors.sums->type;
  const int64_t rows = tiling_.strips() * 2;
  const int64_t cells = element_count(factors.sums) / tiling_.strips();
  const Buffer lefts = make_buffer("lefts", type, Space::Local, {integer(rows), integer(count)});
  const Buffer rights = factors.right.transposed
                            ? make_buffer("rights", type, Space::Local, {integer(count), integer(2)})
                            : make_buffer("rights", type, Space::Local, {integer(2), integer(count)});
  const auto fetch = [&](const Buffer& to, const Expr& index, const SharedTile& from,
                         const std::vector<Expr>& cell, int64_t length) {
    return make_stmt(Copy{to, {index, integer(0)}, from.buffer, cell, static_cast<int>(length)});
  };
  const Stmt load_rows = unrolled("row", rows, [&](const Expr& row) {
    const Expr place = row_of_strip(row / 2) + row_of_cell(row * 2, lane());
    if (!factors.left.transposed)
      return fetch(lefts, row, factors.left, factors.left.cell(factors.left_stage, place, depth), count);
    return unrolled("k", count, [&](const Expr& step) {
      return store(lefts, {row, step},
                   load(factors.left.buffer, factors.left.cell(factors.left_stage, place, depth + step)));
    });
  });
  const Stmt pairs = unrolled("pair", cells / 4, [&](const Expr& pair) {
    const SharedTile& right = factors.right;
    const Expr column = factors.first_column + pair * 8 + lane() % 4 * 2;
    const Stmt load_columns = unrolled("n", right.transposed ? count : 2, [&](const Expr& turn) {
      return right.transposed
                 ? fetch(rights, turn, right, right.cell(factors.right_stage, column, depth + turn), 2)
                 : fetch(rights, turn, right, right.cell(factors.right_stage, column + turn, depth), count);
    });
    const Stmt terms = unrolled("k", count, [&](const Expr& step) {
      return unrolled("n", rows * 2, [&](const Expr& own) {
        const Expr factor = right.transposed ? load(rights, {step, own % 2}) : load(rights, {own % 2, step});
        return make_stmt(Store{factors.sums,
                               {own / 4 * cells + pair * 4 + own % 4},
                               load(lefts, {own / 2, step}) * factor,
                               StoreOp::Add});
      });
    });
    return sequence({allocate(rights), load_columns, terms});
  });
  return sequence({allocate(lefts), load_rows, pairs});
}

Stmt Team::multiply(const std::vector<Factors>& products, int64_t first, int64_t end) const {
  if (first == end) return {};
  const Type type = products[0].right.buffer->type;
  const int64_t count = tiling_.unit == Unit::Fma ? kSwizzleBytes / size_in_bytes(type) : depth_of(type);
  Stmt steps = unrolled("k", (end - first) / count, [&](const Expr& step) {
    std::vector<Stmt> each;
    each.reserve(products.size());
    for (const Factors& factors : products)
      each.push_back(tiling_.unit == Unit::Fma ? by_threads(factors, step * count + first, count)
                                               : on_tensor_cores(factors, step * count + first));
    return sequence(each);
  });
  if (tiling_.unit == Unit::Wgmma) return make_stmt(Async{Engine::Products, steps});
  if (!is_expanded(steps) || expanded_size(steps) <= kMostUnrolledNodes) return steps;
  const For& deep = *steps.as<For>();
  return loop(deep.var, deep.domain, LoopKind::Rolled, deep.body);
}

// ---- Steps

Steps::Steps(const std::vector<Fold>& folds, int64_t depth)
    : folds_(folds),
      depth_(depth),
      slab_(make_var(folds.back().var->name + "_slab")),
      count_(make_var("steps")),
      vars_{slab_} {
  for (Fold& fold : folds_) {
    Range bounds = range(fold.begin, fold.end);
    bounds_ = sequence({bounds_, name_bounds(bounds)});
    fold = {fold.var, bounds.begin, bounds.end};
    const Expr trips = trip_count(range(fold.begin, fold.end));
    const bool is_innermost = &fold == &folds_.back();
    trips_.push_back(is_innermost ? ceil_div(trips, depth) : trips);
    if (!is_innermost) vars_.insert(fold.var);
  }
}

Stmt Steps::define_count() const { return sequence({bounds_, let(count_, product_of(trips_))}); }
Expr Steps::count() const { return ref(count_); }

Stmt Steps::at(const Expr& step, const Stmt& body) const {
  if (is_empty(body)) return {};
  const std::vector<Expr> turns = coordinates_of(step, trips_);
  std::vector<Stmt> lets;
  for (size_t at = 0; at + 1 < folds_.size(); ++at)
    lets.push_back(let(folds_[at].var, folds_[at].begin + turns[at]));
  return fresh_copy(sequence({sequence(lets), let(slab_, turns.back()), body}));
}

std::map<Var, Expr> Steps::innermost_at(const Var& position) const {
  return {{folds_.back().var, folds_.back().begin + ref(slab_) * depth_ + ref(position)}};
}

Guard Steps::tail_at(const Var& position) const {
  const Expr trips = folds_.back().end - folds_.back().begin;
  const bool is_even = Ranges().divisor(trips) % depth_ == 0;
  return {is_even ? boolean(true) : less(innermost_at(position).begin()->second, folds_.back().end), true};
}

Operand Steps::by_position(Operand operand, const Var& position) const {
  const auto first_inside = std::ranges::find_if(operand.guards, [&](const Guard& guard) {
    return uses_any(guard.condition, vars_) || uses(guard.condition, folds_.back().var);
  });
  operand.guards.insert(first_inside, tail_at(position));
  return substitute(std::move(operand), innermost_at(position));
}

}  // namespace sparloom::passes::tiles
