#include "passes/strategy/reduction_sharing.h"

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"

namespace sparloom::passes {
namespace {

using namespace ir;

const Buffer& first_cell(const For& fold) { return fold.accumulators[0].state[0]; }

double threads_in(const std::map<Buffer, double>& counts, const For& fold) {
  const auto found = counts.find(first_cell(fold));
  return found != counts.end() ? found->second : 1;
}

}  // namespace

ReductionSharing::ReductionSharing(const Draft& scheduled) {
  std::set<Buffer> workspaces;
  for (const Workspace& added : steps_of<Workspace>(scheduled.setup)) workspaces.insert(added.buffer);
  visit_stmts(scheduled.nest.body, [&](const Stmt& stmt) {
    const auto* publish = stmt.as<Store>();
    if (publish != nullptr && workspaces.contains(publish->buffer))
      cut_.merge(effects_of(publish->value).reads);
    const auto* fold = stmt.as<For>();
    if (fold != nullptr && !fold->accumulators.empty() && is_thread_loop(fold->kind))
      lanes_[first_cell(*fold)] = static_cast<double>(constant_extent(*fold).value_or(1));
  });
  visit_exprs(scheduled.nest.body, [&](const Expr& expr) {
    const auto* swap = expr.as<Shuffle>();
    if (swap == nullptr) return;
    for (const Buffer& cell : effects_of(swap->value).reads) teams_[cell] = swap->width;
  });
}

bool ReductionSharing::is_cut(const For& fold) const { return cut_.contains(first_cell(fold)); }

double ReductionSharing::lanes(const For& fold) const { return threads_in(lanes_, fold); }

double ReductionSharing::team(const For& fold) const { return threads_in(teams_, fold); }

}  // namespace sparloom::passes
