#include "runtime/inspect/bands.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ir/diagnostics.h"

namespace sparloom::inspect {
namespace {

constexpr int64_t kTallest = ir::kBandHeights.back();
using Positions = std::array<int64_t, kTallest>;

// Calls `visit(coordinate, members, positions)` for each step of the band whose first line is `first`. A step
// takes the least of the lines' next coordinates, so unsorted lines only share less.
template <class Offsets, class Coordinates, class Visit>
void walk_band(const Offsets& offsets, const Coordinates& coordinates, int64_t first, int64_t height,
               const Visit& visit) {
  constexpr int64_t kEnded = INT64_MAX;
  height = std::min<int64_t>(height, std::ssize(offsets) - 1 - first);
  Positions positions = {};
  Positions next = {};
  const auto look_at = [&](int64_t member, int64_t position) {
    positions[member] = position;
    next[member] = position < offsets[first + member + 1] ? coordinates[position] : kEnded;
  };
  for (int64_t member = 0; member < height; ++member) look_at(member, offsets[first + member]);
  while (true) {
    const int64_t least = *std::min_element(next.begin(), next.begin() + height);
    if (least == kEnded) return;
    unsigned members = 0;
    for (int64_t member = 0; member < height; ++member) members |= next[member] == least ? 1U << member : 0;
    visit(least, members, positions);
    for (; members != 0; members &= members - 1) {
      const int member = std::countr_zero(members);
      look_at(member, positions[member] + 1);
    }
  }
}

// The lines of one band of the greatest height. It has none if they hold too many entries to look at.
struct Sample {
  std::vector<int64_t> offsets = {0};
  std::vector<int64_t> coordinates;
};

// They start at the multiples of `stride`, which is a power of two and at least kTallest.
std::vector<Sample> samples_of(Pattern& pattern, int axis, int64_t stride) {
  constexpr int64_t kMostEntries = 1 << 16;  // of one sample
  const Integers& offsets = pattern.line_offsets(axis);
  const int64_t lines = offsets.size() - 1;
  std::vector<Sample> samples((lines + stride - 1) / stride);
  for (int64_t first = 0; first < lines; first += stride) {
    const int64_t past = std::min(first + kTallest, lines);
    if (offsets[past] - offsets[first] > kMostEntries) continue;
    Sample& sample = samples[first / stride];
    for (int64_t line = first; line < past; ++line)
      sample.offsets.push_back(offsets[line + 1] - offsets[first]);
    sample.coordinates.resize(sample.offsets.back());
    if (!pattern.is_native(axis)) continue;
    pattern.indices_between(offsets[first], offsets[past]).visit([&](auto values) {
      std::ranges::copy(values, sample.coordinates.begin());
    });
  }
  if (pattern.is_native(axis)) return samples;
  std::vector<Positions> filled(samples.size());
  pattern.for_each_entry([&](int64_t, int64_t row, int64_t column) {
    const int64_t line = axis == 1 ? row : column;
    const int64_t member = line & (stride - 1);
    if (member >= kTallest) return;
    Sample& sample = samples[line / stride];
    if (sample.coordinates.empty()) return;
    sample.coordinates[sample.offsets[member] + filled[line / stride][member]++] = axis == 1 ? column : row;
  });
  return samples;
}

}  // namespace

Bands merge_lines(const ir::MergeLines& request, const Integers& offsets, const Integers& coordinates) {
  const int64_t height = request.height;
  if (height < 1 || height > kTallest)
    throw ir::InternalError("a band of " + std::to_string(height) + " lines");
  const int64_t bands = (offsets.size() - 1 + height - 1) / height;
  // There is at most a step for each entry. The pages beyond the last are never touched.
  const int64_t most = coordinates.size();
  Bands result = {{request.band_offsets->type, bands + 1},
                  {request.band_coordinates->type, most},
                  {request.members->type, most},
                  {request.cells->type, most}};
  result.cells.fill(0, offsets[0], -1);
  result.cells.fill(offsets[offsets.size() - 1], most, -1);
  int64_t steps = 0;
  const auto add_step = [&](int64_t coordinate, unsigned members, const Positions& positions) {
    result.coordinates.set(steps, coordinate);
    result.members.set(steps, members);
    for (; members != 0; members &= members - 1) {
      const int member = std::countr_zero(members);
      result.cells.set(positions[member], steps * height + member);
    }
    ++steps;
  };
  for (int64_t band = 0; band < bands; ++band) {
    result.offsets.set(band, steps);
    coordinates.visit([&](auto values) { walk_band(offsets, values, band * height, height, add_step); });
  }
  result.offsets.set(bands, steps);
  for (Integers* table : {&result.coordinates, &result.members})
    *table = {table->type(), steps, table->data(), table->owner()};
  return result;
}

decltype(ir::LineStatistics::reuse) sample_reuse(Pattern& pattern, int axis) {
  constexpr int64_t kFewestSamples = 8;
  // The result is rounded to eighths, so that similar matrices have equal facts and share their code.
  constexpr double kGrain = 8;
  const int64_t lines = pattern.line_offsets(axis).size() - 1;
  const auto stride =
      static_cast<int64_t>(std::bit_floor<uint64_t>(std::max(lines / kFewestSamples, kTallest)));
  const std::vector<Sample> samples = samples_of(pattern, axis, stride);
  auto reuse = ir::LineStatistics().reuse;
  for (size_t at = 0; at < reuse.size(); ++at) {
    const int64_t height = ir::kBandHeights[at];
    double entries = 0;
    double steps = 0;
    for (const Sample& sample : samples) {
      entries += static_cast<double>(sample.coordinates.size());
      for (int64_t first = 0; first + 1 < std::ssize(sample.offsets); first += height)
        walk_band(sample.offsets, sample.coordinates, first, height, [&](auto&&...) { ++steps; });
    }
    if (steps > 0) reuse[at] = std::round(entries / steps * kGrain) / kGrain;
  }
  return reuse;
}

}  // namespace sparloom::inspect
