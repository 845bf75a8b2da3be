#include "passes/gradient/line_sums.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"
#include "passes/gradient/algebra.h"

namespace sparloom::passes::gradient {
namespace {

using namespace ir;

// The sum over `loops` of the two parts' product.
struct Term {
  Context loops;
  Expr of_line;
  Expr of_entry;  // reads no tensor of the backward pass
};
using Terms = std::optional<std::vector<Term>>;

class Expander {
 public:
  Expander(Var entry, const std::set<Buffer>& backward, Variables& variables)
      : entry_(std::move(entry)), backward_(backward), variables_(variables) {}

  Terms terms_of(const Expr& expr, const Context& context) {
    if (!uses(expr, entry_)) return std::vector<Term>{{{}, expr, number(1, expr->type)}};
    if (const auto* node = expr.as<Reduce>()) return of_reduction(*node, context);
    const auto* node = expr.as<Binary>();
    if (node == nullptr || (node->op != BinaryOp::Add && node->op != BinaryOp::Sub))
      return of_product(expr, context);
    Terms left = terms_of(node->left, context);
    const Terms right = terms_of(node->op == BinaryOp::Add ? node->right : negated(node->right), context);
    if (!left || !right) return std::nullopt;
    left->insert(left->end(), right->begin(), right->end());
    return left;
  }

 private:
  Terms of_reduction(const Reduce& node, const Context& context) {
    if (node.op != ReduceOp::Sum || node.filter || node.empty ||
        !is_rectangular({node.var, node.domain}, context))
      return std::nullopt;
    const Var var = variables_.over(node.domain, node.var->name, context);
    Terms terms =
        terms_of(substitute(node.value, {{node.var, ref(var)}}), with_loop(context, var, node.domain));
    if (!terms) return std::nullopt;
    for (Term& term : *terms) term.loops.insert(term.loops.begin(), {var, node.domain});
    return terms;
  }

  Terms of_product(const Expr& expr, const Context& context) {
    const auto is_backward = [&](const Expr& part) { return loads_any(part, backward_); };
    Product others = Product::of(expr);
    if (std::ranges::count_if(others.factors, is_backward) != 1 ||
        std::ranges::any_of(others.divisors, is_backward))
      return std::nullopt;
    const Expr factor = *std::ranges::find_if(others.factors, is_backward);
    std::erase_if(others.factors, is_backward);
    Terms terms = factor.same_as(expr) ? std::nullopt : terms_of(factor, context);
    if (!terms) return std::nullopt;
    for (Term& term : *terms) term.of_entry = times(term.of_entry, others.to_expr(expr->type));
    return terms;
  }

  Var entry_;
  const std::set<Buffer>& backward_;
  Variables& variables_;
};

}  // namespace

std::optional<Flow> summed_in_forward_pass(const Flow& flow, const std::set<Buffer>& backward,
                                           Workshop& workshop) {
  const Frame& walk = *std::ranges::find_if(flow.context, walk_of);
  Context line = flow.context;
  std::erase_if(line, walk_of);
  const auto is_of_entry = [&](const Frame& frame) {
    return !frame.var || vars_used_by(frame).contains(walk.var);
  };
  if (std::ranges::any_of(line, is_of_entry)) return std::nullopt;
  const Terms terms = Expander(walk.var, backward, workshop.variables).terms_of(flow.weight, flow.context);
  if (!terms) return std::nullopt;
  Expr weight = number(0, flow.weight->type);
  for (const Term& term : *terms) {
    Context around = line;
    around.insert(around.end(), term.loops.begin(), term.loops.end());
    const Expr cell =
        workshop.keeper.keep(reduction(ReduceOp::Sum, walk, {}, term.of_entry), around, "line_sum");
    if (cell.as<Load>() == nullptr) return std::nullopt;
    weight = plus(weight, summed(line, term.loops, times(term.of_line, cell)));
  }
  // An empty line's gradient is zero, even if its results' are infinite.
  return Flow{flow.node, with_condition(line, less(integer(0), count_of({walk}))), weight};
}

}  // namespace sparloom::passes::gradient
