#include "passes/schedule/reduction_site.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/schedule/rewrites.h"

namespace sparloom::passes {

using namespace ir;

ReductionSite site_of(const Var& reduction, const Draft& draft) {
  const Stmt target = draft.plain_loop(reduction);
  const For& fold = *target.as<For>();
  if (fold.accumulators.empty()) refuse(fmt::format("'{}' is not a reduction", draft.name_of(reduction)));
  if (draft.hand_bound || contains_stmt<Arrive>(draft.nest.body) || draft.merge)
    refuse("the nest is already bound by hand, or already cut");

  const std::vector<Layer> layers = layers_of(draft.nest.body);
  const Stmt body = layers.empty() ? draft.nest.body : layers.back().inside();
  const std::vector<Stmt> statements = statements_of(body);
  const auto place = std::ranges::find_if(statements, [&](const Stmt& stmt) { return stmt.same_as(target); });
  const Stmt before = sequence({statements.begin(), place});
  if (place == statements.end() || has_bound_loops(body) || resumes_reduction(body, fold) ||
      !std::ranges::includes(allocated_in(before), effects_of(before).writes)) {
    refuse(
        "it must be a whole reduction directly inside the nest's independent loops, with no store before it; "
        "cut before splitting or spreading it");
  }
  if (reads_its_output_early(body)) refuse("one piece would read a tensor while another writes it");
  return {target, layers, before, sequence({place + 1, statements.end()})};
}

}  // namespace sparloom::passes
