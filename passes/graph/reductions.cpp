#include <algorithm>
#include <cmath>
#include <utility>

#include "ir/build.h"
#include "ir/reducers.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/products.h"
#include "passes/analysis/searches.h"
#include "passes/analysis/speculation.h"
#include "passes/graph/chained_products.h"
#include "passes/graph/graph.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// A reduction whose invariant parts have been taken out, and the variable that stands for its result.
struct Pending {
  Var result;
  Reduce node;
  Expr original;
};

// One accumulator and what each iteration gives it.
struct Feed {
  Accumulator accumulator;
  Expr filter;
  std::vector<Expr> element;
  Expr rate;  // of a softmax, as `softmax_reducer` takes it
};

// One loop, with the lets that it needs before it and those that finish its reductions after it.
struct Fold {
  Var var;
  Domain domain;
  Span span;
  std::vector<Feed> feeds;
  std::vector<Stmt> finish;
  std::map<Var, size_t> peaks;  // the feeds of the maxima, by their results
  std::map<Var, size_t> means;  // likewise
  std::set<Var> results;
};

bool uses_any(const Expr& expr, const std::set<Var>& vars) {
  return expr && std::ranges::any_of(free_vars(expr), [&](const Var& var) { return vars.contains(var); });
}

bool is_walk_length(const Expr& expr) {
  const auto* node = expr.as<Reduce>();
  return node != nullptr && node->op == ReduceOp::Sum && !node->filter && !node->empty &&
         expr->type == Type::I64 && as_integer(node->value) == 1 &&
         std::holds_alternative<Walk>(node->domain);
}

bool needs_loop(const Expr& root) {
  bool found = false;
  visit_exprs(root, [&](const Expr& expr) {
    found = found || (expr.as<Reduce>() != nullptr && !is_walk_length(expr));
  });
  return found;
}

Expr length_of(const Domain& domain) {
  if (const auto* bounds = std::get_if<Range>(&domain)) return trip_count(*bounds);
  return make_expr(Reduce{ReduceOp::Sum, make_var("entry"), domain, {}, integer(1)}, Type::I64);
}

bool always_evaluates(const Expr& expr, const Expr& part) {
  if (same_expr(expr, part)) return true;
  if (const auto* fold = expr.as<Reduce>()) {
    const auto* bounds = std::get_if<Range>(&fold->domain);
    return bounds != nullptr && !fold->filter && Ranges().proves_less(bounds->begin, bounds->end) &&
           always_evaluates(fold->value, part);
  }
  bool found = false;
  bool is_certain = true;
  for_each_child(expr, [&](const Expr& child) {
    if (std::exchange(is_certain, is_certain && !is_lazy(expr)))
      found = found || always_evaluates(child, part);
  });
  return found;
}

// Whether `expr` cannot fault once `earlier` has been evaluated.
bool adds_no_check(const Expr& expr, const Expr& earlier) {
  bool is_safe = true;
  visit_exprs(expr, [&](const Expr& part) {
    is_safe = is_safe && (part.as<Check>() == nullptr || always_evaluates(earlier, part));
  });
  return is_safe;
}

struct Rules : Options {
  bool joins_softmax = true;
};

Stmt lower(const Stmt& stmt, const Rules& options);

// Takes the reductions out of expressions that are evaluated together, and makes the statements before them.
class Extractor {
 public:
  explicit Extractor(const Rules& options) : options_(&options) {}

  Expr extract(const Expr& expr) {
    if (!needs_loop(expr)) return expr;
    if (expr.as<Reduce>() != nullptr) return extract_reduction(expr);
    if (const auto* node = expr.as<Select>())
      return extract_choice(expr, node->condition, node->if_true, node->if_false);
    if (const auto* node = expr.as<Binary>(); node != nullptr && is_logical(node->op)) {
      return node->op == BinaryOp::And ? extract_choice(expr, node->left, node->right, boolean(false))
                                       : extract_choice(expr, node->left, boolean(true), node->right);
    }
    return map_children(expr, [&](const Expr& child) { return extract(child); });
  }

  Stmt finish() {
    close_fold();
    return sequence(done_);
  }

 private:
  Stmt lower(const Stmt& stmt) const { return passes::lower(stmt, *options_); }

