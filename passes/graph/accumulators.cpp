// A plain loop that does nothing to the outside but update a few cells is a reduction, whatever its body
// holds:
//
//   for p in at[i]..at[i + 1] {              local sum = 0
//     let r = ...                            for p in at[i]..at[i + 1] @sum(sum) {
//     if r < 1 { rho[i] += f(r) }      =>      let r = ...
//   }                                          if r < 1 { sum += f(r) }
//                                            }
//                                            rho[i] += sum
#include <algorithm>
#include <utility>

#include "ir/build.h"
#include "ir/reducers.h"
#include "ir/traverse.h"
#include "passes/analysis/estimates.h"
#include "passes/analysis/loops.h"
#include "passes/graph/graph.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// Each cell takes a register, and a shuffle for each step of a merge.
constexpr size_t kMostCells = 16;

// Also reads `cell = max(cell, value)`, `cell = cell * value` and `cell = cell - value` as updates.
Store as_any_update(Store node) {
  const auto* parts = node.value.as<Binary>();
  if (node.op != StoreOp::Assign || parts == nullptr) return node;
  const Expr cell = load(node.buffer, node.indices);
  const bool is_left = same_expr(parts->left, cell);
  if (!is_left && !same_expr(parts->right, cell)) return node;
  const Expr other = is_left ? parts->right : parts->left;
  if (parts->op == BinaryOp::Sub && is_left)
    return {node.buffer, node.indices, unary(UnaryOp::Negate, other), StoreOp::Add};
  for (const StoreTraits& update : kStoreOps) {
    if (update.key != StoreOp::Assign && update.combines == parts->op)
      return {node.buffer, node.indices, other, update.key};
  }
  return node;
}

// Writes out the short loops that pick cells, as `for c in 0..3 { force[i, c] += ... }` does.
Stmt with_short_loops_written_out(const Stmt& body, const std::set<Buffer>& outside) {
  return rewrite_stmts(body, [&](const Stmt& stmt) {
    const auto* inner = stmt.as<For>();
    const auto count = inner != nullptr ? constant_extent(*inner) : std::nullopt;
    const auto picks_cell = [&](const Access& access) {
      return outside.contains(access.buffer) &&
             std::ranges::any_of(access.indices, [&](const Expr& index) { return uses(index, inner->var); });
    };
    if (!count || std::cmp_greater(*count, kMostCells) || contains_stmt<For>(inner->body) ||
        std::ranges::none_of(accesses_of(inner->body), picks_cell))
      return stmt;
    const auto& bounds = std::get<Range>(inner->domain);
    std::vector<Stmt> copies;
    copies.reserve(*count);
    for (int64_t turn = 0; turn < *count; ++turn)
      copies.push_back(
          substitute(fresh_copy(inner->body), {{inner->var, bounds.begin + bounds.step * turn}}));
    return sequence(copies);
  });
}

class CellFinder {
 public:
  explicit CellFinder(const Stmt& loop) : loop_(loop), known_(free_vars(loop)) {
    written_ = effects_of(loop).writes;
    std::ranges::set_difference(written_, allocated_in(loop), std::inserter(outside_, outside_.end()));
  }

  // Null unless the loop is a reduction.
  Stmt as_reduction() {
    For fold = *loop_.as<For>();
    fold.body = rewrite_stmts(with_short_loops_written_out(fold.body, outside_), [&](const Stmt& stmt) {
      const auto* node = stmt.as<Store>();
      if (node == nullptr || !outside_.contains(node->buffer)) return stmt;
      const Store update = as_any_update(*node);
      const Buffer cell = cell_for(update, stmt->span);
      return cell ? make_stmt(Store{cell, {}, update.value, update.op}, stmt->span) : stmt;
    });
    const Effects left = effects_of(make_stmt(fold));
    if (cells_.empty() || cells_.size() > kMostCells ||
        std::ranges::any_of(outside_, [&](const Buffer& buffer) { return left.touches(buffer); }))
      return {};
    std::vector<Stmt> before;
    std::vector<Stmt> after;
    for (const Cell& cell : cells_) {
      const Buffer& state = cell.update.value.as<Load>()->buffer;
      fold.accumulators.push_back({plain_reducer(reduction_for(cell.update.op), state->type), {state}});
      before.insert(before.end(), {allocate(state), reset(fold.accumulators.back())});
      after.push_back(make_stmt(cell.update, cell.span));
    }
    return sequence({sequence(before), make_stmt(std::move(fold), loop_->span), sequence(after)});
  }

 private:
  struct Cell {
    Store update;  // by the accumulator
    Span span;
  };

  bool is_invariant(const Expr& index) const {
    return !may_fault(index) && std::ranges::includes(known_, free_vars(index)) &&
           !loads_any(index, written_);
  }

  // The accumulator that stands for the cell, or null.
  Buffer cell_for(Store update, const Span& span) {
    if (update.op == StoreOp::Assign || update.buffer->type == Type::Bool ||
        !std::ranges::all_of(update.indices, [&](const Expr& index) { return is_invariant(index); }))
      return {};
    for (const auto& [known, where] : cells_) {
      if (known.buffer != update.buffer) continue;
      // Two cells of a tensor may be one, so their updates must commute.
      if (known.op != update.op || known.value->type != update.value->type) return {};
      if (same_exprs(known.indices, update.indices)) return known.value.as<Load>()->buffer;
    }
    const std::string_view word = kReduceOps[reduction_for(update.op)].word;
    Buffer state =
        make_buffer(update.buffer->name + "_" + std::string(word), update.value->type, Space::Local);
    update.value = load(state);
    cells_.push_back({std::move(update), span});
    return state;
  }

  const Stmt& loop_;
  std::set<Var> known_;
  std::set<Buffer> written_, outside_;
  std::vector<Cell> cells_;
};

double longest_loop_in(const Stmt& root) {
  double longest = 1;
  visit_stmts(root, [&](const Stmt& stmt) {
    if (const auto* inner = stmt.as<For>()) longest = std::max(longest, estimated_trips(inner->domain));
  });
  visit_exprs(root, [&](const Expr& expr) {
    if (const auto* inner = expr.as<Reduce>()) longest = std::max(longest, estimated_trips(inner->domain));
  });
  return longest;
}

}  // namespace

Stmt find_accumulators(const Stmt& root) {
  if (has_bound_loops(root)) return root;
  // A few steps of much work each do better as a loop of launches.
  const auto* outermost = root.as<For>();
  if (outermost != nullptr && outermost->kind == LoopKind::Serial &&
      estimated_trips(outermost->domain) < longest_loop_in(outermost->body))
    return root;
  return rewrite_stmts(root, [](const Stmt& stmt) {
    const auto* outer = stmt.as<For>();
    const bool is_plain = outer != nullptr && outer->kind == LoopKind::Serial && outer->accumulators.empty();
    const Stmt reduction = is_plain && !purity_of(stmt).collective ? CellFinder(stmt).as_reduction() : Stmt();
    return reduction ? reduction : stmt;
  });
}

}  // namespace sparloom::passes
