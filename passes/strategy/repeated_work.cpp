#include "passes/strategy/repeated_work.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/estimates.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/trip_counts.h"
#include "passes/strategy/reduction_sharing.h"

namespace sparloom::passes {
namespace {

using namespace ir;
using Vars = std::set<Var>;

// A warning is for work that is this many times what the nest needs, and that takes a millisecond or more.
constexpr double kFarMore = 64;
constexpr double kManySteps = 1 << 26;

// The updates of a scatter that has been grouped by target are a reduction too, but each was asked for.
bool is_users_reduction(const For& loop) {
  const Level& level = std::get<Range>(loop.domain).level;
  return !loop.accumulators.empty() && !(level && level->coordinates && level->parameter < 0);
}

// The iterations around the reduction that a scheduled thread runs side by side, and that get one result.
double lanes_that_agree(const Stmt& stmt, const Buffer& cell, const Variation& variation) {
  const auto* loop = stmt.as<For>();
  if (loop != nullptr && !loop->accumulators.empty() && loop->accumulators[0].state[0] == cell) return 1;
  double lanes = 0;
  for_each_child(
      stmt, [](const Expr&) {},
      [&](const Stmt& child) { lanes = std::max(lanes, lanes_that_agree(child, cell, variation)); });
  const bool agree = loop != nullptr && is_jammed(loop->kind) && !variation.varies(cell, loop->var);
  return agree ? lanes * static_cast<double>(constant_extent(*loop).value_or(1)) : lanes;
}

class RepeatedWorkFinder {
 public:
  RepeatedWorkFinder(const Draft& blank, const TripCounts& trips, std::span<const HostLoop> around)
      : blank_(blank), trips_(trips) {
    for (const HostLoop& loop : around) open({loop.var, loop.trips, loop.trips, {}, loop.writes});
    visit(blank.nest.body);
  }

  std::optional<Note> warning(const Draft& scheduled) {
    const double far_more = std::max(kFarMore * needed_steps_, kManySteps);
    std::erase_if(reductions_, [&](const Reduction& reduction) { return reduction.steps < far_more; });
    if (reductions_.empty()) return std::nullopt;
    const ReductionSharing sharing(scheduled);
    const Variation variation(scheduled.nest.body);
    for (Reduction& reduction : reductions_) {
      const For& fold = *reduction.loop.as<For>();
      reduction.steps /=
          sharing.team(fold) *
          std::max(lanes_that_agree(scheduled.nest.body, fold.accumulators[0].state[0], variation), 1.0);
    }
    const Reduction worst = std::ranges::max(reductions_, {}, &Reduction::steps);
    if (worst.steps < far_more) return std::nullopt;
    return Note{worst.loop->span.source ? worst.loop->span : blank_.nest.span,
                fmt::format("the reduction over '{}' is computed again for each '{}', with the same terms; "
                            "store it in a tensor first",
                            blank_.name_of(worst.loop.as<For>()->var), blank_.name_of(worst.unused))};
  }

 private:
  // A loop, or the coordinate of a walk's entry, which takes no iterations of its own.
  struct Axis {
    Var var;
    double trips = 1;
    double values = 1;  // that its variable takes, over all the times that it is entered
    Vars steered_by;
    std::set<Buffer> writes;
  };
  struct Reduction {
    Stmt loop;
    double steps = 0;
    Var unused;  // the longest loop around it that it does not depend on
  };

  void open(Axis axis) {
    axes_of_[axis.var] = {axis.var};
    open_.push_back(std::move(axis));
  }

  // The open axes along which it may differ.
  template <class Tree>
  Vars axes_of(const Tree& tree) {
    Vars used;
    for (const Var& var : free_vars(tree)) used.merge(Vars(axes_of_[var]));
    for (const Buffer& read : effects_of(tree).reads) {
      used.merge(Vars(axes_of_memory_[read]));
      for (const Axis& axis : open_) {
        if (axis.writes.contains(read)) used.insert(axis.var);
      }
    }
    return used;
  }

  double values_of(const For& loop, double trips) const {
    const auto& bounds = std::get<Range>(loop.domain);
    if (is_static(bounds)) return trips;
    if (is_static(bounds.begin)) return 2 * trips;
    if (bounds.level) return estimated_count(bounds.level->entries);
    return is_static(bounds.end) ? estimated_count(bounds.end) : INFINITY;
  }

