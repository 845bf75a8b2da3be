#include "passes/barriers/cover.h"

#include <algorithm>

namespace sparloom::passes::barriers {

using namespace ir;

Cover::Cover(const Outline& outline)
    : outline_(outline), widths_(outline.gaps, 1), summaries_(outline.nodes.size()) {}

void Cover::set(int gap, int width) {
  widths_[gap] = width;
  summarise();
}

void Cover::summarise() {
  const int count = static_cast<int>(outline_.nodes.size());
  for (int node = count; node-- > 0;) {
    int widest = 1;
    for (const int index : outline_.nodes[node].arms) {
      const Arm& arm = outline_.arms[index];
      for (size_t gap = 0; gap <= arm.nodes.size(); ++gap)
        widest = std::max(widest, widths_[arm.first_gap + gap]);
      for (const int child : arm.nodes) widest = std::max(widest, summaries_[child].widest);
    }
    summaries_[node].widest = widest;
  }
  for (int node = 0; node < count; ++node) {
    const int owner = outline_.arm_of(node).owner;
    const bool in_opened = owner != kNone && is_opened(owner);
    summaries_[node].opened = widest_in(node) > (in_opened ? 1 : outline_.nodes[node].width);
  }
  for (int node = count; node-- > 0;) summaries_[node].crossed = crossed_in(node);
}

// Both arms of an opened branch run. An opened loop may find none of its group's threads live.
int Cover::crossed_in(int node) const {
  if (widest_in(node) == 1) return 1;
  const Node& self = outline_.nodes[node];
  const int first = crossed_in(whole(outline_, self.arms[0]));
  if (self.is_loop()) return self.trips.low > 0 && !is_opened(node) ? first : 1;
  const int second = self.arms.size() > 1 ? crossed_in(whole(outline_, self.arms[1])) : 1;
  return is_opened(node) ? std::max(first, second) : std::min(first, second);
}

int Cover::crossed_in(const Stretch& stretch) const {
  const Arm& arm = outline_.arms[stretch.arm];
  int width = widths_[arm.first_gap + stretch.end];
  for (int position = stretch.begin; position < stretch.end; ++position) {
    width = std::max({width, widths_[arm.first_gap + position], summaries_[arm.nodes[position]].crossed});
  }
  return width;
}

int Cover::crossed_by(const Hazard& hazard) const {
  int width = 1;
  for (const Stretch& stretch : ordering_path_of(outline_, hazard))
    width = std::max(width, crossed_in(stretch));
  return width;
}

bool Cover::covers(const Hazards& hazards, size_t index) const {
  const int crossed = crossed_by(hazards[index]);
  return crossed == kBlockWidth || crossed >= hazards.conflict(index).width;
}

}  // namespace sparloom::passes::barriers
