#include "passes/strategy/gpu_pipelines.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "ir/tiles.h"
#include "ir/traverse.h"
#include "passes/analysis/estimates.h"
#include "passes/analysis/loop_tree.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/trip_counts.h"
#include "passes/strategy/gpu_pipeline_costs.h"
#include "passes/tiles/pipeline.h"
#include "passes/tiles/staging.h"

namespace sparloom::passes {
namespace {

using namespace ir;
using tiles::Unit;

constexpr int64_t kShortestAxis = 8;  // below this, most of even the smallest tile is padding
constexpr size_t kMostForTuner = 24;

// How the groups divide a tile.
struct Layout {
  int64_t group_rows, group_columns, row_groups, column_groups;
};

std::vector<Layout> layouts_of(Unit unit) {
  std::vector<Layout> layouts;
  const auto add = [&](std::initializer_list<int64_t> rows, std::initializer_list<int64_t> columns,
                       std::initializer_list<std::pair<int64_t, int64_t>> groups) {
    for (const int64_t each_rows : rows) {
      for (const int64_t each_columns : columns) {
        for (const auto& [down, across] : groups) layouts.push_back({each_rows, each_columns, down, across});
      }
    }
  };
  if (unit == Unit::Wgmma) add({64, 128}, {16, 32, 64, 96, 128, 192, 256}, {{1, 1}, {2, 1}, {4, 1}});
  if (unit == Unit::Mma)
    add({16, 32, 64}, {16, 32, 64, 128}, {{1, 1}, {2, 1}, {2, 2}, {4, 1}, {1, 4}, {2, 4}, {4, 2}, {8, 1}});
  if (unit == Unit::Fma) add({16, 32, 64}, {16, 32, 64}, {{2, 1}, {2, 2}, {4, 1}, {1, 4}, {2, 4}, {4, 2}});
  return layouts;
}

// Stages, and steps ahead. With two between them, a warpgroup's products run on while the next step starts.
constexpr std::array<std::pair<int64_t, int64_t>, 4> kRings = {{{2, 1}, {3, 2}, {4, 3}, {4, 2}}};

std::vector<tiles::Tiling> tilings_of(Unit unit, const PipelineJob& job) {
  const tiles::Work& work = *job.work;
  // A few warps cannot keep up if they must find new indices at each step.
  const bool may_split_roles = unit != Unit::Fma && work.folds.size() == 1 && work.scores.empty();
  std::vector<tiles::Tiling> tilings;
  for (const Layout& layout : layouts_of(unit)) {
    for (const int64_t bytes : {32, 64, 128, 256, 512}) {
      for (const auto& [stages, ahead] : kRings) {
        if (unit != Unit::Wgmma && stages > ahead + 1) continue;
        const tiles::Tiling plain = {unit,
                                     layout.group_rows * layout.row_groups,
                                     layout.group_columns * layout.column_groups,
                                     bytes / size_in_bytes(work.type),
                                     layout.row_groups,
                                     layout.column_groups,
                                     stages,
                                     ahead};
        tilings.push_back(plain);
        if (job.left_density && ahead == 1) tilings.emplace_back(plain).packs_left = true;
        if (!may_split_roles) continue;
        for (const int64_t warps : {4, 8}) tilings.emplace_back(plain).copy_warps = warps;
      }
    }
  }
  return tilings;
}

std::optional<tiles::Work> work_along(const Axis& row, const Axis& column, bool on_tensor_cores,
                                      const Draft& draft, const Ranges& ranges) {
  try {
    return tiles::find_work(
        {draft.nest.body, row.var, column.var, 1, 1, on_tensor_cores, draft.options->tf32}, ranges);
  } catch (const Refusal&) {
    return std::nullopt;
  }
}

// Whether the reduction has an operand that changes along the first axis and not the second. Bounds that do
// so make every operand seem to.
bool has_own_operand(const Shape& shape, const Axis& own, const Axis& other) {
  return own.extent >= kShortestAxis && std::ranges::any_of(shape.operands, [&](const Operand& operand) {
           return !operand.is_store && operand.count > 1 && operand.along(own) != Stride::None &&
                  (operand.along(other) == Stride::None || !shape.reduction->is_static);
         });
}

class PipelineFinder {
 public:
  PipelineFinder(const Draft& draft, const Shape& shape) : draft_(draft), shape_(shape) {}

