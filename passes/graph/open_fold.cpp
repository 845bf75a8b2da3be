#include "passes/graph/open_fold.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/reducers.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/products.h"

namespace sparloom::passes {
namespace {

using namespace ir;

bool is_walk_length(const Expr& expr) {
  const auto* node = expr.as<Reduce>();
  return node != nullptr && node->op == ReduceOp::Sum && !node->filter && !node->empty &&
         expr->type == Type::I64 && as_integer(node->value) == 1 &&
         std::holds_alternative<Walk>(node->domain);
}

// Has the feed of a maximum also sum `term`, weighted as in a softmax, and gives that sum.
Expr add_scaled_sum(OpenFold::Feed& feed, const Expr& rate, const Expr& term) {
  feed.rate = rate;
  feed.accumulator.reducer = softmax_reducer(term->type, feed.element.size(), rate);
  feed.accumulator.state.push_back(make_buffer("scaled_sum", term->type, Space::Local));
  feed.element.push_back(term);
  return load(feed.accumulator.state.back());
}

}  // namespace

bool needs_loop(const Expr& root) {
  bool found = false;
  visit_exprs(root, [&](const Expr& expr) {
    found = found || (expr.as<Reduce>() != nullptr && !is_walk_length(expr));
  });
  return found;
}

OpenFold::OpenFold(Var var, Domain domain, Span span, const FoldRules& rules)
    : var_(std::move(var)), domain_(std::move(domain)), span_(std::move(span)), rules_(&rules) {}

bool OpenFold::is_needed_by(const Expr& expr) const { return uses_any(expr, results_); }

void OpenFold::define_after(const Var& name, const Stmt& definition) {
  after_.push_back(definition);
  results_.insert(name);
}

Stmt OpenFold::around(const Stmt& body) const {
  std::vector<Stmt> steps;
  For result = {var_, domain_, LoopKind::Serial, body};
  for (const Feed& feed : feeds_) {
    for (const Buffer& cell : feed.accumulator.state) steps.push_back(allocate(cell));
    steps.push_back(reset(feed.accumulator));
    result.accumulators.push_back(feed.accumulator);
  }
  steps.push_back(make_stmt(std::move(result), span_));
  steps.insert(steps.end(), after_.begin(), after_.end());
  return sequence(steps);
}

Expr OpenFold::add_feed(ReduceOp op, const std::string& hint, const Expr& filter,
                        const std::vector<Expr>& element) {
  Feed feed = {{(gives_place(op) ? place_reducer : plain_reducer)(op, element[0]->type)}, filter, element};
  for (const Expr& part : element) {
    feed.accumulator.state.push_back(
        make_buffer(feed.accumulator.state.empty() ? hint : hint + "_at", part->type, Space::Local));
  }
  feeds_.push_back(std::move(feed));
  return load(feeds_.back().accumulator.state.back());
}

Expr OpenFold::count(const Expr& filter) {
  Expr length = length_of(domain_);
  if (!filter) return length;
  return cast(Type::I64, add_feed(ReduceOp::Sum, "count", filter, {integer(1, count_type())}));
}

// A narrow count leaves registers for other things.
Type OpenFold::count_type() const {
  const auto* walk = std::get_if<Walk>(&domain_);
  const Expr most = walk != nullptr ? std::get<Sparse>(walk->pattern->storage).levels[walk->axis]->entries
                                    : length_of(domain_);
  return range_of(Type::I32).contains(Ranges().interval(most)) ? Type::I32 : Type::I64;
}

// The feed of x, if `expr` is x minus its result among `results`, or the reverse.
OpenFold::Gap OpenFold::as_gap(const Expr& expr, const std::map<Var, size_t>& results, const Expr& filter) {
  const auto* gap = expr.as<Binary>();
  if (gap == nullptr || gap->op != BinaryOp::Sub) return {};
  const bool is_reversed = results.contains(as_var(gap->left));
  const auto result = results.find(as_var(is_reversed ? gap->left : gap->right));
  if (result == results.end()) return {};
  Feed& feed = feeds_[result->second];
  if (!same_expr(feed.element[0], is_reversed ? gap->right : gap->left) || !same_expr(feed.filter, filter))
    return {};
  return {&feed, is_reversed};
}

// A sum of (x - mean(x))^2 joins the loop of that mean. Gives the sum, or null if `value` is not of that
// form.
Expr OpenFold::join_spread(const Expr& filter, const Expr& value) {
  const auto* square = value.as<Binary>();
  if (square == nullptr || square->op != BinaryOp::Mul || !same_expr(square->left, square->right)) return {};
  Feed* const feed = as_gap(square->left, means_, filter).feed;
  return feed != nullptr ? add_spread(*feed) : Expr();
}

// Has the feed of a sum follow its terms' squared distances from their mean too, and gives their sum.
Expr OpenFold::add_spread(Feed& feed) const {
  const Type type = feed.element[0]->type;
  std::vector<Buffer>& state = feed.accumulator.state;
  if (state.size() == 1) {
    feed.accumulator.reducer = spread_reducer(type, count_type());
    state.insert(state.end(), {make_buffer("squares", type, Space::Local),
                               make_buffer("seen", count_type(), Space::Local)});
    feed.element.insert(feed.element.end(), {number(0, type), integer(1, count_type())});
  }
  // An infinite term's distance from an infinite mean is NaN.
  return select(is_finite(load(state[0])), load(state[1]), number(NAN, type));
}

// A sum of exp((x - max(x)) * rate) * rest joins the loop of that maximum as a running softmax. Gives the
// sum, or null.
Expr OpenFold::join_softmax(const Expr& filter, const Expr& value) {
  std::vector<Factor> inside;
  std::vector<Factor> outside;
  Weight weight;
  for (const Factor& factor : factors_of(value)) {
    if (!is_needed_by(factor.value)) {
      inside.push_back(factor);
    } else if (!uses(factor.value, var_) && !may_fault(factor.value) && !needs_loop(factor.value)) {
      outside.push_back(factor);
    } else if (weight.feed != nullptr || factor.divides ||
               (weight = as_weight(factor.value, filter)).feed == nullptr) {
      return {};
    }
  }
  Feed* feed = weight.feed;
  if (feed == nullptr || (feed->element.size() > 1 && !same_expr(feed->rate, weight.rate))) return {};
  const Type type = value->type;
  const Expr scaled = add_scaled_sum(*feed, weight.rate, multiply({}, inside, type));
  // Under an infinite peak, the peak's own term is exp(NaN).
  const Expr sum =
      select(is_finite(load(feed->accumulator.state[0])), multiply(scaled, outside, type), number(NAN, type));
  return select(less(integer(0), count(filter)), sum, number(0, type));
}

// The feed of the maximum of x, if `expr` is exp((x - that maximum) * rate) for a rate that is positive.
OpenFold::Weight OpenFold::as_weight(const Expr& expr, const Expr& filter) {
  const auto* exponential = expr.as<Unary>();
  if (exponential == nullptr || exponential->op != UnaryOp::Exp) return {};
  std::vector<Factor> factors = factors_of(exponential->operand);
  const auto place =
      std::ranges::find_if(factors, [&](const Factor& factor) { return is_needed_by(factor.value); });
  const auto [feed, is_reversed] = as_gap(place->value, peaks_, filter);
  if (feed == nullptr || place->divides) return {};
  factors.erase(place);
  if (is_reversed) factors.push_back({number(-1, expr->type)});
  if (factors.empty()) return {feed};
  const Expr rate = multiply({}, factors, expr->type);
  return sign_of(rate) > 0 && rules_->reshapes_nests ? Weight{feed, rate} : Weight();
}

Expr OpenFold::accumulate(const Reduce& node, const Var& name, const Expr& filter, const Expr& value) {
  const Type type = name->type;
  switch (node.op) {
    case ReduceOp::Sum:
      return add_feed(ReduceOp::Sum, "sum", filter, {value});
    case ReduceOp::Prod:
      return add_feed(ReduceOp::Prod, "prod", filter, {value});
    case ReduceOp::Max:
      peaks_[name] = feeds_.size();
      return add_feed(ReduceOp::Max, "highest", filter, {value});
    case ReduceOp::Min:
      return add_feed(ReduceOp::Min, "lowest", filter, {value});
    case ReduceOp::Mean: {
      if (!node.empty) means_[name] = feeds_.size();
      const Expr sum = add_feed(ReduceOp::Sum, "sum", filter, {value});
      return sum / cast(type, maximum(count(filter), integer(1)));
    }
    case ReduceOp::Variance: {
      add_feed(ReduceOp::Sum, "sum", filter, {value});
      const Expr squares = add_spread(feeds_.back());
      return squares / cast(type, maximum(count(filter), integer(1)));
    }
    case ReduceOp::LogSumExp: {
      const Expr peak = add_feed(ReduceOp::Max, "highest", filter, {value});
      const Expr sum = add_scaled_sum(feeds_.back(), {}, number(1, type));
      return select(is_finite(peak), peak + unary(UnaryOp::Log, sum), peak);
    }
    case ReduceOp::ArgMax:
    case ReduceOp::ArgMin:
      break;
  }
  const Expr place = add_feed(node.op, "best", filter, {value, ref(var_)});
  return select(equal(place, integer(range_of(Type::I64).high)), integer(-1), place);
}

Expr OpenFold::join(const Reduce& node, const Var& name) {
  const std::map<Var, Expr> same_var = {{node.var, ref(var_)}};
  const Expr filter = substitute(node.filter, same_var);
  const Expr value = substitute(node.value, same_var);
  if (is_needed_by(filter)) return {};
  Expr result;
  if (!is_needed_by(value)) {
    result = accumulate(node, name, filter, value);
  } else if (node.op == ReduceOp::Sum && is_float(value->type) && rules_->joins_softmax) {
    result = join_softmax(filter, value);
  }
  const bool is_mean = node.op == ReduceOp::Mean;
  if (!result && rules_->reshapes_nests && (is_mean || node.op == ReduceOp::Sum)) {
    result = join_spread(filter, value);
    if (result && is_mean) result = result / cast(value->type, maximum(count(filter), integer(1)));
  }
  if (!result) return {};
  if (node.empty) result = select(less(integer(0), count(filter)), result, node.empty);
  return result;
}

}  // namespace sparloom::passes
