#include "passes/analysis/searches.h"

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// False at the first condition that is no bound, since a later one may be safe only after it.
bool narrow(Window& window, const Var& var, const Expr& condition) {
  const auto* node = condition.as<Binary>();
  if (node == nullptr || window.is_one) return false;
  if (node->op == BinaryOp::And) return narrow(window, var, node->left) && narrow(window, var, node->right);
  const bool is_left = as_var(node->left) == var;
  const Expr& bound = is_left ? node->right : node->left;
  if ((!is_left && as_var(node->right) != var) || uses(bound, var) || contains_expr<Reduce>(bound))
    return false;
  if (node->op == BinaryOp::Equal) {
    window = {bound, {}, true};
    return true;
  }
  if (node->op != BinaryOp::Less || (is_left ? window.beyond : window.lowest)) return false;
  // The bound may be the highest number.
  (is_left ? window.beyond : window.lowest) =
      is_left ? bound : minimum(bound, integer(range_of(Type::I64).high - 1)) + 1;
  return true;
}

}  // namespace

std::optional<Window> window_of(const Var& var, const Domain& domain, const Expr& filter) {
  const auto* walk = std::get_if<Walk>(&domain);
  if (walk == nullptr || !filter || !sparse_of(walk->pattern)->is_sorted ||
      !kFormats[sparse_of(walk->pattern)->format].has_lines_along(walk->axis))
    return std::nullopt;
  Window window;
  narrow(window, var, filter);
  return window.lowest || window.beyond ? std::optional(window) : std::nullopt;
}

std::optional<Window> window_of(const For& loop) {
  const auto* choice = loop.body.as<If>();
  if (choice == nullptr || choice->else_body || !is_unmapped(loop.kind)) return std::nullopt;
  std::optional<Window> window = window_of(loop.var, loop.domain, choice->condition);
  if (!window) return window;
  const std::set<Buffer> written = effects_of(loop.body).writes;
  if (loads_any(window->lowest, written) || loads_any(window->beyond, written)) return std::nullopt;
  return window;
}

}  // namespace sparloom::passes
