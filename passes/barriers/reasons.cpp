#include "passes/barriers/reasons.h"

#include <fmt/format.h>

#include "ir/build.h"

namespace sparloom::passes::barriers {
namespace {

using namespace ir;
using Outcome = BarrierDecision::Outcome;

std::string action_of(const Access& access) {
  const char* verb = access.writes ? "written" : "read";
  return access.span.line > 0 ? fmt::format("{} at line {}", verb, access.span.line) : verb;
}

class Reasoner {
 public:
  Reasoner(const Launch& launch, const Outline& outline, const Hazards& hazards, const Placement& placement)
      : launch_(launch), outline_(outline), hazards_(hazards), placement_(placement) {
    explain_arm(outline.arms[0]);
  }

  Reasons reasons;

 private:
  void explain_arm(const Arm& arm) {
    for (int position = 0; position <= std::ssize(arm.nodes); ++position) {
      const int gap = arm.first_gap + position;
      const Stmt written = written_barrier(outline_, arm, position);
      if (placement_.causes.contains(gap)) {
        explain_barrier(gap, written);
      } else if (written) {
        reasons.decisions.push_back({.outcome = Outcome::Dropped,
                                     .source = written->span,
                                     .sink = written->span,
                                     .reason = "no two threads need it to order their accesses to a cell"});
      }
      if (position == std::ssize(arm.nodes)) break;
      for (const int inner : outline_.nodes[arm.nodes[position]].arms) explain_arm(outline_.arms[inner]);
    }
  }

  void explain_barrier(int gap, const Stmt& written) {
    const size_t cause = placement_.causes.at(gap);
    const Hazard& hazard = hazards_[cause];
    const Conflict& conflict = hazards_.conflict(cause);
    const Access& source = outline_.accesses[hazard.source];
    const Access& sink = outline_.accesses[hazard.sink];
    const int width = placement_.cover.at(gap);
    const std::string order =
        fmt::format("{} is {}, then {}{}", source.buffer->name, action_of(source), action_of(sink),
                    hazard.timing.distance > 0 ? " in a later iteration" : "");
    reasons.barriers[gap] = make_stmt(Barrier{width, order}, written ? written->span : sink.span);

    std::string reason = fmt::format(
        "{}; threads {} and {} may touch one cell, {}", order, thread_name(launch_, conflict.first),
        thread_name(launch_, conflict.second),
        conflict.width == kBlockWidth ? "and are in different warps"
                                      : "and every such pair lies within " + group_name(conflict.width));
    const int asked = written ? written.as<Barrier>()->width : 0;
    if (written && asked < width) reason += "; the barrier written here is too narrow";
    const Outcome outcome = asked < width    ? Outcome::Placed
                            : asked == width ? Outcome::Kept
                                             : Outcome::Narrowed;
    reasons.decisions.push_back(
        {outcome, width, source.buffer->name, source.span, sink.span, std::move(reason)});
  }

  const Launch& launch_;
  const Outline& outline_;
  const Hazards& hazards_;
  const Placement& placement_;
};

}  // namespace

Reasons give_reasons(const Launch& launch, const Outline& outline, const Hazards& hazards,
                     const Placement& placement) {
  return Reasoner(launch, outline, hazards, placement).reasons;
}

}  // namespace sparloom::passes::barriers