  std::vector<Pipeline> find(bool on_tensor_cores) {
    for (const Axis& row : shape_.free) {
      for (const Axis& column : shape_.free) {
        if (&row == &column || !has_own_operand(shape_, row, column) || !has_own_operand(shape_, column, row))
          continue;
        if (!ranges_) ranges_ = ranges_within(draft_.nest.body);
        if (const auto work = work_along(row, column, on_tensor_cores, draft_, *ranges_))
          add(*work, row, column, on_tensor_cores);
      }
    }
    std::ranges::stable_sort(found_, {}, &Pipeline::cycles);
    return varied();
  }

 private:
  void add(const tiles::Work& work, const Axis& row, const Axis& column, bool on_tensor_cores) {
    const TripCounts trips(draft_.nest.body);
    PipelineJob job = {&work,
                       row.extent,
                       column.extent,
                       shape_.points() / static_cast<double>(row.extent) / static_cast<double>(column.extent),
                       !row.is_static,
                       !column.is_static};
    for (const tiles::Fold& fold : work.folds) {
      job.outer_steps *= std::exchange(
          job.depth, std::max(trips.of(*path_to(draft_.nest.body, fold.var).back().as<For>()), 1.0));
    }
    if (job.depth < kShortestAxis) return;
    job.is_exact = draft_.planned && row.is_static && column.is_static;
    job.access_bytes = tiles::narrowest_access(work, *ranges_);
    for (const Operand& operand : shape_.operands) {
      if (operand.buffer->type == work.type || operand.is_store) job.bytes += operand.bytes();
      // A plan gives the largest of the ragged extents, but the result's length says how much work there is.
      if (operand.is_store && draft_.planned && !job.is_exact && !shape_.has_atomics)
        job.batches = std::clamp(operand.elements() / static_cast<double>(row.extent * column.extent), 1.0,
                                 std::max(job.batches, 1.0));
    }
    if (const Buffer dense = tiles::packable_left(work, draft_))
      job.left_density =
          estimated_count(draft_.dense_copies.at(dense)) / static_cast<double>(row.extent) / job.depth;
    const GpuMachine& machine = draft_.options->gpu;
    const PipelineCosts costs(job, machine);
    for (const Unit unit : on_tensor_cores ? std::vector{Unit::Wgmma, Unit::Mma} : std::vector{Unit::Fma}) {
      for (const tiles::Tiling& tiling : tilings_of(unit, job)) {
        if (tiles::fits(work, tiling, machine))
          found_.push_back({row.var, column.var, tiling, costs.cycles_of(tiling)});
      }
    }
  }

  // The tuner's few tries should not all go to one shape of tile.
  std::vector<Pipeline> varied() const {
    constexpr int kMostOfAShape = 3;
    std::map<std::tuple<Var, Unit, int64_t, int64_t, bool>, int> taken;
    std::vector<Pipeline> kept;
    for (const Pipeline& each : found_) {
      const tiles::Tiling& tiling = each.tiling;
      if (kept.size() < kMostForTuner &&
          ++taken[{each.row, tiling.unit, tiling.rows, tiling.columns, tiling.packs_left}] <= kMostOfAShape)
        kept.push_back(each);
    }
    return kept;
  }

