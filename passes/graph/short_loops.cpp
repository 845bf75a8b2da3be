#include <ranges>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/estimates.h"
#include "passes/analysis/loops.h"
#include "passes/graph/evaluation.h"
#include "passes/graph/graph.h"

namespace sparloom::passes {

using namespace ir;

Stmt bound_short_loops(const Stmt& root) {
  constexpr int64_t kFew = 1024;
  std::optional<StoreNest> stores = as_store_nest(root);
  if (!stores || stores->loops.empty() || !contains_expr<Reduce>(stores->node().value)) return root;
  auto* bounds = std::get_if<Range>(&stores->loops[0].domain);
  if (bounds == nullptr || is_static(*bounds) || !covers(*bounds, bounds->end) ||
      !purity_of(bounds->end).is_arithmetic())
    return root;
  for (const For& inner : stores->loops | std::views::drop(1)) {
    if (!is_never_empty(inner.domain) || !is_static(std::get<Range>(inner.domain))) return root;
  }
  const Var var = stores->loops[0].var;
  for (const Expr& index : stores->node().indices) {
    const auto* check = index.as<Check>();
    if (check == nullptr || as_var(check->value) != var || !is_static(check->end) ||
        estimate(check->end) > kFew || !Ranges().proves_less(integer(0), check->end))
      continue;
    // The last iteration's check stands for all of them.
    Check last = *check;
    last.value = bounds->end - 1;
    const Expr end =
        select(less(integer(0), bounds->end), make_expr(last, index->type, index->span) + 1, integer(0));
    bounds->end = check->end;
    return stores->around(branch(less(ref(var), end), stores->store, {}, stores->store->span));
  }
  return root;
}

}  // namespace sparloom::passes
