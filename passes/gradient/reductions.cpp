#include "passes/gradient/reductions.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/gradient/algebra.h"
#include "passes/gradient/narrowing.h"
#include "passes/gradient/versions.h"

namespace sparloom::passes::gradient {
namespace {

using namespace ir;

class ReductionRule {
 public:
  ReductionRule(const Flow& flow, Workshop& workshop)
      : flow_(flow), node_(*flow.node.as<Reduce>()), type_(flow.node->type), keeper_(workshop.keeper) {
    const Var var = workshop.variables.over(node_.domain, node_.var->name, flow.context);
    const std::map<Var, Expr> shared = {{node_.var, ref(var)}};
    own_ = with_condition({{var, node_.domain}}, node_.filter ? substitute(node_.filter, shared) : Expr());
    term_ = substitute(node_.value, shared);
    // A condition that the reduction has terms says nothing more inside it.
    inner_ = flow.context;
    const Expr has_terms = less(integer(0), count_of({own_[0]}));
    std::erase_if(inner_,
                  [&](const Frame& frame) { return !frame.var && same_expr(frame.condition, has_terms); });
    inner_.insert(inner_.end(), own_.begin(), own_.end());
  }

  std::vector<Flow> flows() && {
    switch (node_.op) {
      case ReduceOp::Sum:
        sum();
        break;
      case ReduceOp::Mean:
        to_terms(share_among(own_, "count"));
        break;
      case ReduceOp::Variance:
        to_terms(times(
            2, times(share_among(own_, "count"), term_ - over_terms(ReduceOp::Mean, term_, {}, "mean"))));
        break;
      case ReduceOp::LogSumExp:
        to_terms(times(flow_.weight, call(UnaryOp::Exp, term_ - result())));
        break;
      case ReduceOp::Prod:
        product();
        break;
      case ReduceOp::Max:
      case ReduceOp::Min:
        extreme();
        break;
      case ReduceOp::ArgMax:
      case ReduceOp::ArgMin:
        break;
    }
    if (node_.empty)
      flows_.push_back(
          {node_.empty, with_condition(flow_.context, equal(count_of(own_), integer(0))), flow_.weight});
    return std::move(flows_);
  }

 private:
  void to_terms(const Expr& weight) { flows_.push_back({term_, inner_, weight}); }

  Expr result() const { return flow_.result ? flow_.result : keeper_.keep(flow_.node, flow_.context); }

  // Another reduction over the same terms, or over those of them that meet a condition.
  Expr over_terms(ReduceOp op, const Expr& value, const Expr& condition, const std::string& name) const {
    Expr filter = own_.size() > 1 ? own_[1].condition : Expr();
    if (condition) filter = filter ? both(filter, condition) : condition;
    return keeper_.keep(reduction(op, own_[0], filter, value), flow_.context, name);
  }

  // The weight over the number of points. Where that number varies as the weight does, the quotient is
  // stored.
  Expr share_among(const Context& points, const std::string& name) const {
    const Expr count = count_of(points);
    if (count.as<Reduce>() != nullptr && flow_.result && part_fully(flow_.context, count).inner.empty()) {
      const Expr at_least_one = cast(type_, maximum(count, integer(1)));
      if (Expr share = keeper_.store(over(flow_.weight, at_least_one), flow_.context, "share")) return share;
    }
    return over(flow_.weight, cast(type_, keeper_.keep(count, flow_.context, name)));
  }

  // A sum of the same points is zero where there are none, which saves counting them.
  Context where_it_divides(const Expr& divisor) const {
    const Expr stored = keeper_.value_in(divisor);
    const auto* total = stored ? stored.as<Reduce>() : nullptr;
    if (total == nullptr || total->op != ReduceOp::Sum || total->empty || is_rectangular(own_[0], inner_) ||
        !same_domain(total->domain, node_.domain))
      return where_visited({flow_.context, own_}, {});
    return with_condition(flow_.context, binary(BinaryOp::NotEqual, divisor, number(0, divisor->type)));
  }

