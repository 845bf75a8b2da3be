// `A[i, j] * B[j, k] * x[k]` is taken as `A[i, j] * (B[j, k] * x[k])`, whose inner sum does not depend on
// `i`.
#include <algorithm>
#include <ranges>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/products.h"
#include "passes/graph/definitions.h"
#include "passes/graph/evaluation.h"
#include "passes/graph/graph.h"
#include "passes/graph/open_fold.h"
#include "passes/graph/steps.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// Regrouping costs a launch and a workspace, so it must save this much, as a factor and in terms.
constexpr double kLeastGain = 8;
constexpr double kFewestTerms = 1 << 16;

const Reduce* as_plain_sum(const Expr& expr) {
  const auto* node = expr.as<Reduce>();
  return node != nullptr && node->op == ReduceOp::Sum && !node->filter && !node->empty && is_float(expr->type)
             ? node
             : nullptr;
}

Expr sum_over(const Binder& binder, const Expr& term, const Span& span) {
  return make_expr(Reduce{ReduceOp::Sum, binder.var, binder.domain, {}, term}, term->type, span);
}

Expr has_terms(const Domain& domain) {
  if (is_never_empty(domain)) return boolean(true);
  const auto* bounds = std::get_if<Range>(&domain);
  return bounds != nullptr ? less(bounds->begin, bounds->end) : less(integer(0), length_of(domain));
}

// Sums directly inside each other, and the factors of their term.
struct Chain {
  std::vector<Binder> sums;  // outermost first
  std::vector<Factor> factors;
};

// The chain with one of its sums taken first, over just the factors that use its variable.
struct Regrouping {
  Expr result;
  double terms = 0;
};

std::optional<Regrouping> taking_first(size_t which, Chain chain, Definition place) {
  const Binder first = chain.sums[which];
  chain.sums.erase(chain.sums.begin() + static_cast<long>(which));
  for (const Binder& other : chain.sums) {
    if (std::ranges::any_of(exprs_of(other.domain),
                            [&](const Expr& bound) { return uses(bound, first.var); }))
      return std::nullopt;
  }
  std::vector<Factor> inside;
  std::vector<Factor> outside;
  for (const Factor& factor : chain.factors)
    (uses(factor.value, first.var) ? inside : outside).push_back(factor);
  const Type type = place.value->type;
  const Span span = place.value->span;
  place.value = sum_over(first, multiply({}, inside, type), span);
  place.around.insert(place.around.end(), chain.sums.begin(), chain.sums.end());
  place.conditional = true;
  const auto box = box_of(place);
  if (!box || inside.empty() || outside.empty()) return std::nullopt;
  // A sum of no terms adds nothing, even beside an infinite factor.
  Expr result = select(has_terms(first.domain), multiply(place.value, outside, type), number(0, type));
  for (const Binder& binder : std::views::reverse(chain.sums)) result = sum_over(binder, result, span);
  return Regrouping{result, points_of(*box) * estimated_trips(first.domain) + visits_of(place)};
}

// Null unless that saves much.
Expr regrouped(const Definition& definition) {
  Chain chain;
  Expr term = definition.value;
  double terms = visits_of(definition);
  for (; as_plain_sum(term) != nullptr; term = Expr(as_plain_sum(term)->value)) {
    chain.sums.push_back({as_plain_sum(term)->var, as_plain_sum(term)->domain});
    terms *= estimated_trips(chain.sums.back().domain);
  }
  if (chain.sums.empty()) return {};
  chain.factors = factors_of(term);
  std::optional<Regrouping> best;
  for (size_t which = 0; which < chain.sums.size(); ++which) {
    const std::optional<Regrouping> other = taking_first(which, chain, definition);
    if (other && (!best || other->terms < best->terms)) best = other;
  }
  // A walk inside a walk may be far longer than the mean, as in a star.
  const bool has_walk_in_walk = std::ranges::count_if(chain.sums, [](const Binder& sum) {
                                  return std::holds_alternative<Walk>(sum.domain);
                                }) > 1;
  return best && terms >= kFewestTerms &&
                 best->terms * (has_walk_in_walk ? 1 / kLeastGain : kLeastGain) <= terms
             ? best->result
             : Expr();
}

}  // namespace

void order_contractions(Module& module) {
  replace_nests_under_conditions(module, [&](Nest nest) {
    // A walk inside a walk is regrouped even at a loss, so two orders could give way to each other for ever.
    size_t rounds = definitions_in(nest.body).size();
    for (bool changed = true; changed && rounds-- > 0;) {
      const auto stores = as_store_nest(nest.body);
      changed = std::ranges::any_of(stores ? definitions_in(*stores) : std::vector<Definition>(),
                                    [&](const Definition& definition) {
                                      const Expr better = regrouped(definition);
                                      if (better) replace_definition(definition, better, nest);
                                      return static_cast<bool>(better);
                                    });
    }
    module.run.emplace_back(std::move(nest));
  });
}

}  // namespace sparloom::passes
