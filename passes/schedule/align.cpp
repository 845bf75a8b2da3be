// Takes the first few terms of a reduction apart, so that the rest start at a multiple and can be loaded
// several at a time.
#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/loop_tree.h"
#include "passes/analysis/loops.h"
#include "passes/schedule/rewrites.h"

namespace sparloom::passes {
using namespace ir;

void carry_out(const rewrite::Align& how, Draft& draft) {
  const Stmt target = draft.plain_loop(how.reduction);
  const int64_t multiple = how.multiple;
  For rest = *target.as<For>();
  auto& bounds = std::get<Range>(rest.domain);
  if (rest.accumulators.empty() || as_integer(bounds.step) != 1 || has_bound_loops(rest.body))
    refuse("it must be a reduction that is not yet split or spread");
  const Stmt named = name_bounds(bounds);
  const Var aligned = make_var("aligned");
  const Var early = make_var("early");
  const Stmt step = sequence({let(rest.var, bounds.begin + ref(early)),
                              branch(less(ref(rest.var), minimum(ref(aligned), bounds.end)), rest.body)});
  const Stmt head = fresh_copy(make_stmt(
      For{early, range(integer(0), integer(multiple - 1)), LoopKind::Unroll, step, rest.accumulators},
      target->span));
  const Stmt start = let(aligned, ceil_div(bounds.begin, multiple) * multiple);
  bounds = range(ref(aligned), bounds.end);
  draft.replace(target, sequence({named, start, head, make_stmt(std::move(rest), target->span)}));
}

}  // namespace sparloom::passes
