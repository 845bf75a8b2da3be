#include "passes/strategy/gpu_ranges.h"

#include <fmt/format.h>

#include <span>

#include "passes/strategy/gpu_reductions.h"

namespace sparloom::passes {

using namespace ir;

Choices write_ragged_tiles(ScheduleWriter writer, const Shape& shape) {
  std::vector<Var> listed;
  listed.reserve(shape.free.size());
  for (const Axis& axis : shape.free) listed.push_back(axis.var);
  const bool is_matrix = listed.size() > 2;
  const auto across =
      writer.split(listed.back(), is_matrix ? kWarpWidth : kSmallBlock, listed.back(), "tile", "lane");
  listed.back() = across.outer;
  ScheduleWriter::Parts down;
  if (is_matrix) {
    Var& rows = listed[listed.size() - 2];
    down = writer.split(rows, kLargeBlock / kWarpWidth, rows, "tile", "slot");
    rows = down.outer;
    writer.reorder({across.outer, down.inner});
  }
  writer.bind(writer.fuse(listed), LoopKind::BlockX);
  writer.bind(across.inner, LoopKind::ThreadX);
  writer.bind(down.inner, LoopKind::ThreadY);
  if (shape.reduction) writer.unroll_in_batches(shape.reduction->var, kLoadsInFlight, shape.reduction->var);
  return writer.finish("a block for each tile of the ragged axes");
}

Choices write_strided_columns(ScheduleWriter writer, const Shape& shape, size_t dependent,
                              const GpuMachine& machine) {
  const Axis& strided = shape.free[dependent];
  const Axis* column = &strided;
  std::vector<Var> rows;
  double row_count = 1;
  for (const Axis& axis : shape.free) {
    if (axis.is_static && shape.traffic_along(axis) < shape.traffic_along(*column)) column = &axis;
  }
  if (column == &strided || column->extent < kLanesInASector) return {};
  for (const Axis& axis : std::span(shape.free).first(dependent)) {
    if (&axis == column) continue;
    rows.push_back(axis.var);
    row_count *= static_cast<double>(axis.extent);
  }
  const int vector = vector_along_columns(shape, *column, machine);
  const auto columns = static_cast<double>(column->extent);
  // A narrow tile gives a block more of a range at once, which a short range would leave idle.
  const bool tiles_help = strided.extent >= kSmallBlock / narrow_tile_lanes(vector) &&
                          narrow_tiles_keep(gathered_bytes_per_column(shape, strided, *column), columns,
                                            vector, kNearShareOfCache, machine);
  const int64_t lanes =
      power_of_two(columns / vector, 1, tiles_help ? narrow_tile_lanes(vector) : kWarpWidth);
  std::vector<Var> order = rows;
  order.insert(order.end(), {strided.var, column->var});
  writer.reorder(order);
  const Var row = writer.fuse(rows);
  const auto groups = writer.split(column->var, vector, column->var, "group", "item");
  const auto tiles = writer.split(groups.outer, lanes, column->var, "tile", "lane");
  // The longest range decides when the launch ends, so long ones get larger blocks.
  const int64_t slots = power_of_two(static_cast<double>(strided.extent) / kWideLoadsInFlight,
                                     kSmallBlock / lanes, 2 * kLargeBlock / lanes);
  const auto rounds = writer.split(strided.var, slots, strided.var, "round", "slot");
  writer.bind(row, LoopKind::BlockX);
  writer.bind(tiles.outer, LoopKind::BlockY);
  if (row_count * static_cast<double>(slots * lanes) < threads_held(machine))
    writer.bind(rounds.outer, LoopKind::BlockZ);
  writer.bind(tiles.inner, LoopKind::ThreadX);
  writer.bind(rounds.inner, LoopKind::ThreadY);
  writer.vectorise(groups.inner);
  return writer.finish(
      fmt::format("{} threads lie along {}, and stride over {}, whose extent is known only on the device",
                  lanes, writer.name_of(column->var), writer.name_of(strided.var)));
}

Choices write_strided_rows(ScheduleWriter writer, const Shape& shape, size_t dependent) {
  constexpr int64_t kFewestLanes = 4;
  // A list of rows, such as a frontier, is shared out as rows are.
  if (dependent == 0 && shape.free.size() > 1 && !shape.free[1].is_static) dependent = 1;
  std::vector<Var> outer;
  outer.reserve(dependent);
  for (size_t at = 0; at < dependent; ++at) outer.push_back(shape.free[at].var);
  const Var row = writer.fuse(outer);
  const Axis& inner = shape.free[dependent];
  const int64_t lanes =
      row ? power_of_two(static_cast<double>(inner.extent), kFewestLanes, kWarpWidth) : kLargeBlock;
  const auto blocks = writer.split(row, parts_of(kSmallBlock, lanes), row, "block", "slot");
  const auto rounds = writer.split(inner.var, lanes, inner.var, "round", "lane");
  writer.bind(row ? blocks.outer : rounds.outer, LoopKind::BlockX);
  writer.bind(rounds.inner, LoopKind::ThreadX);
  writer.bind(blocks.inner, LoopKind::ThreadY);
  return writer.finish(fmt::format("{} threads stride over {}, whose extent is known only on the device",
                                   lanes, writer.name_of(inner.var)));
}

}  // namespace sparloom::passes
