// Barriers in the gaps of an outline, and what follows from them.
#pragma once

#include "passes/barriers/hazards.h"

namespace sparloom::passes::barriers {

class Cover {
 public:
  explicit Cover(const Outline& outline);

  // 1 is no barrier.
  void set(int gap, int width);
  int at(int gap) const { return widths_[gap]; }

  int widest_in(int node) const { return summaries_[node].widest; }
  // Whether the node must be taken apart so that whole groups reach the barriers in it.
  bool is_opened(int node) const { return summaries_[node].opened; }
  // The widest barrier that is crossed on every way along the hazard's path.
  int crossed_by(const Hazard& hazard) const;
  bool covers(const Hazards& hazards, size_t index) const;

 private:
  struct Summary {
    int widest = 1;
    int crossed = 1;
    bool opened = false;
  };

  void summarise();
  int crossed_in(const Stretch& stretch) const;
  int crossed_in(int node) const;

  const Outline& outline_;
  std::vector<int> widths_;
  std::vector<Summary> summaries_;
};

}  // namespace sparloom::passes::barriers
