// `sum(w[i, j] / total[i] * x[j] for j in A[i, :])` walks a line for its total, and then again. Such a line
// cannot be cut into pieces, so the GPU waits for the longest. Once the total is stored, both walks can be.
#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/estimates.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/places.h"
#include "passes/graph/chained_products.h"
#include "passes/graph/graph.h"
#include "passes/graph/open_fold.h"
#include "passes/graph/storing.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// Only a plan knows the lines' lengths, so a direct call assumes that some are long.
bool may_have_long_outliers(const Walk& walk) {
  constexpr double kLongerThanALaunch = 64;
  constexpr double kTimesTheMean = 8;
  const Level& level = level_of(walk.pattern, walk.axis);
  const double mean = estimated_count(level->entries) / estimated_count(level->lines);
  return !level->statistics || static_cast<double>(level->statistics->longest) >=
                                   std::max(kLongerThanALaunch, kTimesTheMean * mean);
}

// Reductions that can share a loop, as those of a softmax do, count once.
int walks_for(const Expr& value, const Domain& line, const Options& options) {
  int count = 0;
  visit_stmts(lower_reductions(let(make_var("result", value->type), value), options), [&](const Stmt& stmt) {
    if (const auto* walk = stmt.as<For>(); walk != nullptr && same_domain(walk->domain, line)) ++count;
  });
  return count;
}

bool forces_another_walk(const Definition& inner, const Definition& outer, const Options& options) {
  const Domain& line = inner.node().domain;
  if (outer.nested || !same_domain(outer.node().domain, line)) return false;
  const Expr stored = ref(make_var("stored", inner.value->type));
  const Expr without = rewrite_exprs(
      outer.value, [&](const Expr& part) { return same_expr(part, inner.value) ? stored : part; });
  if (without.same_as(outer.value)) return false;
  const int walks = walks_for(outer.value, line, options);
  // It may share its walk with others, which then follow it. That repeats little if its terms are plain.
  return walks > 1 && (!needs_loop(inner.node().value) || walks_for(without, line, options) < walks);
}

}  // namespace

void place_earlier_walks(Module& module, const Options& options) {
  if (options.backend != Backend::Cuda) return;
  const auto move_out = [&](const Definition& definition, const std::vector<Definition>& all, Nest& nest) {
    const auto* walk = std::get_if<Walk>(&definition.node().domain);
    const auto needs_it_first = [&](const Definition& outer) {
      return forces_another_walk(definition, outer, options);
    };
    if (walk == nullptr || !definition.nested || !needs_loop(definition.value) ||
        !may_have_long_outliers(*walk) || rounds_weights(nest.body) ||
        std::ranges::none_of(all, needs_it_first))
      return std::vector<Nest>();
    const auto box = box_worth_storing(definition);
    if (!box || !is_modest(points_of(*box), nest)) return std::vector<Nest>();
    return stored_over(*box, definition, nest, module, all);
  };
  move_definitions(module, options, move_out);
}

}  // namespace sparloom::passes
