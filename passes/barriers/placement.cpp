// Greedy cover: the widest hazards first, each at the cheapest and then the latest gap on its path.
#include "passes/barriers/placement.h"

#include <algorithm>

namespace sparloom::passes::barriers {
namespace {

using namespace ir;

// What a barrier costs in one gap, worst first.
struct Cost {
  int votes = 0;
  int loops = 0;
  int splits = 0;
  bool unwritten = true;
  int nesting = 0;

  auto operator<=>(const Cost&) const = default;
};

class Placer {
 public:
  Placer(const Outline& outline, const Hazards& hazards, bool block_only)
      : outline_(outline), hazards_(hazards), block_only_(block_only), result_{Cover(outline), {}} {}

  Placement run() {
    std::vector<size_t> open(hazards_.size());
    for (size_t index = 0; index < open.size(); ++index) open[index] = index;
    for (int width = kBlockWidth; width > 1; width = narrower(width)) {
      std::vector<size_t> later;
      for (const size_t index : open) {
        if (cover().covers(hazards_, index)) continue;
        if (hazards_.conflict(index).width > narrower(width)) {
          place(index, width);
        } else {
          later.push_back(index);
        }
      }
      open = std::move(later);
    }
    std::ranges::sort(placed_, std::greater());
    while (weaken_all()) {
    }
    return std::move(result_);
  }

 private:
  Cover& cover() { return result_.cover; }

  int narrower(int width) const { return block_only_ ? 1 : std::min(width / 2, kWarpWidth); }

  // Nothing where no barrier can stand.
  std::optional<Cost> cost_in(const Arm& arm, int width) {
    Cost cost{.loops = arm.depth};
    for (int node = arm.owner; node != kNone; node = outline_.arm_of(node).owner) {
      const Node& around = outline_.nodes[node];
      if (around.stmt.as<Arrive>() || around.stmt.as<Async>()) return std::nullopt;
      ++cost.nesting;
      if (cover().is_opened(node) || outline_.arms[around.arms[0]].guard.width >= width) continue;
      ++(around.is_loop() ? cost.votes : cost.splits);
    }
    return cost;
  }

  void place(size_t index, int width) {
    std::optional<std::pair<Cost, int>> best;
    for (const Stretch& stretch : ordering_path_of(outline_, hazards_[index])) {
      const Arm& arm = outline_.arms[stretch.arm];
      std::optional<Cost> cost = cost_in(arm, width);
      for (int position = stretch.begin; cost && position <= stretch.end; ++position) {
        cost->unwritten = !written_barrier(outline_, arm, position);
        if (!best || *cost <= best->first) best = {*cost, arm.first_gap + position};
      }
    }
    if (!best) throw InternalError("the merge of a split row needs a barrier");
    cover().set(best->second, width);
    result_.causes[best->second] = index;
    placed_.push_back(*best);
  }

  std::optional<size_t> find_uncovered(size_t likeliest) {
    if (!cover().covers(hazards_, likeliest)) return likeliest;
    for (size_t index = 0; index < hazards_.size(); ++index) {
      if (!cover().covers(hazards_, index)) return index;
    }
    return std::nullopt;
  }

  // A barrier placed later may do an earlier one's work.
  bool weaken_all() {
    bool weakened = false;
    for (const auto& [cost, gap] : placed_) {
      for (int width = cover().at(gap); width > 1; width = narrower(width)) {
        cover().set(gap, narrower(width));
        if (const auto uncovered = find_uncovered(result_.causes[gap])) {
          cover().set(gap, width);
          result_.causes[gap] = *uncovered;
          break;
        }
        weakened = true;
      }
      if (cover().at(gap) == 1) result_.causes.erase(gap);
    }
    return weakened;
  }

  const Outline& outline_;
  const Hazards& hazards_;
  bool block_only_;
  Placement result_;
  std::vector<std::pair<Cost, int>> placed_;
};

}  // namespace

Placement cover_hazards(const Outline& outline, const Hazards& hazards, bool block_only) {
  return Placer(outline, hazards, block_only).run();
}

Stmt written_barrier(const Outline& outline, const Arm& arm, int position) {
  if (position == std::ssize(arm.nodes)) return {};
  const Stmt& next = outline.nodes[arm.nodes[position]].stmt;
  return next.as<Barrier>() ? next : Stmt();
}

}  // namespace sparloom::passes::barriers
