#pragma once

#include <optional>

#include "passes/analysis/shape.h"
#include "passes/schedule/draft.h"

namespace sparloom::passes {

// One way to run a nest.
struct Choice {
  Draft draft;
  std::string reason;
};
using Choices = std::vector<Choice>;

// Applies a strategy's rewrites to a draft, and invents names for its new loops. A null loop stands for one
// that a split by 1 did not make: rewrites of it are skipped. So are all that follow a refusal.
class ScheduleWriter {
 public:
  explicit ScheduleWriter(const Draft& draft);

  struct Parts {
    ir::Var outer, inner;
  };
  // The parts are named after `stem`, with each suffix.
  Parts split(const ir::Var& loop, int64_t factor, const ir::Var& stem, std::string_view outer,
              std::string_view inner);
  // Gives the fused loop: the loop itself if there is one, and null if there is none.
  ir::Var fuse(const std::vector<ir::Var>& loops);
  void reorder(std::vector<ir::Var> loops);
  void bind(const ir::Var& loop, ir::LoopKind axis);
  void unroll(const ir::Var& loop);
  // Splits the loop, and unrolls the inner part.
  void unroll_in_batches(const ir::Var& loop, int64_t size, const ir::Var& stem);
  void vectorise(const ir::Var& loop);
  void share_among_lanes(const ir::Var& loop, int64_t count, const ir::Var& stem, bool along_y = false);
  void apply(const rewrite::Any& rewrite);
  // For a rewrite that the rest can do without: a refusal changes nothing, and gives false.
  bool try_to_apply(const rewrite::Any& rewrite);

  ir::Var fresh(const std::string& hint);
  // Also of a loop that is gone.
  std::string name_of(const ir::Var& loop) const;

  // Only while no rewrite was refused.
  const Draft& draft() const { return draft_.value(); }

  // These give nothing if a rewrite was refused.
  ir::Stmt body() const;
  std::optional<Shape> shape() const;
  Choices finish(std::string reason) const;

 private:
  std::optional<Draft> draft_;
  std::map<ir::Var, std::string> names_;
};

void append(Choices& choices, const Choices& more);

// The least power of two that is at least `value`, kept between two others.
int64_t power_of_two(double value, int64_t lowest, int64_t highest);
constexpr int64_t parts_of(int64_t extent, int64_t size) { return (extent + size - 1) / size; }

}  // namespace sparloom::passes
