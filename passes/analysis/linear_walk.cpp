#include "passes/analysis/linear_walk.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"
#include "passes/analysis/estimates.h"
#include "passes/analysis/loop_tree.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/variation.h"

namespace sparloom::passes {
namespace {

using namespace ir;

bool widens_a_float(const Expr& expr) {
  const auto* conversion = expr.as<Cast>();
  return conversion != nullptr && is_float(conversion->operand->type) &&
         wider(conversion->operand->type, expr->type) == expr->type;
}

// The one factor that uses the position, if the term is linear in it and a plan can compute it.
Expr entry_in(const Expr& term, const Var& position) {
  std::vector<Factor> factors = factors_of(term);
  std::erase_if(factors, [&](const Factor& factor) { return !uses(factor.value, position); });
  if (factors.size() != 1 || factors[0].divides) return {};
  const Expr& factor = factors[0].value;
  if (widens_a_float(factor)) {
    if (Expr narrower = entry_in(factor.as<Cast>()->operand, position)) return narrower;
  }
  const bool is_constant =
      free_vars(factor) == std::set{position} && !may_fault(factor) &&
      std::ranges::all_of(effects_of(factor).reads, [](const Buffer& read) { return read->constant; });
  return is_constant ? factor : Expr();
}

// The checks in an expression, and the conditions that decide whether they are reached.
std::vector<Expr> causes_of_faults(const Expr& root) {
  std::vector<Expr> causes;
  visit_exprs(root, [&](const Expr& expr) {
    if (expr.as<Check>() != nullptr) causes.push_back(expr);
    if (!is_lazy(expr) || !may_fault(expr)) return;
    causes.push_back(expr.as<Select>() != nullptr ? expr.as<Select>()->condition : expr.as<Binary>()->left);
  });
  return causes;
}

// Whether the nest takes the walk for every line alike, and `causes` are the same for each. A fault that one
// line would not reach is then raised by another.
bool is_alike_for_all_lines(std::vector<Expr> causes, const For& fold, const Stmt& nest) {
  const Range& walk = bounds_of(fold);
  const Var line = as_var(walk.line);
  const std::vector<Stmt> to_line = line ? path_to(nest, line) : std::vector<Stmt>();
  const auto* lines = to_line.empty() ? nullptr : to_line.back().as<For>();
  if (lines == nullptr || lines->kind != LoopKind::Free || !covers(lines->domain, walk.level->lines))
    return false;
  std::vector<Stmt> around = path_to(lines->body, fold.var);
  around.pop_back();
  for (const Stmt& stmt : around)
    for_each_child(stmt, [&](const Expr& control) { causes.push_back(control); }, [](const Stmt&) {});
  const Variation variation(nest);
  return std::ranges::none_of(causes, [&](const Expr& cause) { return variation.varies(cause, line); });
}

// Gives false if it would take a count of the terms to know whether the scale applies.
bool take_scale_out(LinearWalk& linear, const Var& position) {
  std::vector<Factor> kept;
  for (const Factor& factor : factors_of(linear.term)) {
    const bool stays = uses_any(factor.value, {position, linear.coordinate}) || sign_of(factor.value) != 0;
    (stays ? kept : linear.scale).push_back(factor);
  }
  if (linear.scale.empty()) return true;
  linear.term = multiply({}, kept, linear.term->type);
  return !uses(linear.filter, linear.coordinate);
}

}  // namespace

std::optional<LinearWalk> as_linear_walk(const For& fold, const Stmt& nest) {
  const Level& level = bounds_of(fold).level;
  const std::vector<Stmt> parts = statements_of(fold.body);
  if (!level || !level->coordinates || level->trust != Trust::Inspected || parts.size() != 2 ||
      parts[0].as<Let>() == nullptr || fold.accumulators.size() != 1)
    return std::nullopt;
  const auto* filtered = parts[1].as<If>();
  const auto* update = (filtered != nullptr ? filtered->then_body : parts[1]).as<Store>();
  if (update == nullptr || update->op != StoreOp::Add || !is_float(update->value->type) ||
      (filtered != nullptr && (filtered->else_body || uses(filtered->condition, fold.var))))
    return std::nullopt;
  LinearWalk linear = {parts[0].as<Let>()->var, filtered != nullptr ? filtered->condition : boolean(true),
                       update->value, entry_in(update->value, fold.var)};
  if (!linear.entry || !take_scale_out(linear, fold.var)) return std::nullopt;

  std::vector<Expr> causes =
      causes_of_faults(select(linear.filter, linear.term, number(0, linear.term->type)));
  if (causes.empty()) return linear;
  for (Expr& cause : causes) {
    linear.faults_by_coordinate = linear.faults_by_coordinate || uses(cause, linear.coordinate);
    cause = substitute(cause, {{linear.coordinate, integer(0, linear.coordinate->type)}});
  }
  const bool has_entries = level->statistics && level->statistics->longest > 0;
  return has_entries && is_alike_for_all_lines(causes, fold, nest) ? std::optional(linear) : std::nullopt;
}

bool is_barely_sparse(const Level& level) {
  constexpr double kMostCellsForAnEntry = 32;
  return estimated_count(level->lines) * estimated_count(level->extent) <=
         kMostCellsForAnEntry * estimated_count(level->entries);
}

}  // namespace sparloom::passes
