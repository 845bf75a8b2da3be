#include "passes/graph/chained_products.h"

#include <algorithm>

#include "ir/tiles.h"
#include "ir/traverse.h"
#include "passes/analysis/estimates.h"
#include "passes/analysis/products.h"

namespace sparloom::passes {
namespace {

using namespace ir;

template <class Root>
Expr find_in(const Root& root, const std::function<bool(const Expr&)>& is_wanted) {
  Expr found;
  visit_exprs(root, [&](const Expr& expr) {
    if (!found && is_wanted(expr)) found = expr;
  });
  return found;
}

// The halves among the factors of a sum's term.
std::vector<Expr> halves_in(const Expr& sum) {
  const auto* node = sum.as<Reduce>();
  std::vector<Expr> halves;
  if (node == nullptr || node->op != ReduceOp::Sum || sum->type != Type::F32) return halves;
  for (const Factor& factor : factors_of(node->value)) {
    if (const Expr half = half_in(factor.value)) halves.push_back(half);
  }
  return halves;
}

bool is_score(const Expr& expr) {
  const std::vector<Expr> halves = halves_in(expr);
  return halves.size() == 2 && free_vars(halves[0]) != free_vars(halves[1]) &&
         !contains_expr<Reduce>(expr.as<Reduce>()->value) &&
         estimated_trips(expr.as<Reduce>()->domain) <= kMostTileColumns;
}

// Whether it multiplies what it makes of scores by values that several rows share, for few enough columns.
bool is_second_product(const Definition& definition) {
  std::vector<Expr> halves = halves_in(definition.value);
  if (halves.size() != 2) return false;
  if (!find_in(halves[0], is_score)) std::swap(halves[0], halves[1]);
  const Expr score = find_in(halves[0], is_score);
  if (!score) return false;
  bool has_rows = false;
  double columns = 1;
  for (const Binder& binder : definition.around) {
    const auto* bounds = std::get_if<Range>(&binder.domain);
    const double trips = estimated_trips(binder.domain);
    const bool is_shared = bounds != nullptr && trips >= kStripRows && !uses(halves[1], binder.var);
    has_rows = has_rows || (is_shared && uses(score, binder.var));
    if (!uses(score, binder.var) && uses(halves[1], binder.var)) columns *= trips;
  }
  return has_rows && columns > 1 && columns <= kMostTileColumns;
}

bool suits_a_chain(const Definition& definition) {
  if (is_score(definition.value)) return definition.nested;
  const ReduceOp op = definition.node().op;
  return op == ReduceOp::Sum || op == ReduceOp::Max || !find_in(definition.value, is_score);
}

}  // namespace

bool stays_in_registers(const Definition& definition, const std::vector<Definition>& all,
                        const Options& options) {
  return options.backend == Backend::Cuda && options.reshapes_nests &&
         options.gpu.architecture >= kFirstWithTiles && find_in(definition.value, is_score) &&
         std::ranges::any_of(all, is_second_product) && std::ranges::all_of(all, suits_a_chain);
}

bool rounds_weights(const Stmt& root) {
  const auto is_exponential = [](const Expr& expr) {
    return expr.as<Unary>() != nullptr && expr.as<Unary>()->op == UnaryOp::Exp;
  };
  return bool(find_in(root, [&](const Expr& sum) {
    return std::ranges::any_of(halves_in(sum),
                               [&](const Expr& half) { return bool(find_in(half, is_exponential)); });
  }));
}

}  // namespace sparloom::passes