  // If the let names a coordinate of the entry that the innermost loop is at, how many there are.
  std::optional<double> coordinates_in(const Let& binding, const For& walk) const {
    const Level& level = std::get<Range>(walk.domain).level;
    if (level) {
      const bool is_coordinate = level->coordinates &&
                                 effects_of(binding.value).reads.contains(level->coordinates) &&
                                 uses(binding.value, walk.var);
      return is_coordinate ? std::optional(estimated_count(level->extent)) : std::nullopt;
    }
    // A list of coordinates has no lines.
    const auto* check = binding.value.as<Check>();
    const bool is_coordinate =
        !walk.var->label.empty() && check != nullptr && uses(check->value, walk.var) && is_static(check->end);
    return is_coordinate ? std::optional(estimated_count(check->end)) : std::nullopt;
  }

  void visit(const Stmt& stmt, const For* innermost = nullptr) {
    if (const auto* binding = stmt.as<Let>()) {
      axes_of_[binding->var] = axes_of(binding->value);
      if (const auto count = innermost != nullptr ? coordinates_in(*binding, *innermost) : std::nullopt)
        open({binding->var, 1, *count, {innermost->var}});
      return;
    }
    const Vars used = stmt.as<Block>() == nullptr ? axes_of(stmt) : Vars();
    std::set<Buffer> writes = effects_of(stmt).writes;
    for (const Buffer& own : allocated_in(stmt)) writes.erase(own);
    for (const Buffer& buffer : writes) axes_of_memory_[buffer].insert(used.begin(), used.end());
    const size_t depth = open_.size();
    if (const auto* loop = stmt.as<For>()) {
      innermost = loop;
      const double trips = trips_.of(*loop);
      count_steps(stmt, used, trips);
      Vars steering;
      for (const Expr& bound : exprs_of(loop->domain)) steering.merge(axes_of(bound));
      open({loop->var, trips, values_of(*loop, trips), steering, writes});
    }
    for_each_child(stmt, [](const Expr&) {}, [&](const Stmt& child) { visit(child, innermost); });
    open_.resize(depth);
  }

  // The points at which a value may differ are no more than the values of the axes that it uses, and no more
  // than the iterations of those and of the loops that steer them.
  void count_steps(const Stmt& loop, const Vars& used, double trips) {
    double visits = 1;
    double by_values = 1;
    double by_steering = 1;
    Vars needed = used;
    Vars walks;  // whose coordinates it uses
    const Axis* unused = nullptr;
    for (const Axis& axis : std::views::reverse(open_)) {
      visits *= axis.trips;
      if (used.contains(axis.var)) {
        by_values *= std::ranges::includes(used, axis.steered_by) ? axis.trips : axis.values;
        if (axis.writes.empty() && axis.trips == 1)
          walks.insert(axis.steered_by.begin(), axis.steered_by.end());
      } else if (!walks.contains(axis.var) && (unused == nullptr || axis.trips > unused->trips)) {
        unused = &axis;
      }
      if (!needed.contains(axis.var)) continue;
      by_steering *= axis.trips;
      needed.insert(axis.steered_by.begin(), axis.steered_by.end());
    }
    const bool may_repeat = is_users_reduction(*loop.as<For>()) && unused != nullptr;
    needed_steps_ = std::max(needed_steps_, trips * (may_repeat ? std::min(by_values, by_steering) : visits));
    if (may_repeat) reductions_.push_back({loop, trips * visits, unused->var});
  }

  const Draft& blank_;
  const TripCounts& trips_;
  std::vector<Axis> open_;  // outermost first
  std::map<Var, Vars> axes_of_;
  std::map<Buffer, Vars> axes_of_memory_;
  std::vector<Reduction> reductions_;
  double needed_steps_ = 0;
};

}  // namespace

std::optional<Note> repeated_work_in(const Draft& blank, const Draft& scheduled, const TripCounts& trips,
                                     std::span<const HostLoop> around) {
  return RepeatedWorkFinder(blank, trips, around).warning(scheduled);
}

}  // namespace sparloom::passes
