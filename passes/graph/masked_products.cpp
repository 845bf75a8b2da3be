#include "passes/graph/masked_products.h"

#include <algorithm>
#include <utility>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/speculation.h"
#include "passes/graph/tiled_products.h"

namespace sparloom::passes {
namespace {

using namespace ir;

class ProductNamer {
 public:
  explicit ProductNamer(const std::vector<Definition>& definitions) : definitions_(definitions) {}

  Stmt with_lets_before(const Stmt& stmt) && {
    const Stmt rest = map_children(
        stmt, [&](const Expr& expr) { return with_names(expr, {}); },
        [](const Stmt& child) { return child; });
    return lets_.empty() ? stmt : sequence({sequence(lets_), rest});
  }

 private:
  // `mask` says when the expression is evaluated, and is null for always.
  Expr with_names(const Expr& expr, const Expr& mask) {
    if (expr.as<Reduce>() != nullptr) return mask && suits_tiles(expr, mask) ? add_let(expr, mask) : expr;
    const auto* choice = expr.as<Select>();
    if (choice == nullptr)
      return is_lazy(expr) ? expr
                           : map_children(expr, [&](const Expr& child) { return with_names(child, mask); });
    // Arms that cannot fault are computed always.
    if (contains_expr<Reduce>(choice->condition) || !(mask || may_fault(expr))) return expr;
    const auto arm = [&](const Expr& value, const Expr& taken) {
      return with_names(value, mask ? both(mask, taken) : taken);
    };
    const Expr first = arm(choice->if_true, choice->condition);
    return select(choice->condition, first, arm(choice->if_false, negation(choice->condition)));
  }

  bool suits_tiles(const Expr& sum, const Expr& mask) const {
    const auto is_one_sided = [&](const TileAxes& axes) {
      return !uses(mask, axes.row.var) || !uses(mask, axes.column.var);
    };
    bool found = false;
    visit_exprs(sum, [&](const Expr& part) {
      found = found || std::ranges::any_of(definitions_, [&](const Definition& definition) {
                return definition.in_place.same_as(part) &&
                       std::ranges::any_of(tile_axes_of(definition), is_one_sided);
              });
    });
    const Reduce& node = *sum.as<Reduce>();
    return found && node.op == ReduceOp::Sum && !node.empty && has_bounded_reductions(sum) &&
           std::ranges::none_of(exprs_of(node.domain), may_fault);
  }

  Expr add_let(const Expr& sum, const Expr& mask) {
    Reduce node = *sum.as<Reduce>();
    if (may_fault(sum)) node.filter = node.filter ? both(fresh_copy(mask), node.filter) : fresh_copy(mask);
    const Var product = make_var("product", sum->type);
    lets_.push_back(let(product, make_expr(std::move(node), sum->type, sum->span), sum->span));
    return ref(product);
  }

  const std::vector<Definition>& definitions_;
  std::vector<Stmt> lets_;
};

}  // namespace

Stmt filter_masked_products(const Stmt& nest, const Options& options) {
  if (options.backend != Backend::Cuda) return nest;
  std::vector<Definition> masked = definitions_in(nest);
  std::erase_if(masked, [](const Definition& definition) { return !definition.lazy; });
  if (masked.empty()) return nest;
  return rewrite_stmts(nest, [&](const Stmt& stmt) {
    return stmt.as<Store>() != nullptr ? ProductNamer(masked).with_lets_before(stmt) : stmt;
  });
}

}  // namespace sparloom::passes