  Expr extract_choice(const Expr& expr, const Expr& condition, const Expr& if_true, const Expr& if_false) {
    const Expr test = extract(condition);
    if (!needs_loop(if_true) && !needs_loop(if_false)) return select(test, if_true, if_false);
    // A harmless arm may as well be computed always, so that it can share a loop and be balanced.
    const auto is_harmless = [&](const Expr& arm) {
      return !may_fault(arm) && is_cheap_to_speculate(without_known_reductions(arm));
    };
    if (is_harmless(if_true) && is_harmless(if_false)) {
      const Expr first = extract(if_true);
      return select(test, first, extract(if_false));
    }
    close_fold();
    const Buffer chosen = make_buffer("chosen", expr->type, Space::Local);
    done_.push_back(allocate(chosen));
    done_.push_back(branch(test, lower(store(chosen, {}, without_known_reductions(if_true), expr->span)),
                           lower(store(chosen, {}, without_known_reductions(if_false), expr->span))));
    return name("chosen", load(chosen));
  }

  // With the results of the reductions that are computed anyway in their place.
  Expr without_known_reductions(const Expr& expr) const {
    const auto known =
        expr.as<Reduce>() == nullptr
            ? named_.end()
            : std::ranges::find_if(named_, [&](const auto& entry) { return same_expr(entry.first, expr); });
    if (known != named_.end()) return ref(known->second);
    return map_children(expr, [&](const Expr& child) { return without_known_reductions(child); });
  }

  // A term under a filter that has been extracted, such as a cutoff on a distance. It takes the filter's
  // reductions, and loads from the filter's tensors beside it, where a CPU's lanes need no mask to gather.
  Expr beside_filter(const Expr& term, const Expr& filter) {
    if (term.as<Reduce>() != nullptr) return without_known_reductions(term);
    const auto* read = term.as<Load>();
    if (read != nullptr && effects_of(filter).reads.contains(read->buffer) && !needs_loop(term) &&
        adds_no_check(term, filter))
      return name(read->buffer->name + "_value", term);
    return map_children(term, [&](const Expr& child) { return beside_filter(child, filter); });
  }

  Expr name(const std::string& hint, const Expr& value) {
    for (const auto& [known, var] : named_) {
      if (same_expr(known, value)) return ref(var);
    }
    const Var var = make_var(hint, value->type);
    named_.emplace_back(value, var);
    if (fold_ && uses_any(value, fold_->results)) {
      fold_->finish.push_back(let(var, value));
      fold_->results.insert(var);
    } else {
      done_.push_back(let(var, value));
    }
    return ref(var);
  }

  // Whether a reduction evaluates no term unless `outer` has one.
  static bool runs_with(const Reduce& inner, const Reduce& outer) {
    return same_domain(inner.domain, outer.domain) && !may_fault(inner.empty) &&
           (!outer.filter ||
            same_expr(substitute(inner.filter, {{inner.var, ref(outer.var)}}), outer.filter));
  }

  // Computes before the loop the parts of `expr` that do not depend on `varying`. `always` is whether every
  // iteration that passes the filter of `outer` evaluates it.
  Expr hoist(const Expr& expr, const Reduce& outer, std::set<Var> varying, bool always) {
    if (!expr) return expr;
    const auto* reduce = expr.as<Reduce>();
    if (!uses_any(expr, varying)) {
      if (!may_fault(expr) && reduce != nullptr && has_bounded_reductions(expr)) return extract(expr);
      // A costly arm stays under its condition.
      if (expr.as<Select>() != nullptr && needs_loop(expr) && !is_cheap_to_speculate(expr) &&
          !may_fault(expr) && has_bounded_reductions(expr))
        return extract(expr);
      if (!may_fault(expr) && expr.as<Load>() != nullptr && !needs_loop(expr))
        return name(expr.as<Load>()->buffer->name + "_value", expr);
      if (always && reduce != nullptr) {
        if (runs_with(*reduce, outer)) return extract(expr);
        const Expr terms =
            outer.filter
                ? fresh_copy(make_expr(
                      Reduce{ReduceOp::Sum, outer.var, outer.domain, outer.filter, integer(1)}, Type::I64))
                : length_of(outer.domain);
        return extract(select(less(integer(0), terms), expr, number(0, expr->type)));
      }
    }
    if (reduce != nullptr) varying.insert(reduce->var);
    const bool lazy = is_lazy(expr);
    always = always && reduce == nullptr;
    return map_children(expr, [&](const Expr& child) {
      return hoist(child, outer, varying, std::exchange(always, always && !lazy));
    });
  }

