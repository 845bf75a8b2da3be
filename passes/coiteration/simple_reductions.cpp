#include "passes/coiteration/simple_reductions.h"

#include <cmath>

#include "ir/build.h"
#include "ir/reducers.h"

namespace sparloom::passes::coiteration {
namespace {

using namespace ir;

class Decomposition {
 public:
  Decomposition(const Expr& reduction, const ExprMap& lower)
      : node_(*reduction.as<Reduce>()), span_(reduction->span), lower_(lower) {}

  Expr value() const {
    return node_.empty ? select(less(integer(0), count()), over_terms(), node_.empty) : over_terms();
  }

 private:
  Expr simple(ReduceOp op, const Expr& term) const {
    return fresh_copy(
        lower_(make_expr(Reduce{op, node_.var, node_.domain, node_.filter, term}, term->type, span_)));
  }
  Expr count() const { return simple(ReduceOp::Sum, integer(1)); }
  Expr mean_of(const Expr& term) const {
    return simple(ReduceOp::Sum, term) / cast(term->type, maximum(count(), integer(1)));
  }

  // One result in the terms of another reduction. It is hidden from `lower`, which must not see it twice.
  static Expr given(const Expr& result, const ExprMap& reduction_with) {
    const Var hidden = make_var("result", result->type);
    return fresh_copy(substitute(reduction_with(ref(hidden)), {{hidden, result}}));
  }

  Expr over_terms() const {
    const Expr& term = node_.value;
    switch (node_.op) {
      case ReduceOp::Sum:
      case ReduceOp::Prod:
      case ReduceOp::Max:
      case ReduceOp::Min:
        return simple(node_.op, term);
      case ReduceOp::Mean:
        return mean_of(term);
      case ReduceOp::Variance:
        return given(mean_of(term), [&](const Expr& mean) { return mean_of((term - mean) * (term - mean)); });
      case ReduceOp::LogSumExp: {
        const Expr peak = simple(ReduceOp::Max, term);
        const Expr total = given(peak, [&](const Expr& highest) {
          return simple(ReduceOp::Sum, unary(UnaryOp::Exp, term - highest));
        });
        return select(less(unary(UnaryOp::Abs, peak), number(INFINITY, peak->type)),
                      peak + unary(UnaryOp::Log, total), peak);
      }
      case ReduceOp::ArgMax:
      case ReduceOp::ArgMin:
        break;
    }
    const Expr nowhere = integer(range_of(Type::I64).high);
    const ReduceOp extreme = node_.op == ReduceOp::ArgMax ? ReduceOp::Max : ReduceOp::Min;
    const Expr first = given(simple(extreme, term), [&](const Expr& best) {
      const Expr wins = either(equal(term, best), binary(BinaryOp::NotEqual, term, term));
      return simple(ReduceOp::Min, select(wins, ref(node_.var), nowhere));
    });
    return select(equal(first, nowhere), integer(-1), first);
  }

  const Reduce& node_;
  const Span& span_;
  const ExprMap& lower_;
};

}  // namespace

Expr from_simple_reductions(const Expr& reduction, const ExprMap& lower) {
  return Decomposition(reduction, lower).value();
}

Expr reduction_of_stores(const Stmt& root, ReduceOp op, Type type) {
  const auto inner = [&](const Stmt& body) { return reduction_of_stores(body, op, type); };
  if (const auto* node = root.as<Store>()) return node->value;
  if (const auto* choice = root.as<If>())
    return select(choice->condition, inner(choice->then_body), inner(choice->else_body));
  if (const auto* outer = root.as<For>()) {
    const auto* filter = outer->body.as<If>();
    const bool is_filtered = filter != nullptr && !filter->else_body;
    return make_expr(Reduce{op, outer->var, outer->domain, is_filtered ? filter->condition : Expr(),
                            inner(is_filtered ? filter->then_body : outer->body)},
                     type, root->span);
  }
  Expr total;
  for (const Stmt& part : statements_of(root))
    total = total ? combine(store_for(op).value_or(StoreOp::Add), total, inner(part)) : inner(part);
  return total ? total : identity_of(op, type);
}

Expr count_of(const Stmt& loops) { return reduction_of_stores(loops, ReduceOp::Sum, Type::I64); }

Stmt counted_once() { return make_stmt(Store{.value = integer(1)}); }

}  // namespace sparloom::passes::coiteration
