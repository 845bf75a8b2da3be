#include "passes/strategy/cpu_mapping.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/build.h"
#include "passes/analysis/loops.h"
#include "passes/strategy/cpu_measures.h"
#include "passes/strategy/cpu_sinking.h"

namespace sparloom::passes {
namespace {

using namespace ir;

class CpuScheduleWriter {
 public:
  CpuScheduleWriter(const Draft& draft, const Shape& shape, CpuMapping mapping)
      : shape_(shape), machine_(draft.options->cpu), mapping_(std::move(mapping)), writer_(draft) {
    for (const Axis& axis : shape.free) outer_.push_back({&axis, axis.var, axis.extent, axis.is_static});
  }

  Choices write() {
    if (mapping_.piece_limit > 0) cut();
    if (mapping_.parts > 0) cut_in_parts();
    if (mapping_.slice_lines > 0) slice();
    if (!mapping_.outputs.empty()) tile_sunk_loops();
    if (mapping_.short_axis != nullptr) outer_.erase(place_of(mapping_.short_axis));
    if (mapping_.vector_axis != nullptr && !shares_reduction()) tile();
    for (const Buffer& tensor : mapping_.panels) {
      writer_.apply(rewrite::Panels{tensor, lanes_});
      explain(fmt::format("{} is packed in panels", tensor->name));
    }
    if (mapping_.block_size > 0) block();
    const Var tasks = make_tasks();
    if (mapping_.strip) {
      writer_.apply(rewrite::Strip{mapping_.strip, tasks, lanes_});
      explain(fmt::format("each task copies its strip of {}", mapping_.strip->name));
    }
    if (mapping_.register_axis != nullptr) share_loads();
    add_hints();
    if (mapping_.outputs.empty()) {
      vectorise();
    } else {
      sink_and_vectorise(writer_, shape_, mapping_, machine_);
    }
    return writer_.finish(reason_.empty() ? "scalar loops" : reason_);
  }

 private:
  // What is left of an axis outside the lanes.
  struct Outer {
    const Axis* axis = nullptr;
    Var loop;
    int64_t extent = 1;
    bool is_static = false;
  };
  using Place = std::vector<Outer>::iterator;

  bool shares_reduction() const { return shape_.reduction && mapping_.vector_axis == &*shape_.reduction; }
  Place place_of(const Axis* axis) { return std::ranges::find(outer_, axis, &Outer::axis); }
  std::string name(const Var& loop) const { return writer_.name_of(loop); }
  void explain(const std::string& part) { reason_ += (reason_.empty() ? "" : "; ") + part; }

  static std::vector<Var> loops_of(Place first, Place last, const std::vector<Var>& more = {}) {
    std::vector<Var> loops;
    for (; first != last; ++first) loops.push_back(first->loop);
    loops.insert(loops.end(), more.begin(), more.end());
    return loops;
  }

  void cut() {
    const Axis& reduction = *shape_.reduction;
    const Var piece = writer_.fresh("piece");
    writer_.apply(rewrite::Pieces{reduction.var, mapping_.piece_limit, piece});
    if (reduction.walk) {
      place_of(shape_.line_axis())->loop = piece;
    } else {
      outer_.insert(outer_.begin(), {nullptr, piece, parts_of(reduction.extent, mapping_.piece_limit), true});
    }
    explain(fmt::format("a long reduction is cut into pieces of {}", mapping_.piece_limit));
  }

  void cut_in_parts() {
    const Var part = writer_.fresh("part");
    writer_.apply(rewrite::Parts{shape_.reduction->var, mapping_.parts, part});
    outer_.insert(outer_.begin(), {nullptr, part, mapping_.parts, true});
    // The estimate of its length means little, and each part is worth a task.
    double tasks = 1;
    for (const Outer& outer : outer_) tasks *= static_cast<double>(outer.extent);
    mapping_.cost = std::max(mapping_.cost, tasks * kCostOfCpuTask);
    explain(fmt::format("a reduction that may be long is cut in {} parts", mapping_.parts));
  }

