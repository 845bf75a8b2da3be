// Turns a mapping into rewrites, and says why.
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "ir/build.h"
#include "passes/analysis/loops.h"
#include "passes/strategy/gpu_mapping.h"

namespace sparloom::passes {
namespace {

using namespace ir;

std::vector<Var> loops_of(const Shape& shape, const std::vector<size_t>& axes) {
  std::vector<Var> loops;
  loops.reserve(axes.size());
  for (const size_t at : axes) loops.push_back(shape.free[at].var);
  return loops;
}

std::string describe(const ScheduleWriter& writer, const Shape& shape, const GpuMapping& mapping) {
  std::string reason;
  const auto say = [&](const std::string& part) { reason += (reason.empty() ? "" : "; ") + part; };
  if (!mapping.columns.empty()) {
    say(fmt::format("{} threads lie along {}, which touches the least memory, {} at a time",
                    mapping.column_lanes, writer.name_of(shape.free[mapping.columns.back()].var),
                    mapping.vector * mapping.column_repeats));
  }
  if (mapping.flat) say("they run on from one row into the next");
  if (mapping.reduction_lanes > 1)
    say(fmt::format("{} lanes share the reduction over {}, about {} long", mapping.reduction_lanes,
                    writer.name_of(shape.reduction->var), shape.reduction->extent));
  if (mapping.team > 1)
    say(fmt::format("{} of them share the reduction over {}", mapping.team,
                    writer.name_of(shape.outer_nested[0].var)));
  if (mapping.parts > 1) say(fmt::format("up to {} parts of the reduction fill the GPU", mapping.parts));
  if (mapping.limit > 0)
    say(fmt::format("pieces of at most {} keep the threads evenly loaded{}", mapping.limit,
                    mapping.window > 0 ? ", longest first" : ""));
  if (mapping.panel)
    say(fmt::format("a panel of {} fits in shared memory, where {} rows gather from it", mapping.panel->name,
                    mapping.panel_rows));
  if (mapping.batch > 1) say(fmt::format("{} loads are in flight", mapping.batch));
  return reason.empty() ? "a thread for each point" : reason;
}

void write_reduction(ScheduleWriter& writer, const Axis& reduction, const GpuMapping& mapping) {
  const Var& loop = reduction.var;
  if (mapping.aligned && mapping.reduction_lanes == 1) {
    writer.apply(rewrite::Align{loop, kWordsInAnAccess});
    writer.vectorise(writer.split(loop, mapping.batch, loop, "batch", "next").inner);
    return;
  }
  const auto wide = writer.split(loop, mapping.reduction_vector, loop, "group", "item");
  writer.share_among_lanes(wide.outer, mapping.reduction_lanes, loop, mapping.columns_first);
  writer.vectorise(wide.inner);
  const auto exact = as_integer(reduction.bounds.end);
  const int64_t round = mapping.reduction_vector * mapping.reduction_lanes;
  const bool is_one_batch = exact && as_integer(reduction.bounds.begin) == 0 && mapping.limit == 0 &&
                            *exact % round == 0 && *exact / round <= mapping.batch;
  writer.unroll(is_one_batch ? wide.outer
                             : writer.split(wide.outer, mapping.batch, loop, "batch", "next").inner);
}

// The other loops that are as long as a round of the reduction's lanes take the same threads.
void write_loops_beside(ScheduleWriter& writer, const Shape& shape, const GpuMapping& mapping) {
  for (const Axis& axis : shape.beside) {
    if (2 * axis.extent < mapping.reduction_lanes) continue;
    // Unless the columns are vectors already.
    const int vector = mapping.columns.empty() ? widest_vector(shape, axis) : 1;
    if (axis.reduces) {
      write_reduction(writer, axis,
                      {.reduction_lanes = mapping.reduction_lanes,
                       .columns_first = mapping.columns_first,
                       .reduction_vector = vector,
                       .batch = mapping.batch});
    } else if (mapping.reduction_lanes > 1) {
      const auto wide = writer.split(axis.var, vector, axis.var, "group", "item");
      const auto rounds =
          writer.split(wide.outer, mapping.reduction_lanes * mapping.batch, axis.var, "round", "share");
      const auto turns = writer.split(rounds.inner, mapping.reduction_lanes, axis.var, "turn", "lane");
      writer.reorder({turns.inner, turns.outer});
      writer.bind(turns.inner, mapping.columns_first ? LoopKind::ThreadY : LoopKind::ThreadX);
      writer.unroll(turns.outer);
      writer.vectorise(wide.inner);
    }
  }
}

void write_nested_reductions(ScheduleWriter& writer, const Shape& shape, const GpuMapping& mapping,
                             const Var& team) {
  for (const Axis& outer : shape.outer_nested) {
    if (team && !is_among(shape.nested, outer)) writer.apply(rewrite::Share{outer.var, team});
  }
  for (const Axis& nested : shape.nested) {
    const int vector = widest_vector(shape, nested);
    const auto wide = writer.split(nested.var, vector, nested.var, "group", "item");
    const bool is_shared = team && is_among(shape.outer_nested, nested);
    if (is_shared) writer.apply(rewrite::Share{wide.outer, team});
    writer.vectorise(wide.inner);
    const auto exact = as_integer(trip_count(nested.bounds));
    const int64_t round = vector * (is_shared ? mapping.team : 1);
    const auto is_gathered = [&](const Operand& operand) {
      return operand.along(nested) == Stride::Gathered;
    };
    // If the outer reduction has one step in flight, only this one can hide the waits.
    const int64_t most = mapping.batch == 1 && !is_shared ? kLoadsInFlight : kWideLoadsInFlight;
    if (exact && *exact % round == 0 && *exact > round && *exact / round <= most) {
      writer.unroll(wide.outer);
    } else if (mapping.batch == 1 && nested.extent > kLoadsInFlight * round &&
               std::ranges::any_of(shape.operands, is_gathered)) {
      writer.unroll_in_batches(wide.outer, kWideLoadsInFlight, nested.var);
    }
  }
}

void write_streams(ScheduleWriter& writer, const Shape& shape) {
  for (const Buffer& buffer : read_once(shape)) writer.apply(rewrite::Stream{buffer});
}

Choices write_gangs(ScheduleWriter writer, const Shape& shape, const GpuMapping& mapping) {
  const Var& walk = shape.reduction->var;
  const Var gang = writer.fresh("gang");
  writer.apply(rewrite::Gangs{walk, mapping.lane_terms, mapping.limit > 0 ? mapping.limit : kNoLimit, gang});
  const auto blocks = writer.split(gang, mapping.threads / kWarpWidth, gang, "block", "slot");
  writer.bind(blocks.outer, LoopKind::BlockX);
  writer.bind(blocks.inner, LoopKind::ThreadY);
  writer.unroll_in_batches(walk, mapping.batch, walk);
  write_nested_reductions(writer, shape, mapping, {});
  if (mapping.streams) write_streams(writer, shape);
  return writer.finish(
      fmt::format("each line gets a lane for {} terms of the reduction over {}; pieces of at most {} keep "
                  "the warps evenly loaded",
                  mapping.lane_terms, writer.name_of(walk), mapping.limit));
}

void bind_in_turn(ScheduleWriter& writer, Mapping level, const std::vector<Var>& loops, int axis) {
  for (const Var& loop : loops) {
    if (loop) writer.bind(loop, bound_kind(level, axis++));
  }
}

// A reduction's lanes take one of the axes later.
void bind_threads_of(ScheduleWriter& writer, const GpuMapping& mapping, const Var& member, const Var& column,
                     const Var& row) {
  if (mapping.columns_first && mapping.reduction_lanes > 1) {
    writer.bind(column, LoopKind::ThreadX);
    writer.bind(row, LoopKind::ThreadZ);
  } else {
    bind_in_turn(writer, Mapping::Threads, {member, column, row}, mapping.reduction_lanes > 1 ? 1 : 0);
  }
}

}  // namespace

Choices write_mapping(ScheduleWriter writer, const Shape& shape, const GpuMapping& mapping) {
  constexpr int64_t kMostThreadsAlongZ = 64;
  if (mapping.lane_terms > 0) return write_gangs(std::move(writer), shape, mapping);
  using Parts = ScheduleWriter::Parts;
  std::vector<Var> rows = loops_of(shape, mapping.rows);
  std::vector<Var> columns = loops_of(shape, mapping.columns);
  Var slices;  // the pieces of a reduction that is the same for every point
  if (mapping.limit > 0) {
    const Var piece = writer.fresh("piece");
    writer.apply(rewrite::Pieces{shape.reduction->var, mapping.limit, piece, mapping.window});
    if (shape.reduction->walk) {
      std::ranges::replace(rows, shape.line_axis()->var, piece);
    } else {
      slices = piece;
    }
  }

  if (mapping.parts > 1) {
    slices = writer.fresh("part");
    writer.apply(rewrite::Parts{shape.reduction->var, mapping.parts, slices});
  }

  std::vector<size_t> order = mapping.rows;
  order.insert(order.end(), mapping.columns.begin(), mapping.columns.end());
  if (!std::ranges::is_sorted(order)) {
    std::vector<Var> loops = rows;
    loops.insert(loops.end(), columns.begin(), columns.end());
    writer.reorder(loops);
  }

  const Var stem = columns.empty() ? Var() : columns.back();
  const Parts groups = writer.split(stem, mapping.vector, stem, "group", "item");
  const Parts teams = writer.split(groups.outer, mapping.team, stem, "team", "member");
  if (stem) columns.back() = teams.outer;
  if (mapping.flat) columns.insert(columns.begin(), rows.begin(), rows.end());
  const Var row = mapping.flat ? Var() : writer.fuse(rows);
  const Var column = writer.fuse(columns);
  const bool repeats_columns = mapping.column_repeats > 1;
  const Parts tiles = writer.split(column, mapping.column_lanes / mapping.team * mapping.column_repeats, stem,
                                   "tile", repeats_columns ? "part" : "lane");
  const Parts lanes = repeats_columns
                          ? writer.split(tiles.inner, mapping.column_lanes, stem, "repeat", "lane")
                          : Parts{{}, tiles.inner};
  const int64_t slots = std::clamp<int64_t>(
      mapping.threads / mapping.column_lanes / mapping.reduction_lanes, 1,
      mapping.reduction_lanes * mapping.team > 1 && lanes.inner ? kMostThreadsAlongZ : kBlockWidth);
  const int64_t round_rows = slots * mapping.row_repeats;
  const Parts shares =
      mapping.panel
          ? writer.split(row, parts_of(mapping.panel_rows, round_rows) * round_rows, row, "block", "share")
          : Parts{{}, row};
  const Parts blocks = writer.split(shares.inner, round_rows, row, mapping.panel ? "round" : "block",
                                    mapping.row_repeats > 1 ? "part" : "slot");
  const Var block = mapping.panel ? shares.outer : blocks.outer;
  const Parts slot = writer.split(blocks.inner, mapping.row_repeats, row, "slot", "repeat");
  if (row || repeats_columns)
    writer.reorder({tiles.outer, shares.outer, blocks.outer, slot.outer, lanes.inner, teams.inner, slot.inner,
                    lanes.outer, groups.inner});

  bind_in_turn(writer, Mapping::Blocks, {block, tiles.outer, slices}, 0);
  bind_threads_of(writer, mapping, teams.inner, lanes.inner, slot.outer);
  writer.unroll(slot.inner);
  writer.unroll(lanes.outer);
  writer.vectorise(groups.inner);
  if (shape.reduction) write_reduction(writer, *shape.reduction, mapping);
  if (shape.sweep) {
    const Var& sweep = shape.sweep->var;
    writer.unroll_in_batches(sweep, mapping.batch, sweep);
  }
  if (mapping.spreads_beside && mapping.limit == 0 && mapping.parts == 1)
    write_loops_beside(writer, shape, mapping);
  write_nested_reductions(writer, shape, mapping, teams.inner);
  if (mapping.panel) writer.apply(rewrite::Stage{mapping.panel, Space::Shared, block});
  if (mapping.streams) write_streams(writer, shape);
  return writer.finish(describe(writer, shape, mapping));
}

}  // namespace sparloom::passes