  // The gradient of a divisor that all terms have follows from the sum itself, with no walk.
  void sum() {
    Product term = Product::of(term_);
    Expr weight = flow_.weight;
    const size_t divisors = term.divisors.size();
    if (flow_.result && own_.size() == 1) {
      std::erase_if(term.divisors, [&](const Expr& divisor) {
        if (uses(divisor, own_[0].var) || !purity_of(divisor).loads) return false;
        flows_.push_back(
            {divisor, where_it_divides(divisor), negated(over(times(flow_.weight, flow_.result), divisor))});
        weight = over(weight, divisor);
        return true;
      });
    }
    if (term.divisors.size() < divisors) term_ = term.to_expr(type_);
    to_terms(weight);
  }

  void product() {
    const Expr is_zero = equal(term_, number(0, type_));
    const Expr nonzero = over_terms(ReduceOp::Prod, term_, negation(is_zero), "nonzero");
    const Expr zero_sum = over_terms(ReduceOp::Sum, term_, is_zero, "zero_sum");
    const Expr zeros = over_terms(ReduceOp::Sum, integer(1), is_zero, "zeros");
    to_terms(times(flow_.weight, product_of_others(term_, result(), nonzero, zero_sum, zeros)));
  }

  // Whether the current term is the one that the reduction gives.
  Expr wins() const {
    if (is_reproducible(term_)) return equal(term_, result());
    if (const Expr stored = keeper_.store(term_, inner_, "term"))
      return equal(stored, over_terms(node_.op, stored, {}, "best"));
    const auto is_entry = [](const Access& access) { return static_cast<bool>(pattern_of(access.buffer)); };
    if (std::holds_alternative<Walk>(node_.domain) && std::ranges::any_of(accesses_of(term_), is_entry))
      refuse(flow_.node->span,
             "the entry that wins here cannot be found again; store the terms in a 'temp' first");
    const ReduceOp place = node_.op == ReduceOp::Max ? ReduceOp::ArgMax : ReduceOp::ArgMin;
    return equal(ref(own_[0].var), over_terms(place, term_, {}, "winner"));
  }

  void extreme() {
    const Expr condition = wins();
    const Expr share = share_among(with_condition(own_, condition), "ties");
    flows_.push_back({term_, with_condition(inner_, condition), share});
  }

  const Flow& flow_;
  const Reduce& node_;
  Type type_;
  Keeper& keeper_;
  Context own_;  // the reduction's loop and its filter
  Context inner_;
  Expr term_;
  std::vector<Flow> flows_;
};

}  // namespace

std::vector<Flow> flows_to_terms(const Flow& flow, Workshop& workshop) {
  return ReductionRule(flow, workshop).flows();
}

bool is_reproducible(const Expr& term) {
  bool has_sum = false;
  bool has_product = false;
  const std::function<void(const Expr&)> visit = [&](const Expr& expr) {
    if (expr.as<Load>() != nullptr) return;
    const auto* node = is_float(expr->type) ? expr.as<Binary>() : nullptr;
    const bool reduces = is_float(expr->type) && expr.as<Reduce>() != nullptr;
    has_sum =
        has_sum || reduces || (node != nullptr && (node->op == BinaryOp::Add || node->op == BinaryOp::Sub));
    has_product = has_product || reduces || (node != nullptr && node->op == BinaryOp::Mul);
    for_each_child(expr, visit);
  };
  visit(term);
  return !(has_sum && has_product);
}

Expr product_of_others(const Expr& term, const Expr& whole, const Expr& nonzero, const Expr& zero_sum,
                       const Expr& zeros) {
  // Beside one more zero it is zero too, but written so that it can be differentiated again.
  const Expr beside_zero = only_if(equal(zeros, integer(2)), nonzero * (zero_sum - term));
  return select(equal(term, number(0, term->type)), select(equal(zeros, integer(1)), nonzero, beside_zero),
                whole / term);
}

}  // namespace sparloom::passes::gradient