  // Each sunk loop becomes the inner part of a split. Tasks are made of the loops outside the outermost of
  // those.
  void tile_sunk_loops() {
    const auto split = [&](CpuMapping::Tile& tile) {
      const auto place = std::ranges::find(outer_, tile.loop, &Outer::loop);
      const auto parts = writer_.split(tile.loop, tile.size, tile.loop, "tile", "each");
      tile.loop = parts.inner;
      if (place == outer_.end()) return;
      place->loop = parts.outer;
      place->extent = parts_of(place->extent, tile.size);
      outer_.erase(place + 1, outer_.end());
    };
    for (CpuMapping::Tile& outputs : mapping_.outputs) {
      explain(fmt::format("{} values of {} share the work that they have in common", outputs.size,
                          name(outputs.loop)));
      split(outputs);
    }
    if (!mapping_.heads.loop) return;
    explain(fmt::format("{} values of {} are the lanes of that work", mapping_.heads.size,
                        name(mapping_.heads.loop)));
    split(mapping_.heads);
  }

  void slice() {
    const auto lines = place_of(shape_.line_axis());
    std::rotate(lines, lines + 1, outer_.end());
    writer_.reorder(loops_of(lines, outer_.end()));
    Outer& slices = outer_.back();
    explain(fmt::format("{} values of {} with lines of like length are vector lanes", mapping_.slice_lines,
                        name(slices.loop)));
    slices.loop = writer_.fresh(name(slices.loop) + "_slice");
    slices.extent = parts_of(slices.extent, mapping_.slice_lines);
    writer_.apply(
        rewrite::Slices{shape_.reduction->var, mapping_.slice_lines, mapping_.sort_window, slices.loop});
  }

  void tile() {
    const auto place = place_of(mapping_.vector_axis);
    explain(fmt::format("{} values of {} are vector lanes", mapping_.lanes, name(place->loop)));
    const auto parts = writer_.split(place->loop, mapping_.lanes, place->loop, "tile", "lane");
    place->loop = parts.outer;
    place->extent = parts_of(place->extent, mapping_.lanes);
    lanes_ = parts.inner;
    auto first_moved = place + 1;
    if (mapping_.inside_tiles != nullptr && place_of(mapping_.inside_tiles) < place) {
      first_moved = place_of(mapping_.inside_tiles);
      std::rotate(first_moved, place, place + 1);
    }
    writer_.reorder(loops_of(first_moved, outer_.end(), {lanes_}));
  }

  void block() {
    const auto lines = place_of(shape_.line_axis());
    lines->loop = writer_.fresh(name(lines->loop) + "_band");
    lines->extent = parts_of(lines->extent, kLinesInABand);
    writer_.apply(rewrite::Blocks{shape_.reduction->var, mapping_.block_size, kLinesInABand, lines->loop});
    outer_.erase(lines + 1, outer_.end());
    explain(fmt::format("blocks of {} values of {} stay in the first cache", mapping_.block_size,
                        name(shape_.reduction->var)));
  }

  // Splits the axis inside which there is about a task's worth of work, and shares out it and those around
  // it. Gives the loop over the tasks.
  Var make_tasks() {
    // Sorting puts the longest lines into the same few tasks, so those are made this much smaller.
    constexpr double kSkewOfSortedLines = 8;
    constexpr int64_t kFewestRegisterTiles = 4;  // in a task, to reuse what it has loaded
    const auto static_end = std::ranges::find(outer_, false, &Outer::is_static);
    if (static_end == outer_.begin() || (mapping_.cost < kSmallCpuCost && !mapping_.strip)) return {};
    auto last = outer_.begin();
    double cost = mapping_.cost / static_cast<double>(last->extent);
    // Copying a strip pays only if the task goes on to use all of it.
    const auto is_final = [&] {
      return mapping_.strip ? last->axis == mapping_.vector_axis : cost <= kCostOfCpuTask;
    };
    for (; !is_final() && last + 1 != static_end; ++last) cost /= static_cast<double>((last + 1)->extent);

    if (mapping_.slice_lines > 0) cost *= kSkewOfSortedLines;
    int64_t grain = mapping_.strip ? 1 : power_of_two(kCostOfCpuTask / cost, 1, kLargestGrain);
    if (mapping_.register_axis != nullptr && last->axis == mapping_.register_axis)
      grain =
          std::max(parts_of(grain, mapping_.register_rows), kFewestRegisterTiles) * mapping_.register_rows;
    explain(fmt::format("a task is {} of {}", grain, name(last->loop)));
    const auto parts = writer_.split(last->loop, grain, last->loop, "task", "step");
    Var tasks = writer_.fuse(loops_of(outer_.begin(), last, {parts.outer}));
    writer_.apply(rewrite::Parallel{tasks});
    outer_.erase(outer_.begin(), last);
    outer_.front().loop = parts.inner;
    return tasks;
  }

