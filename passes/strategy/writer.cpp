#include "passes/strategy/writer.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/build.h"

namespace sparloom::passes {

using namespace ir;

ScheduleWriter::ScheduleWriter(const Draft& draft) : draft_(draft), names_(draft.names) {}

Var ScheduleWriter::fresh(const std::string& hint) {
  const std::string name = unused_name(names_, hint);
  const Var var = make_var(name);
  names_[var] = name;
  return var;
}

std::string ScheduleWriter::name_of(const Var& loop) const {
  if (const auto found = names_.find(loop); found != names_.end()) return found->second;
  return loop ? loop->name : "";
}

ScheduleWriter::Parts ScheduleWriter::split(const Var& loop, int64_t factor, const Var& stem,
                                            std::string_view outer, std::string_view inner) {
  if (!loop || factor == 1) return {loop};
  Parts parts = {fresh(fmt::format("{}_{}", name_of(stem), outer)),
                 fresh(fmt::format("{}_{}", name_of(stem), inner))};
  apply(rewrite::Split{loop, factor, parts.outer, parts.inner});
  return parts;
}

Var ScheduleWriter::fuse(const std::vector<Var>& loops) {
  if (loops.size() < 2) return loops.empty() ? Var() : loops[0];
  std::string hint;
  for (const Var& loop : loops) hint += name_of(loop).substr(0, name_of(loop).find('_', 1));
  Var fused = fresh(hint);
  apply(rewrite::Fuse{loops, fused});
  return fused;
}

void ScheduleWriter::reorder(std::vector<Var> loops) {
  std::erase(loops, Var());
  if (loops.size() > 1) apply(rewrite::Reorder{std::move(loops)});
}

void ScheduleWriter::bind(const Var& loop, LoopKind axis) {
  if (loop) apply(rewrite::Bind{loop, axis});
}

void ScheduleWriter::unroll(const Var& loop) {
  if (loop) apply(rewrite::Unroll{loop});
}

void ScheduleWriter::unroll_in_batches(const Var& loop, int64_t size, const Var& stem) {
  unroll(split(loop, size, stem, "batch", "next").inner);
}

void ScheduleWriter::vectorise(const Var& loop) {
  if (loop) apply(rewrite::Vector{loop});
}

void ScheduleWriter::share_among_lanes(const Var& loop, int64_t count, const Var& stem, bool along_y) {
  if (count <= 1) return;
  const Var lane = fresh(name_of(stem) + "_lane");
  apply(along_y ? rewrite::Any(rewrite::LanesY{loop, count, lane}) : rewrite::Lanes{loop, count, lane});
}

void ScheduleWriter::apply(const rewrite::Any& rewrite) {
  if (!draft_) return;
  std::variant<Draft, Refusal> outcome = passes::apply(rewrite, std::move(*draft_));
  draft_.reset();

  if (auto* draft = std::get_if<Draft>(&outcome)) {
    names_.insert(draft->names.begin(), draft->names.end());
    draft_ = std::move(*draft);
  }
}

bool ScheduleWriter::try_to_apply(const rewrite::Any& rewrite) {
  std::optional<Draft> before = draft_;
  apply(rewrite);
  if (draft_) return true;
  draft_ = std::move(before);
  return false;
}

Stmt ScheduleWriter::body() const { return draft_ ? draft_->nest.body : Stmt(); }

std::optional<Shape> ScheduleWriter::shape() const {
  return draft_ ? std::optional(shape_of(draft_->nest.body)) : std::nullopt;
}

Choices ScheduleWriter::finish(std::string reason) const {
  return draft_ ? Choices{{*draft_, std::move(reason)}} : Choices();
}

void append(Choices& choices, const Choices& more) {
  choices.insert(choices.end(), more.begin(), more.end());
}

int64_t power_of_two(double value, int64_t lowest, int64_t highest) {
  int64_t power = lowest;
  while (power < highest && static_cast<double>(power) < value) power *= 2;
  return power;
}

}  // namespace sparloom::passes
