// Chooses among the GPU strategies by the structure of a nest.
#include <fmt/core.h>

#include <algorithm>

#include "ir/build.h"
#include "passes/schedule/rewrites.h"
#include "passes/strategy/gpu_mapping.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// The shape that the rewrites written so far leave, or nothing if one is refused.
std::optional<Shape> shape_after(const ScheduleWriter& writer, Nest nest, Compilation compilation) {
  try {
    for (const Rewrite& rewrite : writer.schedule()) apply_rewrite(rewrite, nest, compilation);
  } catch (const UserError&) {
    return std::nullopt;
  }
  return shape_of(nest, compilation);
}

std::vector<Choice> box_choices(const ScheduleWriter& writer, const Shape& shape,
                                const Compilation& compilation, bool alternatives) {
  const GpuMapping best = choose_mapping(shape, compilation);
  std::vector<Choice> choices = {write_mapping(writer, shape, best)};
  if (!alternatives) return choices;
  for (const GpuMapping& other : nearby_mappings(best, shape))
    choices.push_back(write_mapping(writer, shape, other));
  return choices;
}

// Under a plan, a block takes one tile of the last two ragged axes, from a list of all the tiles.
std::optional<Choice> ragged_tiles(const Nest& nest, const Shape& shape, const Compilation& compilation) {
  ScheduleWriter writer(nest);
  std::vector<std::string> listed;
  for (const Axis& axis : shape.free) listed.push_back(axis.name);
  const bool is_matrix = listed.size() > 2;
  const auto across = writer.split(listed.back(), is_matrix ? 32 : 128, listed.back(), "tile", "lane");
  listed.back() = across.outer;
  ScheduleWriter::Parts down;
  if (is_matrix) {
    std::string& name = listed[listed.size() - 2];
    down = writer.split(name, 8, name, "tile", "slot");
    name = down.outer;
    writer.reorder({across.outer, down.inner});
  }
  writer.apply("bind", writer.fuse(listed), {"block.x"});
  writer.apply("bind", across.inner, {"thread.x"});
  writer.apply("bind", down.inner, {"thread.y"});
  if (shape.reduction)
    writer.apply("unroll",
                 writer.split(shape.reduction->name, 8, shape.reduction->name, "batch", "next").inner);
  if (!shape_after(writer, nest, compilation)) return std::nullopt;
  return Choice{writer.schedule(), "a block for each tile of the ragged axes, which the plan lists"};
}

// A group of threads for each point of the outer axes strides over the first loop whose extent is data.
Choice strided_rows(const Nest& nest, const Shape& shape, size_t dependent) {
  ScheduleWriter writer(nest);
  std::vector<std::string> names;
  for (size_t at = 0; at < dependent; ++at) names.push_back(shape.free[at].name);
  const std::string row = writer.fuse(names);
  const Axis& inner = shape.free[dependent];
  const int64_t lanes = row.empty() ? 256 : power_of_two(static_cast<double>(inner.extent), 4, kWarpWidth);
  const auto blocks = writer.split(row, 128 / std::min<int64_t>(lanes, 128), row, "block", "slot");
  const auto rounds = writer.split(inner.name, lanes, inner.name, "round", "lane");
  writer.apply("bind", row.empty() ? rounds.outer : blocks.outer, {"block.x"});
  writer.apply("bind", rounds.inner, {"thread.x"});
  writer.apply("bind", blocks.inner, {"thread.y"});
  return {
      writer.schedule(),
      fmt::format("{} threads stride over {}, whose extent is known only on the device", lanes, inner.name)};
}

}  // namespace

std::vector<Choice> gpu_choices(const Nest& nest, const Compilation& compilation, bool alternatives) {
  const Shape shape = shape_of(nest, compilation);
  const size_t dependent = std::ranges::find(shape.free, false, &Axis::is_static) - shape.free.begin();
  if (dependent == shape.free.size())
    return box_choices(ScheduleWriter(nest), shape, compilation, alternatives);
  if (dependent > 0 && shape.free[dependent].walk) {
    ScheduleWriter writer(nest);
    writer.fuse({shape.free[dependent - 1].name, shape.free[dependent].name});
    const auto fused = shape_after(writer, nest, compilation);
    if (fused && std::ranges::all_of(fused->free, &Axis::is_static))
      return box_choices(writer, *fused, compilation, alternatives);
  } else if (dependent > 0) {
    if (auto tiles = ragged_tiles(nest, shape, compilation)) return {*tiles};
  }
  return {strided_rows(nest, shape, dependent)};
}

}  // namespace sparloom::passes
