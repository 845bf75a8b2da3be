// Pairs of accesses that must be kept in order, and the paths between them.
#pragma once

#include "passes/barriers/conflicts.h"

namespace sparloom::passes::barriers {

// `source` and `sink` number accesses. Legalising a launch keeps those numbers, and the depths of its loops.
struct Hazard {
  int source = 0, sink = 0;
  Timing timing;
  int excluded = 1;  // threads this close cannot take the different arms that hold the two
  int laps = 1;      // at a distance of two or more, the whole iterations that surely lie between
};

// Some statements of one arm, with the gaps before, between and after them.
struct Stretch {
  int arm = 0;
  int begin = 0, end = 0;  // positions
};

// All of an arm.
Stretch whole(const Outline& outline, int arm);

// What a block passes on every way from the source to the sink, in order.
std::vector<Stretch> path_of(const Outline& outline, const Hazard& hazard);

// Where an engine's work on the source is known to be done.
struct Completion {
  int wait = kNone;           // the Await on the path that it takes, if there is one
  int later_groups = 0;       // that the engine has been given by then, or by the path's end
  std::vector<Stretch> rest;  // of the path
};
Completion completion_on(const Outline& outline, const Hazard& hazard, std::vector<Stretch> path);

// The part of the path on which a barrier orders the two: all of it, or what follows the source's completion.
std::vector<Stretch> ordering_path_of(const Outline& outline, const Hazard& hazard);

// Whether the order of the two accesses would matter if they touched one cell.
bool order_matters(const Access& first, const Access& second);

// Every pair of accesses in different statements or iterations whose order may matter. Those with the
// shortest paths come first. Most are covered by a barrier that another needs, so widths are found on demand.
class Hazards {
 public:
  explicit Hazards(const Outline& outline);

  size_t size() const { return hazards_.size(); }
  const Hazard& operator[](size_t index) const { return hazards_[index]; }
  const Conflict& conflict(size_t index) const;

 private:
  void add_pair(int source, int sink);
  void add(Hazard hazard);

  const Outline& outline_;
  std::vector<Hazard> hazards_;
  mutable std::vector<std::optional<Conflict>> conflicts_;
};

}  // namespace sparloom::passes::barriers