  Expr extract_reduction(const Expr& expr) {
    for (const auto& [known, var] : named_) {
      if (same_expr(known, expr)) return ref(var);
    }
    Reduce node = *expr.as<Reduce>();
    std::visit(Overloaded{[&](Range& bounds) {
                            bounds.begin = extract(bounds.begin);
                            bounds.end = extract(bounds.end);
                          },
                          [&](Walk& walk) { walk.fixed = extract(walk.fixed); }},
               node.domain);
    // A search has a term only if it finds its entry, so nothing is saved by computing part of that first.
    if (!is_search(node.var, node.domain, node.filter))
      node.value = hoist(node.value, node, {node.var}, !node.filter || options_->reshapes_nests);
    const Expr filter = std::exchange(node.filter, {});
    node.filter = hoist(filter, node, {node.var}, true);
    const Pending pending = {make_var(std::string(kReduceOps[node.op].result), expr->type), node, expr};
    // A search keeps a loop of its own, which will visit one entry.
    const bool searches = is_search(node.var, node.domain, node.filter);
    if (searches || !fold_ || !same_domain(fold_->domain, node.domain) || !join(pending)) {
      close_fold();
      fold_ = Fold{make_var(*node.var), node.domain, expr->span};
      join(pending);
    }
    if (searches) close_fold();
    named_.emplace_back(expr, pending.result);
    return ref(pending.result);
  }

  Expr add_feed(ReduceOp op, const std::string& hint, const Expr& filter, const std::vector<Expr>& element) {
    Feed feed = {{(gives_place(op) ? place_reducer : plain_reducer)(op, element[0]->type)}, filter, element};
    for (const Expr& part : element) {
      feed.accumulator.state.push_back(
          make_buffer(feed.accumulator.state.empty() ? hint : hint + "_at", part->type, Space::Local));
    }
    fold_->feeds.push_back(std::move(feed));
    return load(fold_->feeds.back().accumulator.state.back());
  }

  Expr count(const Expr& filter) {
    Expr length = length_of(fold_->domain);
    if (!filter) return length;
    return cast(Type::I64, add_feed(ReduceOp::Sum, "count", filter, {integer(1, count_type())}));
  }

  // A narrow count leaves registers for other things.
  Type count_type() const {
    const auto* walk = std::get_if<Walk>(&fold_->domain);
    const Expr most = walk != nullptr ? std::get<Sparse>(walk->pattern->storage).levels[walk->axis]->entries
                                      : length_of(fold_->domain);
    return range_of(Type::I32).contains(Ranges().interval(most)) ? Type::I32 : Type::I64;
  }

  // A sum of (x - mean(x))^2 joins the loop of that mean. Gives the sum, or null if `value` is not of that
  // form.
  Expr join_spread(const Expr& filter, const Expr& value) {
    const auto* square = value.as<Binary>();
    if (square == nullptr || square->op != BinaryOp::Mul || !same_expr(square->left, square->right))
      return {};
    const auto* gap = square->left.as<Binary>();
    if (gap == nullptr || gap->op != BinaryOp::Sub) return {};
    const bool is_reversed = fold_->means.contains(as_var(gap->left));
    const auto mean = fold_->means.find(as_var(is_reversed ? gap->left : gap->right));
    if (mean == fold_->means.end()) return {};
    Feed& feed = fold_->feeds[mean->second];
    if (!same_expr(feed.element[0], is_reversed ? gap->right : gap->left) || !same_expr(feed.filter, filter))
      return {};
    return add_spread(feed);
  }

