#include "passes/barriers/verify.h"

#include <fmt/format.h>

#include <algorithm>

#include "passes/barriers/cover.h"

namespace sparloom::passes::barriers {
namespace {

using namespace ir;

struct Disagreement {
  int reaching = 0, other = 0;
  bool certain = false;
};

// Two threads of one group, of which the first may run the arm while the second does not.
std::optional<Disagreement> find_disagreement(const Outline& outline, const Arm& arm, int width,
                                              int threads) {
  // The width over which threads agree on the conditions and loops that only a run can settle.
  int agreed = least_width(arm.guard.undecided);
  for (int node = arm.owner; node != kNone; node = outline.arm_of(node).owner) {
    if (outline.nodes[node].is_loop()) agreed = std::min(agreed, outline.nodes[node].width);
  }
  std::optional<Disagreement> possible;
  for (int a = 0; a < threads; ++a) {
    for (int b = a & -width; arm.guard.threads[a] && b < std::min((a & -width) + width, threads); ++b) {
      if (!arm.guard.threads[b]) return Disagreement{a, b, true};
      if (!possible && width_between(a, b) > agreed) possible = {a, b, false};
    }
  }
  return possible;
}

std::vector<Note> point_at_cause(const Outline& outline, int barrier, int width) {
  for (const int node : outline.chain_to(barrier)) {
    const Node& around = outline.nodes[node];
    if (around.width >= width) continue;
    return {{around.stmt->span, around.is_loop() ? "they may run this loop a different number of times"
                                                 : "they may disagree on this condition"}};
  }
  return {};
}

// The width of the barrier or the vote that a statement is, or 1.
int collective_width(const Stmt& stmt) {
  if (const auto* barrier = stmt.as<Barrier>()) return barrier->width;
  if (const auto* product = stmt.as<Multiply>()) return product->width;
  const auto* loop = stmt.as<While>();
  const auto* vote = loop ? loop->condition.as<Vote>() : nullptr;
  return vote ? vote->width : 1;
}

}  // namespace

void refuse_divergent_barriers(const Launch& launch, const Outline& outline) {
  for (int node = 0; node < std::ssize(outline.nodes); ++node) {
    const Stmt& stmt = outline.nodes[node].stmt;
    const auto* barrier = stmt.as<Barrier>();
    if (!barrier || outline.arm_of(node).guard.width >= barrier->width) continue;
    const auto found = find_disagreement(outline, outline.arm_of(node), barrier->width, launch.threads());
    if (!found) continue;
    kernel_error(
        stmt->span,
        fmt::format("this barrier needs every thread of {}, but thread {} {} it while thread {} does not; "
                    "move it, or let the compiler place the barriers",
                    group_name(barrier->width), thread_name(launch, found->reaching),
                    found->certain ? "reaches" : "may reach", thread_name(launch, found->other)),
        point_at_cause(outline, node, barrier->width));
  }
}

void verify_barriers(const Outline& final, const Outline& original, const Hazards& hazards) {
  const auto alike = [](const Access& a, const Access& b) {
    return a.buffer == b.buffer && a.writes == b.writes;
  };
  if (!std::ranges::equal(final.accesses, original.accesses, alike)) {
    throw InternalError("legalising barriers changed the accesses");
  }
  Cover cover(final);
  for (const Node& node : final.nodes) {
    const Arm& arm = final.arms[node.arm];
    const int width = collective_width(node.stmt);
    if (width > arm.guard.width)
      throw InternalError("a barrier or a vote was placed under divergent control");
    if (node.stmt.as<Barrier>()) cover.set(arm.first_gap + node.position, width);
  }
  for (size_t index = 0; index < hazards.size(); ++index) {
    if (cover.covers(hazards, index)) continue;
    throw InternalError(
        fmt::format("no barrier covers a hazard on '{}'", final.accesses[hazards[index].sink].buffer->name));
  }
}

}  // namespace sparloom::passes::barriers
