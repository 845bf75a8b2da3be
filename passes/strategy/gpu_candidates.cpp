// The mappings besides the automatic one.
#include <algorithm>
#include <array>

#include "ir/build.h"
#include "passes/analysis/ranges.h"
#include "passes/strategy/gpu_reductions.h"

namespace sparloom::passes {
namespace {

using namespace ir;

constexpr int64_t kSharedBanks = 32;
constexpr int64_t kWidestPanel = kWarpWidth * kWordsInAnAccess;

// One block for each multiprocessor takes a strip of columns and its share of the rows.
GpuMapping panel_mapping(const Shape& shape, const GpuMachine& machine, const Buffer& panel, size_t column,
                         int64_t strip) {
  GpuMapping mapping = {.rows = {1 - column},
                        .columns = {column},
                        .batch = kWideLoadsInFlight,
                        .threads = kBlockWidth,
                        .panel = panel};
  const int64_t blocks =
      std::max<int64_t>(machine.multiprocessors / parts_of(shape.free[column].extent, strip), 1);
  mapping.panel_rows = parts_of(shape.free[1 - column].extent, blocks);
  // With no reduction, the widest access is to the indices, which take two words each.
  mapping.vector = std::min(widest_vector(shape, shape.free[column]),
                            shape.reduction ? kWordsInAnAccess : kWordsInAnAccess / 2);
  mapping.column_lanes = std::min<int64_t>(strip / mapping.vector,
                                           mapping.vector == kWordsInAnAccess ? kLanesInASector : kWarpWidth);
  mapping.column_repeats = strip / mapping.vector / mapping.column_lanes;
  mapping.row_repeats = shape.reduction ? 1 : kLoadsInFlight;
  mapping.streams = !shape.reduction;
  mapping.aligned =
      shape.reduction && shape.reduction->walk && shape.reduction->extent >= kWordsInAnAccess * mapping.batch;
  return mapping;
}

void add_with_neighbours(const GpuMapping& mapping, std::vector<GpuMapping>& mappings) {
  std::array<GpuMapping, 4> others = {mapping, mapping, mapping, mapping};
  others[0].batch = kLoadsInFlight;
  others[0].row_repeats = std::min(mapping.row_repeats, kWideLoadsInFlight);
  others[1].aligned = !mapping.aligned;
  if (mapping.row_repeats > 1) others[1].row_repeats *= 2;
  others[2].threads /= 2;
  others[3].streams = !mapping.streams;
  mappings.push_back(mapping);
  mappings.insert(mappings.end(), others.begin(), others.end());
}

// The mappings that differ from one in a few fields.
class Neighbourhood {
 public:
  explicit Neighbourhood(const GpuMapping& centre) : found_{{0, centre}} {}

  template <class Field>
  void vary(Field GpuMapping::* field, const std::vector<int64_t>& values) {
    constexpr int kMostChanges = 2;
    for (size_t at = 0, count = found_.size(); at < count; ++at) {
      for (const int64_t value : values) {
        auto [changes, other] = found_[at];
        other.*field = static_cast<Field>(value);
        if (other.limit == 0 || other.lane_terms > 0) other.window = 0;
        if (other.reduction_lanes > 1) other.aligned = false;
        const int64_t lanes = other.column_lanes * other.reduction_lanes;
        if (changes < kMostChanges && lanes > 0 && lanes <= other.threads &&
            other.column_lanes >= other.team && std::ranges::count(found_, other, &Neighbour::mapping) == 0)
          found_.push_back({changes + 1, other});
      }
    }
  }

  std::vector<GpuMapping> nearest_first() {
    std::ranges::stable_sort(found_, {}, &Neighbour::changes);
    std::vector<GpuMapping> mappings(found_.size());
    std::ranges::transform(found_, mappings.begin(), &Neighbour::mapping);
    return mappings;
  }