  // Has the feed of a sum follow its terms' squared distances from their mean too, and gives their sum.
  Expr add_spread(Feed& feed) const {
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

  // Has the feed of a maximum also sum `term`, weighted as in a softmax, and gives that sum.
  static Expr add_scaled_sum(Feed& feed, const Expr& rate, const Expr& term) {
    feed.rate = rate;
    feed.accumulator.reducer = softmax_reducer(term->type, feed.element.size(), rate);
    feed.accumulator.state.push_back(make_buffer("scaled_sum", term->type, Space::Local));
    feed.element.push_back(term);
    return load(feed.accumulator.state.back());
  }

  // A sum of exp((x - max(x)) * rate) * rest joins the loop of that maximum as a running softmax. Gives the
  // sum, or null.
  Expr join_softmax(const Expr& filter, const Expr& value) {
    std::vector<Factor> inside;
    std::vector<Factor> outside;
    Weight weight;
    for (const Factor& factor : factors_of(value)) {
      if (!uses_any(factor.value, fold_->results)) {
        inside.push_back(factor);
      } else if (!uses(factor.value, fold_->var) && !may_fault(factor.value) && !needs_loop(factor.value)) {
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
    const Expr sum = select(is_finite(load(feed->accumulator.state[0])), multiply(scaled, outside, type),
                            number(NAN, type));
    return select(less(integer(0), count(filter)), sum, number(0, type));
  }

  struct Weight {
    Feed* feed = nullptr;
    Expr rate;
  };

  // The feed of the maximum of x, if `expr` is exp((x - that maximum) * rate) for a rate that is positive.
  Weight as_weight(const Expr& expr, const Expr& filter) {
    const auto* exponential = expr.as<Unary>();
    if (exponential == nullptr || exponential->op != UnaryOp::Exp) return {};
    std::vector<Factor> factors = factors_of(exponential->operand);
    const auto place = std::ranges::find_if(
        factors, [&](const Factor& factor) { return uses_any(factor.value, fold_->results); });
    const auto* gap = place->value.as<Binary>();
    if (gap == nullptr || gap->op != BinaryOp::Sub || place->divides) return {};
    const bool is_reversed = fold_->peaks.contains(as_var(gap->left));
    const auto peak = fold_->peaks.find(as_var(is_reversed ? gap->left : gap->right));
    if (peak == fold_->peaks.end()) return {};
    Feed& feed = fold_->feeds[peak->second];
    if (!same_expr(feed.element[0], is_reversed ? gap->right : gap->left) || !same_expr(feed.filter, filter))
      return {};
    factors.erase(place);
    if (is_reversed) factors.push_back({number(-1, expr->type)});
    if (factors.empty()) return {&feed};
    const Expr rate = multiply({}, factors, expr->type);
    return sign_of(rate) > 0 && options_->reshapes_nests ? Weight{&feed, rate} : Weight();
  }

  Expr accumulate(const Pending& pending, const Expr& filter, const Expr& value) {
    const Type type = pending.result->type;
    switch (pending.node.op) {
      case ReduceOp::Sum:
        return add_feed(ReduceOp::Sum, "sum", filter, {value});
      case ReduceOp::Prod:
        return add_feed(ReduceOp::Prod, "prod", filter, {value});
      case ReduceOp::Max:
        fold_->peaks[pending.result] = fold_->feeds.size();
        return add_feed(ReduceOp::Max, "highest", filter, {value});
      case ReduceOp::Min:
        return add_feed(ReduceOp::Min, "lowest", filter, {value});
      case ReduceOp::Mean: {
        if (!pending.node.empty) fold_->means[pending.result] = fold_->feeds.size();
        const Expr sum = add_feed(ReduceOp::Sum, "sum", filter, {value});
        return sum / cast(type, maximum(count(filter), integer(1)));
      }
      case ReduceOp::Variance: {
        add_feed(ReduceOp::Sum, "sum", filter, {value});
        const Expr squares = add_spread(fold_->feeds.back());
        return squares / cast(type, maximum(count(filter), integer(1)));
      }
      case ReduceOp::LogSumExp: {
        const Expr peak = add_feed(ReduceOp::Max, "highest", filter, {value});
        const Expr sum = add_scaled_sum(fold_->feeds.back(), {}, number(1, type));
        return select(is_finite(peak), peak + unary(UnaryOp::Log, sum), peak);
      }
      case ReduceOp::ArgMax:
      case ReduceOp::ArgMin:
        break;
    }
    const Expr place = add_feed(pending.node.op, "best", filter, {value, ref(fold_->var)});
    return select(equal(place, integer(range_of(Type::I64).high)), integer(-1), place);
  }

  // Adds the reduction to the open loop, unless it needs one of that loop's results.
  bool join(const Pending& pending) {
    const std::map<Var, Expr> same_var = {{pending.node.var, ref(fold_->var)}};
    const Expr filter = substitute(pending.node.filter, same_var);
    const Expr value = substitute(pending.node.value, same_var);
    if (uses_any(filter, fold_->results)) return false;
    Expr result;
    if (!uses_any(value, fold_->results)) {
      result = accumulate(pending, filter, value);
    } else if (pending.node.op == ReduceOp::Sum && is_float(value->type) && options_->joins_softmax) {
      result = join_softmax(filter, value);
    }
    const bool is_mean = pending.node.op == ReduceOp::Mean;
    if (!result && options_->reshapes_nests && (is_mean || pending.node.op == ReduceOp::Sum)) {
      result = join_spread(filter, value);
      if (result && is_mean) result = result / cast(value->type, maximum(count(filter), integer(1)));
    }
    if (!result) return false;
    if (pending.node.empty) result = select(less(integer(0), count(filter)), result, pending.node.empty);
    fold_->finish.push_back(lower(let(pending.result, result, pending.original->span)));
    fold_->results.insert(pending.result);
    return true;
  }

  // Removes the feeds that have the first one's filter, and gives their updates.
  Stmt updates_under_filter(std::vector<Feed>& feeds, const Span& span) const {
    const Expr filter = feeds.front().filter;
    std::vector<Stmt> values;
    std::vector<Stmt> updates;
    Extractor test(*options_);
    const Expr condition = filter ? test.extract(filter) : Expr();
    const bool reuses_test =
        options_->backend == Backend::Cpu && options_->reshapes_nests && filter && needs_loop(filter);
    Extractor inner(*options_);
    std::erase_if(feeds, [&](const Feed& feed) {
      if (!same_expr(feed.filter, filter)) return false;
      std::vector<Expr> element = feed.element;
      // A merge that reads a value twice gets it by name.
      const bool reads_twice = feed.accumulator.state.size() > 1;
      for (Expr& part : element) {
        part = inner.extract(reuses_test ? test.beside_filter(part, filter) : part);
        if (!reads_twice || as_var(part) || part.as<FloatConst>() != nullptr || as_integer(part)) continue;
        const Var term = make_var("term", part->type);
        values.push_back(let(term, std::exchange(part, ref(term)), span));
      }
      updates.push_back(update(feed.accumulator, element));
      return true;
    });
    Stmt body = sequence({inner.finish(), sequence(values), sequence(updates)});
    if (!filter) return body;
    return sequence({test.finish(), branch(condition, body, {}, span)});
  }

  void close_fold() {
    if (!fold_) return;
    Fold fold = *std::exchange(fold_, std::nullopt);
    For result = {fold.var, fold.domain, LoopKind::Serial};
    for (const Feed& feed : fold.feeds) {
      for (const Buffer& cell : feed.accumulator.state) done_.push_back(allocate(cell));
      done_.push_back(reset(feed.accumulator));
      result.accumulators.push_back(feed.accumulator);
    }
    std::vector<Stmt> body;
    while (!fold.feeds.empty()) body.push_back(updates_under_filter(fold.feeds, fold.span));
    result.body = sequence(body);
    done_.push_back(make_stmt(std::move(result), fold.span));
    done_.insert(done_.end(), fold.finish.begin(), fold.finish.end());
  }

  const Rules* options_;
  std::vector<Stmt> done_;
  std::optional<Fold> fold_;
  std::vector<std::pair<Expr, Var>> named_;
};

// Neighbouring stores share their loops as long as none reads what an earlier one wrote. So do lets that
// name reductions.
Stmt lower(const Stmt& stmt, const Rules& options) {
  std::vector<Stmt> result;
  Extractor extractor(options);
  std::vector<Stmt> waiting;
  std::set<Buffer> written;
  std::map<Var, Expr> named;  // by the waiting lets
  const auto flush = [&] {
    result.push_back(std::exchange(extractor, Extractor(options)).finish());
    result.push_back(sequence(std::exchange(waiting, {})));
    written.clear();
    named.clear();
  };
  for (const Stmt& part : statements_of(stmt)) {
    const auto* binding = part.as<Let>();
    const bool names_loop = options.reshapes_nests && binding != nullptr &&
                            binding->value.as<Reduce>() != nullptr && needs_loop(binding->value);
    const bool may_share = part.as<Store>() != nullptr || (names_loop && written.empty());
    if (!may_share || std::ranges::any_of(effects_of(part).reads,
                                          [&](const Buffer& read) { return written.contains(read); }))
      flush();
    waiting.push_back(map_children(
        part, [&](const Expr& expr) { return extractor.extract(substitute(expr, named)); },
        [&](const Stmt& child) { return lower(child, options); }));
    if (names_loop) {
      named[binding->var] = waiting.back().as<Let>()->value;
    } else if (part.as<Store>() != nullptr) {
      written.insert(part.as<Store>()->buffer);
    } else {
      flush();
    }
  }
  flush();
  return sequence(result);
}

}  // namespace

Stmt lower_reductions(const Stmt& root, const Options& options) {
  // A sum of rounded weights takes a walk of its own after the maximum. So a running softmax would save no
  // walk, and would hide the other sums from the tiles.
  const bool is_for_tiles =
      options.backend == Backend::Cuda && options.reshapes_nests && rounds_weights(root);
  return lower(root, {options, !is_for_tiles});
}

}  // namespace sparloom::passes
