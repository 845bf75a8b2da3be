// Takes reductions out of expressions, and decides which of them are offered to one loop.
#include <algorithm>
#include <utility>

#include "ir/build.h"
#include "ir/reducers.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/searches.h"
#include "passes/analysis/speculation.h"
#include "passes/graph/chained_products.h"
#include "passes/graph/evaluation.h"
#include "passes/graph/graph.h"
#include "passes/graph/open_fold.h"

namespace sparloom::passes {
namespace {

using namespace ir;

bool always_evaluates(const Expr& expr, const Expr& part) {
  if (same_expr(expr, part)) return true;
  if (const auto* fold = expr.as<Reduce>())
    return !fold->filter && is_never_empty(fold->domain) && always_evaluates(fold->value, part);
  bool found = false;
  for_each_certain_child(expr, [&](const Expr& child) { found = found || always_evaluates(child, part); });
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

Stmt lower(const Stmt& stmt, const FoldRules& options);

// Takes the reductions out of expressions that are evaluated together, and makes the statements before them.
class Extractor {
 public:
  explicit Extractor(const FoldRules& options) : options_(&options) {}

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

  // A GPU's compiler moves no load ahead of the shuffles of an inner reduction. So what the term certainly
  // loads outside those is named first, and a step waits for memory once.
  Expr with_loads_first(Expr term) {
    std::vector<Expr> loads;
    const std::function<void(const Expr&)> collect = [&](const Expr& part) {
      if (part.as<Load>() != nullptr && !needs_loop(part) && !may_fault(part)) {
        loads.push_back(part);
      } else if (part.as<Reduce>() == nullptr) {
        for_each_certain_child(part, collect);
      }
    };
    collect(term);
    for (const Expr& read : loads) {
      const Expr named = name(read.as<Load>()->buffer->name + "_value", read);
      term = rewrite_exprs(term, [&](const Expr& part) { return same_expr(part, read) ? named : part; });
    }
    return term;
  }

  Expr name(const std::string& hint, const Expr& value) {
    for (const auto& [known, var] : named_) {
      if (same_expr(known, value)) return ref(var);
    }
    const Var var = make_var(hint, value->type);
    named_.emplace_back(value, var);
    if (fold_ && fold_->is_needed_by(value)) {
      fold_->define_after(var, let(var, value));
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
    always = always && (reduce == nullptr || (options_->reshapes_nests && !reduce->filter && !reduce->empty &&
                                              is_never_empty(reduce->domain)));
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
    const Var result = make_var(std::string(kReduceOps[node.op].result), expr->type);
    // A search keeps a loop of its own, which will visit one entry.
    const bool searches = is_search(node.var, node.domain, node.filter);
    if (searches || !fold_ || !same_domain(fold_->domain(), node.domain) || !join(node, result, expr->span)) {
      close_fold();
      fold_.emplace(make_var(*node.var), node.domain, expr->span, *options_);
      join(node, result, expr->span);
    }
    if (searches) close_fold();
    named_.emplace_back(expr, result);
    return ref(result);
  }

  // Adds the reduction to the open loop, unless it needs one of that loop's results.
  bool join(const Reduce& node, const Var& result, const Span& span) {
    const Expr value = fold_->join(node, result);
    if (value) fold_->define_after(result, lower(let(result, value, span)));
    return static_cast<bool>(value);
  }

  // Removes the feeds that have the first one's filter, and gives their updates.
  Stmt updates_under_filter(std::vector<OpenFold::Feed>& feeds, const Span& span, bool is_walk) const {
    const Expr filter = feeds.front().filter;
    std::vector<Stmt> values;
    std::vector<Stmt> updates;
    Extractor test(*options_);
    const Expr condition = filter ? test.extract(filter) : Expr();
    const bool reuses_test =
        options_->backend == Backend::Cpu && options_->reshapes_nests && filter && needs_loop(filter);
    Extractor inner(*options_);
    const auto reduces = [](const OpenFold::Feed& feed) {
      return std::ranges::any_of(feed.element, needs_loop);
    };
    if (is_walk && options_->backend == Backend::Cuda && options_->reshapes_nests &&
        std::ranges::any_of(feeds, reduces)) {
      for (OpenFold::Feed& feed : feeds) {
        if (!same_expr(feed.filter, filter)) continue;
        for (Expr& part : feed.element) part = inner.with_loads_first(part);
      }
    }
    std::erase_if(feeds, [&](const OpenFold::Feed& feed) {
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
    const OpenFold fold = *std::exchange(fold_, std::nullopt);
    std::vector<OpenFold::Feed> feeds = fold.feeds();
    std::vector<Stmt> body;
    while (!feeds.empty())
      body.push_back(updates_under_filter(feeds, fold.span(), std::holds_alternative<Walk>(fold.domain())));
    done_.push_back(fold.around(sequence(body)));
  }

  const FoldRules* options_;
  std::vector<Stmt> done_;
  std::optional<OpenFold> fold_;
  std::vector<std::pair<Expr, Var>> named_;
};

// Neighbouring stores share their loops as long as none reads what an earlier one wrote. So do lets that
// name reductions.
Stmt lower(const Stmt& stmt, const FoldRules& options) {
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

Stmt drop_needless_empties(const Stmt& root) {
  return rewrite_exprs(root, [](const Expr& expr) {
    const auto* node = expr.as<Reduce>();
    if (node == nullptr || !node->empty || !store_for(node->op) ||
        !same_expr(node->empty, identity_of(node->op, expr->type)))
      return expr;
    Reduce plain = *node;
    plain.empty = {};
    return make_expr(std::move(plain), expr->type, expr->span);
  });
}

Stmt lower_reductions(const Stmt& root, const Options& options) {
  // A sum of rounded weights takes a walk of its own after the maximum. So a running softmax would save no
  // walk, and would hide the other sums from the tiles.
  const bool is_for_tiles =
      options.backend == Backend::Cuda && options.reshapes_nests && rounds_weights(root);
  return lower(root, {options, !is_for_tiles});
}

}  // namespace sparloom::passes
