#include "passes/strategy/serial_work.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/estimates.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/trip_counts.h"
#include "passes/strategy/reduction_sharing.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// A GPU thread takes about a millisecond over this many dependent loads.
constexpr double kLongForGpuThread = 4096;
// With fewer threads than this on each multiprocessor, nothing hides the wait for memory.
constexpr double kFewestBusyThreads = 256;
// A block of tiles does at least the work of so many such multiprocessors, and waits once for so many terms.
constexpr double kTermsInAStep = 32;
constexpr double kBlocksForOneOfTiles = 16;
// A core takes some milliseconds over this many iterations.
constexpr double kLongForCore = 1 << 22;

bool is_task(LoopKind kind) { return kind == LoopKind::Parallel || is_block_loop(kind); }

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

std::string because_of_dependences(const std::string& loop) {
  return loop + " runs in order, because its iterations may depend on each other";
}

Note with_consequence(Note note, const Options& options) {
  note.message +=
      options.backend == Backend::Cuda ? "; that leaves most of the GPU idle" : "; that takes one thread";
  return note;
}

// Follows each chain of loops in the nest as it was, and asks the schedule which of them it has spread.
class SerialWorkFinder {
 public:
  SerialWorkFinder(const Draft& blank, const Draft& scheduled, const TripCounts& trips)
      : blank_(blank),
        trips_(trips),
        sharing_(scheduled),
        is_tiled_(scheduled.tile_blocks.has_value()),
        threads_(scheduled.task_run
                     ? INFINITY
                     : width_of(scheduled.nest.body, blank.on_gpu() ? is_bound_loop : is_task)),
        lanes_(blank.on_gpu() ? width_of(scheduled.nest.body, is_jammed) : 1) {
    // A block of tiles keeps a multiprocessor busy, and its threads take many terms at once.
    if (scheduled.tile_blocks) {
      threads_ = width_of(scheduled.nest.body, is_block_loop) * kFewestBusyThreads * kBlocksForOneOfTiles;
      lanes_ = static_cast<double>(scheduled.tile_blocks->cells);
    }
    visit_stmts(scheduled.nest.body, [&](const Stmt& stmt) {
      if (stmt.as<For>() != nullptr && is_unmapped(stmt.as<For>()->kind))
        unspread_.insert(stmt.as<For>()->var);
    });
  }

  SerialWork find() {
    if (threads_ > 0) visit(blank_.nest.body, {});
    return work_;
  }

 private:
  struct Path {
    double steps = 1;
    double in_order = 1;  // of those, if there were threads enough
    Stmt dependent;       // the outermost loop whose iterations may depend on each other
    Stmt longest;
    double longest_turns = 0;
  };

  // The iterations of the loop that one thread runs, if there are threads enough.
  double turns_of(const For& loop, double count) const {
    if (!blank_.on_gpu()) return runs_in_order(loop.kind) ? count : 1;
    if (!loop.accumulators.empty() && is_tiled_) return std::max(count / kTermsInAStep, 1.0);
    if (!loop.accumulators.empty())
      return sharing_.is_cut(loop) ? 1 : std::max(count / sharing_.lanes(loop) / sharing_.team(loop), 1.0);
    return runs_in_order(loop.kind) || unspread_.contains(loop.var) ? count : 1;
  }

  void visit(const Stmt& stmt, Path path) {
    if (const auto* loop = stmt.as<For>()) {
      // The compiler has given such a loop one thread's share of the work.
      if (loop->kind == LoopKind::Rolled) return;
      const double count = trips_.of(*loop);
      // A loop that is empty at the middle of the one around it may not be so at its end.
      const auto& bounds = std::get<Range>(loop->domain);
      if (count == 0 && (is_static(bounds) || same_expr(bounds.begin, bounds.end))) return;
      const double turns = turns_of(*loop, std::max(count, 1.0));
      path.steps *= std::max(count, 1.0) / (loop->accumulators.empty() ? 1 : sharing_.team(*loop));
      path.in_order *= turns;
      const bool is_dependent =
          loop->kind == LoopKind::Serial && loop->accumulators.empty() && !blank_.hand_bound;
      if (is_dependent && count > 1 && !path.dependent) path.dependent = stmt;
      // Where every loop is spread, but over too few threads, the longest is to blame.
      const double weight = turns > 1 ? turns : 1 - 1 / std::max(count, 1.0);
      if (weight > path.longest_turns && !is_bound_loop(loop->kind)) {
        path.longest = stmt;
        path.longest_turns = weight;
      }
    }
    weigh(path);
    for_each_child(stmt, [](const Expr&) {}, [&](const Stmt& child) { visit(child, path); });
  }

  void weigh(const Path& path) {
    const double least_chain = blank_.on_gpu() ? path.in_order : 1;
    const double chain = std::max(least_chain, path.steps / (threads_ * lanes_));
    work_.pace.steps = std::max(work_.pace.steps, path.steps);
    work_.pace.chain = std::max(work_.pace.chain, chain);
    if (path.dependent && path.steps > remark_steps_) {
      remark_steps_ = path.steps;
      work_.remark = dependence_note(path.dependent);
    }
    const Pace busy = {std::min(path.steps, chain * threads_), chain};
    if (!path.longest || chain <= warning_chain_ || !busy.leaves_machine_idle(*blank_.options)) return;
    warning_chain_ = chain;
    work_.warning = with_consequence(
        path.dependent ? dependence_note(path.dependent) : length_note(path.longest), *blank_.options);
  }

  std::string name_of(const Stmt& loop) const {
    return fmt::format("loop over '{}'", blank_.name_of(loop.as<For>()->var));
  }
  Span span_of(const Stmt& loop) const { return loop->span.source ? loop->span : blank_.nest.span; }

  Note dependence_note(const Stmt& loop) const {
    if (blank_.nest.any_order)
      return {span_of(loop),
              fmt::format("stores that may hit one cell of '{}' run in order", blank_.nest.name)};
    return {span_of(loop), because_of_dependences("the " + name_of(loop))};
  }

  Note length_note(const Stmt& loop) const {
    return {span_of(loop), fmt::format("the long {} runs in order", name_of(loop))};
  }

  const Draft& blank_;
  const TripCounts& trips_;
  ReductionSharing sharing_;
  bool is_tiled_;
  double threads_;  // or a CPU's tasks
  double lanes_;    // that a GPU's thread runs side by side
  std::set<Var> unspread_;
  SerialWork work_;
  double remark_steps_ = 0;
  double warning_chain_ = 0;
};

}  // namespace

bool Pace::leaves_machine_idle(const Options& options) const {
  if (options.backend == Backend::Cpu) return chain >= kLongForCore && steps < 2 * chain;
  return chain >= kLongForGpuThread && steps < kFewestBusyThreads * options.gpu.multiprocessors * chain;
}

SerialWork serial_work_in(const Draft& blank, const Draft& scheduled, const TripCounts& trips) {
  return SerialWorkFinder(blank, scheduled, trips).find();
}

Note dependence_warning(const Span& span, const std::string& loop, const Options& options) {
  return with_consequence({span, because_of_dependences(loop)}, options);
}

}  // namespace sparloom::passes