  void share_loads() {
    const auto rows = place_of(mapping_.register_axis);
    if (rows == outer_.end() || !rows->loop) return;
    const auto parts =
        writer_.split(rows->loop, mapping_.register_rows, mapping_.register_axis->var, "group", "member");
    writer_.reorder(loops_of(rows + 1, outer_.end(), {lanes_, parts.inner}));
    writer_.unroll(parts.inner);
    explain(fmt::format("{} values of {} share each vector that is loaded", mapping_.register_rows,
                        name(mapping_.register_axis->var)));
  }

  void add_hints() {
    for (rewrite::Prefetch hint : mapping_.prefetches) {
      const auto place = std::ranges::find_if(
          outer_, [&](const Outer& outer) { return outer.axis != nullptr && outer.axis->var == hint.loop; });
      if (place != outer_.end()) hint.loop = place->loop;
      // With no loop, a task is one iteration, so nothing is ahead.
      if (hint.loop && writer_.try_to_apply(hint))
        explain(fmt::format("{} is fetched ahead", hint.tensor->name));
    }
    for (const Buffer& tensor : mapping_.streamed) {
      writer_.apply(rewrite::Stream{tensor});
      explain(fmt::format("{} is written past the cache", tensor->name));
    }
  }

  void jam_short_axis() {
    const Axis& axis = *mapping_.short_axis;
    explain(fmt::format("the values of {} go side by side", name(axis.var)));
    if (as_integer(trip_count(axis.bounds))) return writer_.unroll(axis.var);
    writer_.apply(rewrite::Sink{writer_.split(axis.var, axis.extent, axis.var, "tile", "each").inner});
  }

  void vectorise() {
    constexpr int64_t kInnerLanes = 16;
    if (shares_reduction()) {
      const Var& loop = shape_.reduction->var;
      writer_.share_among_lanes(loop, mapping_.lanes, loop);
      const std::optional<int64_t> extent = as_integer(trip_count(shape_.reduction->bounds));
      if (extent && *extent > mapping_.lanes && takes_few_whole_steps(*extent, mapping_.lanes))
        writer_.try_to_apply(rewrite::Unroll{loop});
      explain(fmt::format("{} lanes share the reduction over {}", mapping_.lanes, name(loop)));
    }
    writer_.vectorise(lanes_);
    for (const Var& loop : mapping_.unrolled) writer_.unroll(loop);
    if (mapping_.short_axis != nullptr) jam_short_axis();
    if (mapping_.vector_axis != nullptr) return;
    for (const Axis& axis : shape_.inner_free) {
      const int64_t count = power_of_two(static_cast<double>(axis.extent), 2, kInnerLanes);
      writer_.vectorise(writer_.split(axis.var, count, axis.var, "tile", "lane").inner);
    }
    for (const Axis& axis : shape_.inner_reductions) {
      const bool walks_matrix = axis.walk && axis.walk->coordinates;
      if (axis.extent >= kInnerLanes && !walks_matrix)
        writer_.share_among_lanes(axis.var, kInnerLanes, axis.var);
    }
  }

  const Shape& shape_;
  const CpuMachine& machine_;
  CpuMapping mapping_;
  ScheduleWriter writer_;
  std::vector<Outer> outer_;  // outermost first
  Var lanes_;
  std::string reason_;
};

}  // namespace

Choices write_cpu_schedule(const Draft& draft, const Shape& shape, const CpuMapping& mapping) {
  return CpuScheduleWriter(draft, shape, mapping).write();
}

}  // namespace sparloom::passes
