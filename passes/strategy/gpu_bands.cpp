#include "passes/strategy/gpu_bands.h"

#include <algorithm>

#include "passes/strategy/gpu_costs.h"

namespace sparloom::passes {

using namespace ir;

std::vector<int64_t> band_heights_for(const Shape& shape) {
  constexpr double kLeastReuse = 1.5;
  constexpr int kMostStateBytes = 8;  // of one line at one point
  if (!shape.can_cut || !shape.reduction->walk || !shape.reduction->walk->statistics ||
      !shape.inner_reductions.empty() || !shape.inner_free.empty() || shape.state_bytes > kMostStateBytes)
    return {};
  const auto gathers_rows = [&](const Axis& column) {
    return !is_row(shape, column) && column.extent >= kLanesInASector &&
           gathered_bytes_per_column(shape, *shape.reduction, column) > 0;
  };
  std::vector<int64_t> heights;
  for (size_t at = 0; at < kBandHeights.size(); ++at) {
    if (std::ranges::any_of(shape.free, gathers_rows) &&
        shape.reduction->walk->statistics->reuse[at] >= kLeastReuse)
      heights.push_back(kBandHeights[at]);
  }
  return heights;
}

GpuMapping band_mapping(const Shape& shape, const GpuMachine& machine) {
  GpuMapping mapping = choose_mapping(shape, machine);
  mapping.batch = std::min(mapping.batch, kWideLoadsInFlight);
  // A step is the work of several entries, so where warps share a band, more of them do.
  if (mapping.columns_first && mapping.reduction_lanes * mapping.column_lanes < kLargeBlock) {
    mapping.reduction_lanes *= 2;
    mapping.threads = std::max(mapping.threads, mapping.reduction_lanes * mapping.column_lanes);
  }
  return mapping;
}

double band_cycles(const GpuMapping& mapping, Shape shape, int64_t height, const GpuMachine& machine) {
  // Beside its terms, a step issues loads and works out addresses.
  constexpr double kCyclesOverATile = 1.6;
  // The plan's work on the host is worth no small gain.
  constexpr double kLeastGain = 1.3;
  // A band is seldom walked again, and one load brings the values of all its members.
  std::set<Buffer> seen;
  std::erase_if(shape.operands, [&](const Operand& operand) {
    return operand.in_reduction ? !seen.insert(operand.buffer).second : operand.count > 1;
  });
  const double terms = shape.points() * static_cast<double>(shape.reduction->extent * height);
  // Bands that share a warp wait for each other, and each fetches its own values.
  const double in_a_warp =
      kWarpWidth / static_cast<double>(std::min<int64_t>(mapping.column_lanes, kWarpWidth));
  return kLeastGain * (1 + (in_a_warp - 1) / 8) *
         std::max(cycles_of(mapping, shape, machine), kCyclesOverATile * least_tile_cycles(terms, machine));
}

}  // namespace sparloom::passes
