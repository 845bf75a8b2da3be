// Chooses how a nest runs on a CPU: which loop fills the vector registers, and what a thread's task is.
#include <fmt/core.h>

#include <algorithm>

#include "passes/strategy/shape.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// Below this many operations, waking another thread costs more than it saves.
constexpr double kSmallWork = 200'000;
constexpr double kWorkPerTask = 50'000;

struct Mapping {
  const Axis* vector_axis = nullptr;  // a free axis, or the reduction
  int64_t lanes = 1;
  int64_t limit = 0;  // of a piece; 0 leaves the reduction whole
};

int64_t hardware_lanes(const Shape& shape, const Axis& axis, const CpuMachine& machine) {
  int bytes = 4;
  for (const Access& access : shape.accesses) {
    if (access.along(axis) != Stride::None && is_float(access.buffer->type))
      bytes = std::max(bytes, access.element_bytes());
  }
  return machine.vector_bytes / bytes;
}

Mapping choose(const Shape& shape, const Compilation& compilation) {
  const CpuMachine& machine = compilation.options.cpu;
  Mapping mapping;
  for (const Axis& axis : shape.free) {
    const bool is_contiguous = std::ranges::any_of(
        shape.accesses, [&](const Access& access) { return access.along(axis) == Stride::Unit; });
    const bool can_move = std::ranges::all_of(shape.free, &Axis::is_static) || &axis == &shape.free.back();
    const bool is_line = shape.reduction && shape.reduction->walk &&
                         shape.reduction->walk->line.as<VarRef>() != nullptr &&
                         shape.reduction->walk->line.as<VarRef>()->var == axis.var;
    if (!is_contiguous || !can_move || is_line || axis.extent < 2 || !shape.inner_free.empty()) continue;
    if (mapping.vector_axis == nullptr ||
        shape.traffic_along(axis) <= shape.traffic_along(*mapping.vector_axis))
      mapping.vector_axis = &axis;
  }
  if (shape.reduction && shape.inner_reductions.empty() && shape.inner_free.empty() &&
      shape.reduction->extent >= 8 &&
      (mapping.vector_axis == nullptr ||
       shape.traffic_along(*shape.reduction) < shape.traffic_along(*mapping.vector_axis))) {
    mapping.vector_axis = &*shape.reduction;
  }
  if (mapping.vector_axis != nullptr) {
    const int64_t lanes = hardware_lanes(shape, *mapping.vector_axis, machine);
    // Accumulators take up to half of the registers.
    const int64_t registers =
        shape.reduction && mapping.vector_axis != &*shape.reduction
            ? std::max<int64_t>(
                  machine.vector_registers / 2 * machine.vector_bytes / lanes / shape.state_bytes, 1)
            : 1;
    mapping.lanes = power_of_two(static_cast<double>(mapping.vector_axis->extent), 2,
                                 std::min<int64_t>(lanes * registers, 128));
  }
  if (shape.can_cut && shape.work > kSmallWork) {
    const double entries_per_task =
        4 * kWorkPerTask * static_cast<double>(shape.reduction->extent) * shape.points() / shape.work;
    const auto& walk = shape.reduction->walk;
    const int64_t limit = power_of_two(entries_per_task, 1024, 1 << 20);
    const bool has_long_line =
        walk ? walk->grouping.statistics && walk->grouping.statistics->longest > 4 * limit
             : shape.points() < 16;
    if (has_long_line) mapping.limit = limit;
  }
  return mapping;
}

Choice write(const Nest& nest, const Shape& shape, const Mapping& mapping) {
  ScheduleWriter writer(nest);
  std::vector<Axis> outer = shape.free;
  if (mapping.limit > 0) {
    const std::string piece = writer.fresh("piece");
    writer.apply("pieces", shape.reduction->name, {mapping.limit, piece});
    const auto& walk = shape.reduction->walk;
    if (walk) {
      std::ranges::find(outer, walk->line.as<VarRef>()->var, &Axis::var)->name = piece;
    } else {
      outer.insert(outer.begin(),
                   {.name = piece, .extent = shape.reduction->extent / mapping.limit + 1, .is_static = true});
    }
  }
  std::string reason = "scalar loops";
  std::string lanes;
  if (shape.reduction && mapping.vector_axis == &*shape.reduction) {
    writer.apply("lanes", shape.reduction->name,
                 {mapping.lanes, writer.fresh(shape.reduction->name + "_lane")});
    reason = fmt::format("{} lanes share the reduction over {}", mapping.lanes, shape.reduction->name);
  } else if (mapping.vector_axis != nullptr) {
    const auto place = std::ranges::find(outer, mapping.vector_axis->var, &Axis::var);
    Axis tiles = *place;
    const auto parts = writer.split(tiles.name, mapping.lanes, tiles.name, "tile", "lane");
    lanes = parts.inner;
    std::vector<std::string> order;
    for (auto inner = place + 1; inner != outer.end(); ++inner) order.push_back(inner->name);
    order.push_back(lanes);
    writer.reorder(order);
    place->name = parts.outer;
    place->extent = (place->extent + mapping.lanes - 1) / mapping.lanes;
    reason = fmt::format("{} values of {} stay in vector registers", mapping.lanes, tiles.name);
  }
  // The first axis with enough iterations to share out; those before it run inside each task.
  const auto end = std::ranges::find(outer, false, &Axis::is_static);
  auto shared = std::find_if(outer.begin(), end, [](const Axis& axis) { return axis.extent >= 32; });
  if (shared == end)
    shared = std::max_element(outer.begin(), end,
                              [](const Axis& a, const Axis& b) { return a.extent < b.extent; });
  if (shape.work > kSmallWork && shared != end) {
    const int64_t grain =
        power_of_two(kWorkPerTask * static_cast<double>(shared->extent) / shape.work, 1, 1 << 20);
    writer.apply("parallel", writer.split(shared->name, grain, shared->name, "task", "step").outer);
    reason += fmt::format("; a task is {} of {}", grain, shared->name);
  }
  writer.apply("vector", lanes);
  for (const Axis& axis : shape.inner_free) {
    const int64_t count = power_of_two(static_cast<double>(axis.extent), 2, 16);
    writer.apply("vector", writer.split(axis.name, count, axis.name, "tile", "lane").inner);
  }
  return {writer.schedule(), reason};
}

}  // namespace

std::vector<Choice> cpu_choices(const Nest& nest, const Compilation& compilation, bool alternatives) {
  const Shape shape = shape_of(nest, compilation);
  const Mapping best = choose(shape, compilation);
  std::vector<Choice> choices = {write(nest, shape, best)};
  for (Mapping other = best; alternatives && other.lanes > 4;) {
    other.lanes /= 2;
    choices.push_back(write(nest, shape, other));
  }
  return choices;
}

}  // namespace sparloom::passes
