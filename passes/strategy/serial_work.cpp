#include "passes/strategy/serial_work.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/estimates.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/trip_counts.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// A GPU thread takes about a millisecond over this many dependent loads.
constexpr double kLongForGpuThread = 4096;
// With fewer threads than this on each multiprocessor, nothing hides the wait for memory.
constexpr double kFewestBusyThreads = 256;
// A core takes some milliseconds over this many iterations.
constexpr double kLongForCore = 1 << 22;

// How many iterations run at once in the loops of the kinds that `counts` accepts.
double width_of(const Stmt& stmt, bool (*counts)(LoopKind)) {
  double width = 1;
  for_each_child(
      stmt, [](const Expr&) {}, [&](const Stmt& child) { width = std::max(width, width_of(child, counts)); });
  const auto* outer = stmt.as<For>();
  if (outer == nullptr || !counts(outer->kind)) return width;
  const Expr trips = trip_count(std::get<Range>(outer->domain));
  // Blocks whose number only the device knows are started by the thousand.
  return is_static(trips) ? width * static_cast<double>(estimate(trips)) : INFINITY;
}

Note dependence_note(const Draft& draft, const Stmt& stmt) {
  if (draft.nest.any_order) {
    return {stmt->span, fmt::format("stores that may hit one cell of '{}' run in order", draft.nest.name)};
  }
  return {stmt->span,
          fmt::format("the loop over '{}' runs in order, because its iterations may depend on each other",
                      draft.name_of(stmt.as<For>()->var))};
}

}  // namespace

Workload::Workload(const Draft& draft)
    : steps_(steps_of(draft.nest.body, 1, draft, TripCounts(draft.nest.body))) {}

double Workload::steps_of(const Stmt& stmt, double runs, const Draft& draft, const TripCounts& trips) {
  const auto* outer = stmt.as<For>();
  const double count = outer != nullptr ? trips.of(*outer) : 1;
  double steps = 0;
  for_each_child(
      stmt, [](const Expr&) {},
      [&](const Stmt& child) { steps += steps_of(child, runs * count, draft, trips); });
  if (outer == nullptr) return steps;
  steps = std::max(steps, runs * count);
  const bool is_dependent =
      outer->kind == LoopKind::Serial && outer->accumulators.empty() && !draft.hand_bound;
  if (is_dependent && count > 1 && steps >= dependent_.weight)
    dependent_ = {steps, dependence_note(draft, stmt)};
  if (!is_bound_loop(outer->kind) && count >= longest_.weight)
    longest_ = {count, Note{stmt->span.source ? stmt->span : draft.nest.span,
                            fmt::format("the long loop over '{}' runs in order",
                                        draft.name_of(stmt.as<For>()->var))}};
  return steps;
}

bool Workload::leaves_machine_idle(const Draft& scheduled) const {
  if (!scheduled.on_gpu()) {
    const auto is_task = [](LoopKind kind) { return kind == LoopKind::Parallel || is_block_loop(kind); };
    return steps_ >= kLongForCore && !scheduled.task_run && width_of(scheduled.nest.body, is_task) < 2;
  }
  const auto is_spread = [](LoopKind kind) { return is_bound_loop(kind) || is_jammed(kind); };
  const double threads = width_of(scheduled.nest.body, is_bound_loop);
  return threads > 0 && threads < kFewestBusyThreads * scheduled.options->gpu.multiprocessors &&
         steps_ >= kLongForGpuThread * width_of(scheduled.nest.body, is_spread);
}

void Workload::report_serial_work(const Draft& scheduled, bool by_user, std::vector<Note>& remarks,
                                  std::vector<Note>& warnings) const {
  // One core is a fair thing for a schedule to ask for. A few GPU threads are not.
  const bool is_asked_for = !scheduled.on_gpu() && (by_user || scheduled.hand_bound);
  if (is_asked_for || !longest_.note || !leaves_machine_idle(scheduled)) {
    if (dependent_.note) remarks.push_back(*dependent_.note);
    return;
  }
  Note warning = dependent_.note && 2 * dependent_.weight >= steps_ ? *dependent_.note : *longest_.note;
  warning.message += scheduled.on_gpu() ? "; that leaves most of the GPU idle" : "; that takes one thread";
  warnings.push_back(std::move(warning));
}

}  // namespace sparloom::passes