 private:
  struct Neighbour {
    int changes;
    GpuMapping mapping;
  };
  std::vector<Neighbour> found_;
};

std::vector<int64_t> repeats() { return {1, 2, kWideLoadsInFlight, kLoadsInFlight}; }

void vary_reduction(const GpuMapping& best, const Shape& shape, Neighbourhood& near) {
  constexpr int64_t kLocalWindow = 512;  // sorts pieces and still keeps neighbouring lines together
  const Axis& reduction = *shape.reduction;
  const int64_t lanes = best.reduction_lanes;
  if (best.lane_terms > 0) {
    near.vary(&GpuMapping::lane_terms, {0, best.lane_terms * 2, best.lane_terms / 2});
  } else if (can_form_gangs(shape, best)) {
    near.vary(&GpuMapping::lane_terms, {kWideLoadsInFlight});
  }
  if (best.parts > 1) near.vary(&GpuMapping::parts, {best.parts * 2, best.parts / 2, 1});
  if (best.team == 1 && (best.columns.empty() || best.columns_first || best.column_lanes <= kLanesInASector))
    near.vary(&GpuMapping::reduction_lanes, {lanes * 2, lanes / 2, std::min<int64_t>(lanes * 4, kWarpWidth)});
  if (shape.can_cut && (reduction.walk || best.limit > 0)) {
    const int64_t limit = best.limit > 0
                              ? best.limit
                              : power_of_two(static_cast<double>(reduction.extent), kShortestPiece, kNoLimit);
    near.vary(&GpuMapping::limit, {limit, limit * 2, limit / 2, limit * 4, 0});
    if (reduction.walk && reduction.walk->trust == Trust::Inspected)
      near.vary(&GpuMapping::window, {0, kLocalWindow, kNoLimit});
  } else if (best.columns.empty() && reduction.is_static) {
    near.vary(&GpuMapping::row_repeats, repeats());
  }
  if (best.batch == 1) return;
  near.vary(&GpuMapping::batch, {kWideLoadsInFlight, kLoadsInFlight});
  // Aligning takes up to one access's worth of terms apart, and needs a batch after that.
  if (reduction.walk && reduction.extent >= kWordsInAnAccess + kLoadsInFlight)
    near.vary(&GpuMapping::aligned, {0, 1});
}

}  // namespace

std::vector<GpuMapping> panel_mappings(const Shape& shape, const GpuMachine& machine) {
  const auto operand = std::ranges::find_if(shape.operands, [&](const Operand& each) {
    return !each.is_store && each.in_reduction == shape.reduction.has_value() && each.gathered.size() == 2 &&
           each.gathered[0] != each.gathered[1];
  });
  if (operand == shape.operands.end() || shape.free.size() != 2 || !shape.inner_reductions.empty()) return {};
  const size_t gathered = operand->gathered[0] ? 0 : 1;
  const size_t column =
      std::ranges::find(shape.free, as_var(operand->indices[1 - gathered]), &Axis::var) - shape.free.begin();
  if (column == shape.free.size() || is_row(shape, shape.free[column])) return {};
  const int64_t lines = Ranges().interval(operand->buffer->shape[gathered]).high;
  // `stage` pads the rows of a transposed operand.
  const bool is_transposed = as_integer(strides_of(operand->buffer)[gathered]) == 1;
  const int64_t most =
      (machine.shared_bytes / std::max<int64_t>(lines, 1) - (is_transposed ? kAccessBytes : 0)) /
      operand->element_bytes();
  // Rows that are narrower than the banks meet in them, so they are offered only where no wider one fits.
  const int64_t narrowest_row = most >= kSharedBanks ? kSharedBanks : kSharedBanks / 2;
  std::vector<GpuMapping> mappings;
  for (int64_t strip = kWidestPanel; strip >= (shape.reduction ? narrowest_row : kLanesInASector);
       strip /= 2) {
    if (strip <= most && strip < 2 * shape.free[column].extent)
      add_with_neighbours(panel_mapping(shape, machine, operand->buffer, column, strip), mappings);
  }
  return mappings;
}

std::vector<GpuMapping> nearby_mappings(const GpuMapping& best, const Shape& shape) {
  Neighbourhood near(best);
  const double columns = extent_of(shape, best.columns) / best.vector;
  if (!best.rows.empty() && !best.flat && best.column_repeats == 1 && columns > kLanesInASector)
    near.vary(&GpuMapping::column_lanes,
              {kLanesInASector, power_of_two(columns, kLanesInASector, kWarpWidth), kWarpWidth / 2});
  if (best.vector > kWordsInAnAccess && best.team == 1) near.vary(&GpuMapping::vector, {kWordsInAnAccess});
  if (best.rows.empty() && !shape.reduction) near.vary(&GpuMapping::column_repeats, repeats());
  if (best.row_repeats > 1 && !shape.reduction) near.vary(&GpuMapping::row_repeats, repeats());
  if (shape.reduction) vary_reduction(best, shape, near);
  if (!best.rows.empty() && best.threads <= kLargeBlock)
    near.vary(&GpuMapping::threads, {kSmallBlock, kLargeBlock, 2 * kLargeBlock});
  if (!read_once(shape).empty()) near.vary(&GpuMapping::streams, {0, 1});
  return near.nearest_first();
}

}  // namespace sparloom::passes
