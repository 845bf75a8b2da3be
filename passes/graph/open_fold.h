// Joins reductions over one domain into one loop with accumulators.
#pragma once

#include <map>
#include <set>

#include "ir/facts.h"
#include "ir/nodes.h"

namespace sparloom::passes {

struct FoldRules : ir::Options {
  bool joins_softmax = true;
};

// Whether the expression holds any other Reduce than a walk's `length_of`.
bool needs_loop(const ir::Expr& root);

// A loop that reductions may still join, and the statements after it that finish their results.
class OpenFold {
 public:
  // One accumulator and what each iteration gives it.
  struct Feed {
    ir::Accumulator accumulator;
    ir::Expr filter;
    std::vector<ir::Expr> element;
    ir::Expr rate;  // of a softmax, as `softmax_reducer` takes it
  };

  // The rules must outlive it.
  OpenFold(ir::Var var, ir::Domain domain, ir::Span span, const FoldRules& rules);

  const ir::Domain& domain() const { return domain_; }
  const ir::Span& span() const { return span_; }
  const std::vector<Feed>& feeds() const { return feeds_; }

  // Adds a reduction over the same domain, and gives its result after the loop, which the caller defines as
  // `name`. Null if its terms need one of the loop's results, other than as a softmax or a spread does.
  ir::Expr join(const ir::Reduce& node, const ir::Var& name);
  void define_after(const ir::Var& name, const ir::Stmt& definition);
  // Whether the expression uses a variable that is defined after the loop.
  bool is_needed_by(const ir::Expr& expr) const;

  // The accumulators, the loop around a body that updates them, and the definitions after it.
  ir::Stmt around(const ir::Stmt& body) const;

 private:
  struct Weight {
    Feed* feed = nullptr;
    ir::Expr rate;
  };
  struct Gap {
    Feed* feed = nullptr;
    bool is_reversed = false;
  };

  ir::Expr accumulate(const ir::Reduce& node, const ir::Var& name, const ir::Expr& filter,
                      const ir::Expr& value);
  ir::Expr add_feed(ir::ReduceOp op, const std::string& hint, const ir::Expr& filter,
                    const std::vector<ir::Expr>& element);
  ir::Expr count(const ir::Expr& filter);
  ir::Type count_type() const;
  Gap as_gap(const ir::Expr& expr, const std::map<ir::Var, size_t>& results, const ir::Expr& filter);
  ir::Expr join_spread(const ir::Expr& filter, const ir::Expr& value);
  ir::Expr add_spread(Feed& feed) const;
  ir::Expr join_softmax(const ir::Expr& filter, const ir::Expr& value);
  Weight as_weight(const ir::Expr& expr, const ir::Expr& filter);

  ir::Var var_;
  ir::Domain domain_;
  ir::Span span_;
  const FoldRules* rules_;
  std::vector<Feed> feeds_;
  std::vector<ir::Stmt> after_;
  std::map<ir::Var, size_t> peaks_;  // the feeds of the maxima, by their results
  std::map<ir::Var, size_t> means_;  // likewise
  std::set<ir::Var> results_;
};

}  // namespace sparloom::passes
