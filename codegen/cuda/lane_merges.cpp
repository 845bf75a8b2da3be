#include "codegen/cuda/lane_merges.h"

#include <algorithm>

#include "codegen/cuda/comparison.h"
#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"

namespace sparloom::codegen::cuda {
namespace {

using namespace ir;

// The distance of its shuffles: 0 if it has none, and -1 if they differ.
int distance_in(const Stmt& stmt) {
  int distance = 0;
  visit_exprs(stmt, [&](const Expr& expr) {
    if (const auto* shuffle = expr.as<Shuffle>())
      distance = distance == 0 || distance == shuffle->distance ? shuffle->distance : -1;
  });
  return distance;
}

Stmt block_of(std::span<const Stmt> statements) {
  return make_stmt(Block{{statements.begin(), statements.end()}});
}

Stmt at_distance(const LaneMerge& merge, int distance) {
  return rewrite_exprs(merge.round, [&](const Expr& expr) {
    if (as_var(expr) == merge.distance) return integer(distance, expr->type);
    const auto* shuffle = expr.as<Shuffle>();
    return shuffle != nullptr ? make_expr(Shuffle{shuffle->value, distance, shuffle->width}, expr->type)
                              : expr;
  });
}

// A round may be under a test of its distance.
Stmt with_variable_test(const Stmt& stmt, const LaneMerge& merge) {
  if (stmt.as<If>() == nullptr) return stmt;
  If choice = *stmt.as<If>();
  choice.condition = rewrite_exprs(choice.condition, [&](const Expr& expr) {
    return expr->type == Type::I32 && as_integer(expr) == merge.first ? ref(merge.distance) : expr;
  });
  return make_stmt(std::move(choice), stmt->span);
}

}  // namespace

std::optional<LaneMerge> lane_merge_at(std::span<const Stmt> statements) {
  const int first = distance_in(statements[0]);
  if (first < 2) return std::nullopt;
  const auto is_in_round = [&](const Stmt& stmt) {
    return distance_in(stmt) == 0 || distance_in(stmt) == first;
  };
  const size_t length = std::ranges::find_if_not(statements, is_in_round) - statements.begin();
  LaneMerge merge = {length, first, first, make_var("distance", Type::I32)};
  merge.round = length == 1 ? with_variable_test(statements[0], merge) : block_of(statements.first(length));
  if (purity_of(merge.round).may_fault) return std::nullopt;
  for (; merge.last > 1 && merge.statements + length <= statements.size(); merge.statements += length) {
    const std::span<const Stmt> next = statements.subspan(merge.statements, length);
    if (!Comparison().same(at_distance(merge, merge.last / 2), length == 1 ? next[0] : block_of(next))) break;
    merge.last /= 2;
  }
  if (merge.last == first) return std::nullopt;
  // What a round defines ends with the loop.
  const std::set<Var> used_later = free_vars(block_of(statements.subspan(merge.statements)));
  const auto is_needed = [&](const Stmt& stmt) {
    return stmt.as<Allocate>() != nullptr ||
           (stmt.as<Let>() != nullptr && used_later.contains(stmt.as<Let>()->var));
  };
  return std::ranges::any_of(statements.first(merge.statements), is_needed) ? std::nullopt
                                                                            : std::optional(merge);
}

}  // namespace sparloom::codegen::cuda
