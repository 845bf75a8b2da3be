#include "passes/strategy/gpu_costs.h"

#include <algorithm>
#include <cmath>

namespace sparloom::passes {
namespace {

using namespace ir;

double parts(double extent, int64_t size) { return std::ceil(extent / static_cast<double>(size)); }
double extent(const Axis& axis) { return static_cast<double>(axis.extent); }

// In bytes, over the whole nest.
struct Traffic {
  double far = 0;
  double near = 0;
  double shared = 0;
};

// `width` neighbouring points along `lanes` are loaded together.
Traffic traffic_of(const Shape& shape, const Axis& lanes, double width, const Buffer& panel) {
  Traffic traffic;
  for (const Operand& operand : shape.operands) {
    const double touches = operand.count * shape.points();
    const double whole = touches * operand.element_bytes();
    const Stride stride = operand.along(lanes);
    if (operand.buffer == panel) {
      traffic.shared += whole;
    } else if (stride == Stride::Unit || stride == Stride::None) {
      traffic.far += std::min(whole, operand.bytes());
      // Widening a half takes as long as loading the bytes that it saves.
      traffic.near += stride == Stride::Unit ? std::max(whole, touches * 4) : touches * kSectorBytes / width;
    } else {
      traffic.far += touches * kSectorBytes;
    }
  }
  return traffic;
}

double chain_cycles(const GpuMapping& mapping, const Shape& shape, const GpuRates& rates) {
  if (!shape.reduction) return 0;
  const Level& walk = shape.reduction->walk;
  const double longest =
      walk && walk->statistics ? static_cast<double>(walk->statistics->longest) : extent(*shape.reduction);
  const double length = mapping.limit > 0 ? std::min(longest, static_cast<double>(mapping.limit)) : longest;
  // A walk waits for its coordinates, and then for what they gather, unless a panel has that.
  const double waits = walk && !mapping.panel ? 2 : 1;
  const double own = waits *
                     parts(length, mapping.reduction_lanes * mapping.reduction_vector * mapping.batch) *
                     rates.load_cycles;
  if (length == longest) return own;
  return own + rates.launch_cycles / 2 + parts(longest / length, kLoadsInFlight) * rates.load_cycles;
}

}  // namespace

double cycles_of(const GpuMapping& mapping, const Shape& shape, const GpuMachine& machine) {
  const GpuRates& rates = machine.rates;
  if (mapping.columns.empty() && !shape.reduction) return 0;
  const Axis& lanes = mapping.columns.empty() ? *shape.reduction : shape.free[mapping.columns.back()];
  const int64_t strip = mapping.columns.empty()
                            ? mapping.reduction_lanes
                            : mapping.column_lanes * mapping.vector * mapping.column_repeats;
  const Traffic traffic =
      traffic_of(shape, lanes, std::min(static_cast<double>(strip), extent(lanes)), mapping.panel);
  // Each piece of a reduction that is cut writes its state, and one reads it back.
  const double pieces =
      mapping.limit > 0 ? std::floor(extent(*shape.reduction) / static_cast<double>(mapping.limit)) : 0;
  const double far = (traffic.far + 2 * pieces * shape.points() * shape.state_bytes) / rates.far_bytes /
                     machine.multiprocessors;
  const double near = traffic.near / rates.near_bytes + traffic.shared / rates.shared_bytes;
  const double chain = chain_cycles(mapping, shape, rates);
  if (!mapping.panel) return std::max(far + near / machine.multiprocessors, chain);

  // A multiprocessor holds one such block, which takes as long for a round of rows whether or not it is full.
  const int64_t slots = mapping.threads / mapping.column_lanes;
  const double waves =
      parts(parts(extent_of(shape, mapping.rows), mapping.panel_rows) * parts(extent(lanes), strip),
            machine.multiprocessors);
  const auto points = static_cast<double>(parts_of(mapping.panel_rows, slots) * slots * strip);
  const Operand& staged = *std::ranges::find(shape.operands, mapping.panel, &Operand::buffer);
  const double copy = staged.bytes() / extent(lanes) * static_cast<double>(strip) / rates.far_bytes;
  return far + waves * (copy + std::max(near * points / shape.points(), chain));
}

double cycles_of(const Tiling& tiling, const Contraction& contraction, const Shape& shape,
                 const GpuMachine& machine) {
  const GpuRates& rates = machine.rates;
  const double batches = shape.points() / extent(*contraction.row) / extent(*contraction.column);
  const double blocks = batches * parts(extent(*contraction.row), tiling.rows) *
                        parts(extent(*contraction.column), tiling.columns);
  const auto cells = static_cast<double>(tiling.thread_rows * tiling.thread_columns);
  const double loads = static_cast<double>(tiling.thread_rows + tiling.thread_columns) / cells;
  const double busy_step = parts(blocks, machine.multiprocessors) *
                           static_cast<double>(tiling.rows * tiling.columns) *
                           std::max(1 / rates.tile_terms, loads / rates.tile_loads);
  const double lone_step = rates.slab_step_cycles + cells * rates.term_cycles;
  return extent(*shape.reduction) * std::max(busy_step, lone_step);
}

double least_tile_cycles(double terms, const GpuMachine& machine) {
  return terms / machine.rates.tile_terms / machine.multiprocessors;
}

double packing_cycles(const Operand& operand, const GpuMachine& machine) {
  const double bytes = operand.bytes() + operand.elements() * kSectorBytes;
  return machine.rates.launch_cycles + bytes / machine.rates.far_bytes / machine.multiprocessors;
}

}  // namespace sparloom::passes