  const Draft& draft_;
  const Shape& shape_;
  std::optional<Ranges> ranges_;
  std::vector<Pipeline> found_;
};

// Once it is split, an axis of the tile could no longer pass the lets that find the bounds of a walk.
void sink_below_walks(ScheduleWriter& writer, const Shape& shape, const Pipeline& pipeline) {
  std::vector<Axis> axes = shape.free;
  const auto is_walk = [](const Axis& axis) { return axis.walk && axis.walk->coordinates; };
  const auto tiled = std::ranges::find_if(axes, [&](const Axis& axis) {
    return axis.is_static && (axis.var == pipeline.row || axis.var == pipeline.column);
  });
  if (std::none_of(tiled, axes.end(), is_walk)) return;
  std::rotate(tiled, tiled + 1, axes.end());
  std::vector<Var> order(axes.size());
  std::ranges::transform(axes, order.begin(), &Axis::var);
  writer.reorder(order);
}

// The loops outside a tile become one loop of blocks, if the compiler can list their points. Otherwise those
// whose bounds come from data get axes of their own.
void bind_blocks(ScheduleWriter& writer, std::vector<Var> outer, const std::set<Var>& from_data,
                 const std::vector<Var>& inner) {
  const auto reorder = [&](ScheduleWriter& target) {
    std::vector<Var> order = outer;
    order.insert(order.end(), inner.begin(), inner.end());
    target.reorder(order);
  };
  ScheduleWriter listed = writer;
  reorder(listed);
  listed.bind(listed.fuse(outer), LoopKind::BlockX);
  if (listed.body()) {
    writer = std::move(listed);
    return;
  }
  const auto others =
      std::ranges::stable_partition(outer, [&](const Var& loop) { return !from_data.contains(loop); });
  reorder(writer);
  const Var known = writer.fuse({outer.begin(), others.begin()});
  writer.bind(known, LoopKind::BlockX);
  int axis = known ? 1 : 0;
  for (const Var& loop : others) {
    if (axis < 3) writer.bind(loop, bound_kind(Mapping::Blocks, axis++));
  }
}

}  // namespace

bool may_use_tensor_cores(const Draft& draft, const Shape& shape) {
  bool found = draft.options->tf32;
  visit_exprs(draft.nest.body,
              [&](const Expr& expr) { found = found || is_half(expr->type) || expr->type == Type::I8; });
  return found && shape.reduction;
}

std::vector<Pipeline> pipelines_for(const Draft& draft, const Shape& shape, bool by_threads_too) {
  if (!shape.reduction) return {};
  std::vector<Pipeline> found;
  if (may_use_tensor_cores(draft, shape)) found = PipelineFinder(draft, shape).find(true);
  return found.empty() && by_threads_too ? PipelineFinder(draft, shape).find(false) : found;
}

Choices write_pipeline(ScheduleWriter writer, const Shape& shape, const Pipeline& pipeline) {
  const tiles::Tiling& tiling = pipeline.tiling;
  sink_below_walks(writer, shape, pipeline);
  const auto rows = writer.split(pipeline.row, tiling.rows, pipeline.row, "tile", "part");
  const auto columns = writer.split(pipeline.column, tiling.columns, pipeline.column, "tile", "part");
  // Neighbouring blocks are tiles of one batch, so that they find each other's operands in L2.
  std::vector<Var> outer;
  std::set<Var> from_data;
  for (const bool is_tiled : {false, true}) {
    for (const Axis& axis : shape.free) {
      if (is_tiled != (axis.var == pipeline.row || axis.var == pipeline.column)) continue;
      outer.push_back(!is_tiled ? axis.var : axis.var == pipeline.row ? rows.outer : columns.outer);
      if (!axis.is_static) from_data.insert(outer.back());
    }
  }
  bind_blocks(writer, outer, from_data, {rows.inner, columns.inner});
  writer.apply(rewrite::Tiles{rows.inner, columns.inner, tiling.unit, tiling.row_groups, tiling.column_groups,
                              tiling.depth, tiling.stages, tiling.ahead, tiling.copy_warps,
                              tiling.packs_left});
  return writer.finish(
      fmt::format("its operands are reused along {} and {}, so a block computes a {} x {} tile {}, from {} "
                  "stages of shared memory{}",
                  writer.name_of(pipeline.row), writer.name_of(pipeline.column), tiling.rows, tiling.columns,
                  tiling.unit == Unit::Fma ? "in registers" : "on tensor cores", tiling.stages,
                  tiling.packs_left ? ", into which it unpacks the matrix" : ""));
}

}  // namespace sparloom::passes
