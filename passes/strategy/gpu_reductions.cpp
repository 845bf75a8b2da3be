#include "passes/strategy/gpu_reductions.h"

#include <algorithm>
#include <cmath>

#include "ir/build.h"
#include "passes/analysis/estimates.h"
#include "passes/analysis/loops.h"
#include "passes/schedule/cuts.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// Below this share of the threads that the GPU holds, it waits for memory and more threads are free.
constexpr double kHalfIdle = 0.25;

// The threads that the mapping starts for each lane of the reduction, as a share of those that the GPU holds.
double load_of(const Shape& shape, const GpuMachine& machine, const GpuMapping& mapping) {
  return shape.points() / mapping.vector / static_cast<double>(mapping.column_repeats) /
         threads_held(machine);
}

bool can_share_among_lanes(const Shape& shape, const GpuMapping& mapping) {
  const bool spreads_stores = shape.inner_free.empty() || !has_deeper_loops(shape);
  return mapping.team == 1 &&
         (mapping.columns.empty() || (mapping.column_lanes <= kLanesInASector && spreads_stores));
}

// The columns leave part of each sector unused, so the reduction's lanes should fill it.
bool is_narrow(const GpuMapping& mapping) { return mapping.column_lanes < kLanesInASector; }

// ---- A reduction that is as long for every point, or whose length is unknown

constexpr double kMostPieces = 128;  // because the last merges alone
constexpr int64_t kLanesInAMerge = 8;
constexpr double kFewestPieces = 4;  // that repay publishing and merging

// Fusing an axis such as the heads would cost a division for each point, unless its extent is constant.
void keep_short_axis_apart(const Shape& shape, GpuMapping& mapping) {
  if (mapping.rows.size() < 2) return;
  const Axis& last = shape.free[mapping.rows.back()];
  if (as_integer(trip_count(last.bounds)) || last.extent > kWarpWidth) return;
  mapping.columns = {mapping.rows.back()};
  mapping.rows.pop_back();
  mapping.column_repeats = power_of_two(static_cast<double>(last.extent), 1, mapping.row_repeats);
  mapping.row_repeats /= mapping.column_repeats;
  mapping.column_lanes =
      power_of_two(static_cast<double>(last.extent) / static_cast<double>(mapping.column_repeats), 1,
                   mapping.threads / mapping.reduction_lanes);
}

void put_lanes_along_range(const Shape& shape, double load, GpuMapping& mapping) {
  constexpr double kFewPoints = 64;  // each may have a whole block, and still leave multiprocessors idle
  const bool is_leaf = !has_deeper_loops(shape);
  const bool is_alone = mapping.columns.empty() && shape.inner_reductions.empty();
  mapping.reduction_vector = is_alone ? widest_vector(shape, *shape.reduction) : 1;
  mapping.batch = is_leaf ? kWideLoadsInFlight : 1;
  const double accesses = static_cast<double>(shape.reduction->extent) / mapping.reduction_vector;
  const bool takes_block = shape.points() < kFewPoints && mapping.column_lanes == 1;
  // A line that is walked several times takes enough threads for the first cache to keep it meanwhile.
  constexpr double kAccessesThatAThreadKeeps = 6;  // of the 8 that are its share
  const int64_t most_lanes = mapping.columns.empty() && !shape.beside.empty() && is_leaf
                                 ? power_of_two(accesses / kAccessesThatAThreadKeeps, kWarpWidth, kLargeBlock)
                                 : kWarpWidth / mapping.column_lanes;
  // One batch for each lane, but enough lanes to use what is fetched.
  mapping.reduction_lanes =
      power_of_two(std::max(accesses / static_cast<double>(shape.nested.empty() ? kWideLoadsInFlight : 1),
                            std::min<double>(accesses, kLanesInASector)),
                   1, takes_block ? 2 * kLargeBlock : most_lanes);
  mapping.threads = std::max(mapping.threads, mapping.reduction_lanes);
  // Loads that no lane ever makes would still take registers.
  if (as_integer(trip_count(shape.reduction->bounds)) &&
      accesses <= static_cast<double>(mapping.reduction_lanes) &&
      std::ranges::all_of(shape.beside,
                          [&](const Axis& other) { return other.extent <= shape.reduction->extent; }))
    mapping.batch = 1;
  const bool has_more_to_do = !shape.beside.empty() && accesses > kLanesInASector;
  if (!is_alone || has_more_to_do || load <= kHalfIdle) return;
  // A short reduction gives a thread too little to do for what starting it costs.
  mapping.row_repeats = power_of_two(
      static_cast<double>(kWideLoadsInFlight * mapping.reduction_lanes) / accesses, 2, kWideLoadsInFlight);
  mapping.threads = std::max(mapping.threads, kLargeBlock);
  if (shape.reduction->is_static && !as_integer(trip_count(shape.reduction->bounds)))
    mapping.batch = power_of_two(accesses / static_cast<double>(mapping.reduction_lanes), 1, mapping.batch);
  keep_short_axis_apart(shape, mapping);
}

// Each lane starts threads that mostly find nothing to do, so lanes are for long reductions alone.
void map_mostly_idle(const Shape& shape, GpuMapping& mapping) {
  constexpr double kTermsOfALane = 16;
  if (!has_deeper_loops(shape) && mapping.team == 1) {
    mapping.reduction_lanes = power_of_two(static_cast<double>(shape.reduction->extent) / kTermsOfALane, 1,
                                           mapping.columns.empty() ? kWarpWidth : kLanesInAMerge);
  }
  mapping.columns_first = mapping.column_lanes > 1;
  mapping.threads = kLargeBlock;
  mapping.column_lanes = std::min(mapping.column_lanes, kLargeBlock / mapping.reduction_lanes);
  mapping.batch = mapping.reduction_lanes > 1 || shape.state_bytes > 4 ? kWideLoadsInFlight : kLoadsInFlight;
}

void map_range(const Shape& shape, double load, GpuMapping& mapping) {
  constexpr double kLong = kMostPieces * kWarpWidth;  // pieces alone would leave each thread a long chain
  const auto length = static_cast<double>(shape.reduction->extent);
  if (is_narrow(mapping) && can_share_among_lanes(shape, mapping)) {
    put_lanes_along_range(shape, load, mapping);
  } else if (mapping.rows.empty() && !is_narrow(mapping) && shape.inner_reductions.empty() &&
             shape.inner_free.empty() && length >= kLong) {
    // The warps of a block share the reduction for one strip of columns.
    mapping.column_lanes = std::min<int64_t>(mapping.column_lanes, kWarpWidth);
    mapping.reduction_lanes = power_of_two(kHalfIdle / (load * kMostPieces), 1, 2 * kLargeBlock / kWarpWidth);
    mapping.threads = mapping.column_lanes * mapping.reduction_lanes;
    mapping.columns_first = true;
  }
  const auto lanes = static_cast<double>(mapping.reduction_lanes);
  const double batches = length / lanes / mapping.reduction_vector / kWideLoadsInFlight;
  const double pieces = std::min({1 / (load * lanes), batches, kMostPieces});
  if (shape.can_cut && pieces >= kFewestPieces)
    mapping.limit = power_of_two(length / pieces, kShortestPiece, kNoLimit);

  // Parts are of any length, and each must repay its merge, so they fill only half the GPU.
  if (shape.can_part && load * lanes < kHalfIdle)
    mapping.parts = power_of_two(1 / (2 * load * lanes), 1, kMostPieces / 2);
}

// ---- A reduction over a line of a level. A small matrix takes as long as its longest chain of loads, which
// lanes and pieces shorten. A large one takes as long as its bytes, and there both only add work.

struct Lines {
  double mean;
  double longest;  // with no statistics, all the entries
  double load;
  bool is_known;
  bool is_uneven;

  // The entries for each thread that the GPU holds.
  double share() const { return mean * load; }
};

double lanes_for(const Lines& lines, const GpuMapping& mapping) {
  // Beside full columns, a second lane pays only on lines that it can shorten, in a matrix that is not large.
  constexpr double kShortestShared = 6;
  constexpr double kLargeShare = 20;
  const double for_chain =
      std::min(lines.is_known ? lines.longest / kLoadsInFlight : lines.mean, 1 / lines.load);
  if (is_narrow(mapping)) {
    // A step with loops of its own gains little from lanes that load neighbouring entries.
    const double terms_of_a_lane = lines.is_uneven && mapping.batch > 1 ? 2 : kLoadsInFlight;
    return std::max(lines.mean / terms_of_a_lane / static_cast<double>(mapping.column_lanes), for_chain);
  }
  constexpr double kHub = 1024;  // entries, which take a small matrix longer than all its other lines
  if (lines.share() >= kLargeShare) return 1;
  if (lines.is_known && lines.longest >= kHub && lines.load < 2) return lines.load < 1 ? kWarpWidth : 2;
  return lines.mean >= kShortestShared ? std::min(for_chain, 2.0) : 1;
}

// Of the arrays that the walk reads in order.
double streamed_bytes(const Shape& shape) {
  double bytes = 0;
  for (const Operand& operand : shape.operands) {
    if (operand.in_reduction && operand.along(*shape.reduction) == Stride::Unit)
      bytes += operand.element_bytes();
  }
  return bytes * static_cast<double>(estimate(shape.reduction->walk->entries));
}

// The partial states of all the pieces should take less memory than the matrix and the result.
int64_t shortest_affordable_piece(const Shape& shape) {
  constexpr double kSlotsForEachPiece = 1.5;  // a cut line's last piece is half empty on average
  const Level& level = shape.reduction->walk;
  const auto entries = static_cast<double>(estimate(level->entries));
  const double result_bytes = shape.points() * shape.state_bytes;
  const double matrix_bytes = streamed_bytes(shape);
  const double line_bytes = result_bytes / estimated_count(level->lines);
  return power_of_two(kSlotsForEachPiece * entries * line_bytes / (matrix_bytes + result_bytes), 1, kNoLimit);
}

// A thread's share of the work bounds a useful piece from above, and the merge of the longest line from
// below.
int64_t piece_limit(const Lines& lines, const Shape& shape, const GpuMapping& mapping) {
  constexpr double kWellAbove = 4;         // lines near the mean are not worth cutting
  constexpr double kUnseenLongest = 4096;  // of a graph's lines
  constexpr int64_t kLongestPiece = 4096;
  const auto lanes = static_cast<double>(mapping.reduction_lanes);
  // A piece and the merge of its siblings then take about as long.
  const auto balanced_for = [&](double longest) { return std::sqrt(longest) / 2 * std::min(lanes, 2.0); };
  const double shortest =
      std::max(kShortestPiece * lanes,
               lines.is_uneven ? static_cast<double>(mapping.column_lanes) : kWellAbove * kShortestPiece);
  // One of a user's own segments may well hold most of the entries.
  const bool may_hold_all = shape.reduction->walk->is_users_own();
  const double balanced = balanced_for(lines.is_known ? lines.longest
                                       : may_hold_all ? lines.longest / kLanesInAMerge
                                                      : kUnseenLongest);
  const int64_t most = power_of_two(
      std::max({double{kSmallBlock}, kWellAbove * lines.mean, shortest, may_hold_all ? balanced : 0}), 1,
      kLongestPiece);
  // A piece costs more to start if it searches for its line, and even lines have less need of any.
  const double even_slack = mapping.columns_first ? 2 : kWellAbove;
  const double share = lines.share() * lanes * (!lines.is_known ? 2 : lines.is_uneven ? 1 : even_slack);
  return std::max(power_of_two(std::max({share, balanced, shortest}), kShortestPiece, most),
                  shortest_affordable_piece(shape));
}

// A line that is walked several times should stay in the caches meanwhile, so few are under way at once.
void give_each_line_a_block(const Shape& shape, GpuMapping& mapping) {
  if (extent_of(shape, mapping.columns) > kLanesInASector) return;
  mapping.vector = std::min(mapping.vector, 2);  // each element's state is merged across the block
  mapping.column_repeats = 1;
  mapping.column_lanes = power_of_two(extent_of(shape, mapping.columns) / mapping.vector, 1, kLanesInASector);
  mapping.columns_first = mapping.column_lanes > 1;
  mapping.reduction_lanes = std::min(kLargeBlock / mapping.column_lanes, kSmallBlock);
  mapping.threads = mapping.column_lanes * mapping.reduction_lanes;
  mapping.batch = kLoadsInFlight / mapping.vector;
}

// Few long lines leave the GPU idle. The warps of a block share one for less than its pieces would cost.
void share_long_lines_among_warps(const Lines& lines, GpuMapping& mapping) {
  constexpr double kFewestTerms = 32;  // of a lane
  const double wanted = lines.load <= kHalfIdle ? std::min(lines.mean / kFewestTerms, 1 / lines.load) / 2 : 1;
  // Pieces that search for their lines cost more, so a second warp pays sooner.
  const bool takes_two = !lines.is_known && lines.load <= 1 && lines.mean >= 2 * kFewestTerms &&
                         mapping.column_lanes == kWarpWidth;
  const int64_t lanes = power_of_two(wanted, takes_two ? 2 : 1, kLargeBlock / mapping.column_lanes);
  if (lanes <= mapping.reduction_lanes) return;
  mapping.reduction_lanes = lanes;
  mapping.columns_first = true;
  mapping.threads = std::max(takes_two ? 0 : mapping.threads, lanes * mapping.column_lanes);
}

// One number of lanes cannot suit lines of many lengths. And a matrix that streams through L2 needs enough of
// them to fetch each sector once, unless it is a stencil's.
void consider_gangs(const Lines& lines, const Shape& shape, const GpuMachine& machine, GpuMapping& mapping) {
  constexpr double kLongLines = kWarpWidth * kWideLoadsInFlight;  // have a warp each in any case
  constexpr double kManyEntries = 4;                              // for each thread that the GPU holds
  constexpr double kShareOfCache = 0.6;                           // that a matrix can keep
  constexpr double kStencil = 1.0 / 16;  // the most that its lines deviate, as a share of their mean
  const bool outgrows_cache = streamed_bytes(shape) > static_cast<double>(machine.l2_bytes) * kShareOfCache;
  const bool is_stencil = shape.reduction->walk->statistics->deviation < lines.mean * kStencil;
  const bool needs_one_lane = lines.mean < kWideLoadsInFlight && lines.longest <= kWarpWidth;
  const bool has_lanes_to_spare =
      mapping.limit == 0 && static_cast<double>(mapping.reduction_lanes) * lines.load <= 1;
  if (lines.mean >= kLongLines || needs_one_lane || has_lanes_to_spare ||
      !(lines.is_uneven || (outgrows_cache && !is_stencil)))
    return;
  mapping.lane_terms = mapping.batch = kWideLoadsInFlight;
  mapping.limit = power_of_two(2 * std::sqrt(lines.longest), 2 * kLongLines, kNoLimit);
  mapping.threads = lines.share() > kManyEntries ? kSmallBlock : kLargeBlock;
  mapping.streams = outgrows_cache;
}

void map_walk(const Shape& shape, const GpuMachine& machine, double load, GpuMapping& mapping) {
  constexpr double kWorthAligning = 48;          // terms, of which aligning takes up to three apart
  constexpr double kLoadsThatCuttingCosts = 32;  // in the time to publish partial states and merge them
  const Level& level = shape.reduction->walk;
  const Lines lines = {
      static_cast<double>(shape.reduction->extent),
      static_cast<double>(level->statistics ? level->statistics->longest : estimate(level->entries)), load,
      level->statistics.has_value(), is_uneven(shape)};
  // Fewer lanes of halves do as much in a step as a sector's lanes of words.
  const bool has_wide_steps = !is_narrow(mapping) || mapping.column_lanes * mapping.vector >= kWarpWidth;
  if (can_share_among_lanes(shape, mapping))
    mapping.reduction_lanes =
        power_of_two(lanes_for(lines, mapping), 1,
                     kWarpWidth / std::max(mapping.column_lanes, has_wide_steps ? kLanesInASector : 1));
  mapping.columns_first = !is_narrow(mapping) && mapping.reduction_lanes > 2;
  if (!is_narrow(mapping) && mapping.team == 1 && !has_deeper_loops(shape))
    share_long_lines_among_warps(lines, mapping);
  if (!shape.beside.empty() && mapping.reduction_lanes * mapping.column_lanes == kWarpWidth &&
      lines.mean >= kSmallBlock)
    give_each_line_a_block(shape, mapping);
  // Even lines that fill the GPU twice over gain more from resident threads than from loads in flight.
  if (!lines.is_uneven && load > 2 && !columns_recur(shape)) {
    mapping.threads = kLargeBlock;
    if (!is_narrow(mapping)) mapping.batch = std::min(mapping.batch, kWideLoadsInFlight);
  }
  // So do lines that share columns, if that lets them all pass through those together.
  if (columns_recur(shape) && !is_narrow(mapping) && load > 2 * kHalfIdle && load <= 1) {
    mapping.batch = std::min(mapping.batch, kWideLoadsInFlight);
    mapping.threads = 2 * kLargeBlock;
  }
  // So do short lines that are not sorted, if a step is light.
  const bool is_unsorted = level->trust == Trust::Unchecked || estimate(level->lines) >= kManyLines;
  if (is_unsorted && load > 2 && lines.mean < kWorthAligning / 2 && !is_narrow(mapping) &&
      shape.state_bytes <= 4)
    mapping.batch = std::min(mapping.batch, kWideLoadsInFlight);
  // A block keeps its place until its longest line ends, and nothing sorts a user's own segments by length.
  if (level->is_users_own() && !lines.is_known && !is_narrow(mapping) && !mapping.columns_first)
    mapping.threads = kSmallBlock / 2;
  mapping.aligned = !level->is_users_own() && mapping.reduction_lanes == 1 && lines.mean >= kWorthAligning &&
                    mapping.batch >= kWideLoadsInFlight;
  if (!shape.can_cut) return;

  mapping.limit = piece_limit(lines, shape, mapping);
  if (level->trust == Trust::Inspected && lines.is_uneven && has_wide_steps &&
      estimate(level->lines) < kManyLines) {
    mapping.window = kNoLimit;
  } else if (lines.longest <= static_cast<double>(mapping.limit) +
                                  kLoadsThatCuttingCosts * static_cast<double>(mapping.reduction_lanes)) {
    mapping.limit = 0;
  }
  if (can_form_gangs(shape, mapping)) consider_gangs(lines, shape, machine, mapping);
}

// The steps of a batch are all in registers at once. With many gathers in each, or several sums that nested
// reductions feed, a whole batch leaves too few threads resident.
bool has_heavy_steps(const Shape& shape, const GpuMapping& mapping) {
  constexpr size_t kManyTensors = 4;
  if (!shape.reduction->walk || mapping.columns.empty() || mapping.vector < kWordsInAnAccess) return false;
  std::set<Buffer> gathered;
  for (const Operand& operand : shape.operands) {
    if (operand.along(*shape.reduction) == Stride::Gathered && operand.indices.size() > 1)
      gathered.insert(operand.buffer);
  }
  const auto state = shape.state_bytes_along.find(shape.free[mapping.columns.back()].var);
  const bool has_several_sums = state != shape.state_bytes_along.end() && state->second > 4;
  return gathered.size() >= kManyTensors || (mapping.team > 1 && has_several_sums);
}

}  // namespace

bool can_form_gangs(const Shape& shape, const GpuMapping& mapping) {
  const Level& level = shape.reduction->walk;
  return level && level->statistics && level->trust == Trust::Inspected && shape.can_cut &&
         shape.free.size() == 1 && shape.beside.empty() && mapping.batch > 1;
}

bool columns_recur(const Shape& shape) {
  constexpr double kLeastDensity = 1.0 / 128;  // at which the lines on a multiprocessor meet in a column
  constexpr double kMostDensity = 1.0 / 16;    // beyond which a panel or tiles do better
  if (is_uneven(shape) || !shape.reduction->walk->coordinates || shape.reduction->extent < kSmallBlock)
    return false;
  const double density =
      static_cast<double>(shape.reduction->extent) / estimated_count(shape.reduction->walk->extent);
  return density >= kLeastDensity && density <= kMostDensity;
}

bool is_plain_walk(const Shape& shape) {
  return shape.reduction && shape.reduction->walk && shape.reduction->walk->coordinates &&
         shape.nested.empty() && shape.state_bytes <= 4;
}

bool is_uneven(const Shape& shape) {
  if (!shape.reduction || !shape.reduction->walk) return true;
  const auto& statistics = shape.reduction->walk->statistics;
  return !statistics || statistics->deviation > static_cast<double>(shape.reduction->extent) / 2;
}

void map_reduction(const Shape& shape, const GpuMachine& machine, GpuMapping& mapping) {
  const bool is_wide = mapping.column_repeats > 1 || mapping.vector > kWordsInAnAccess;
  const bool is_short = shape.reduction->extent < kWideLoadsInFlight && !mapping.columns.empty();
  mapping.batch = is_wide || is_short ? kWideLoadsInFlight : kLoadsInFlight;
  // Halves stay packed until they are added, so they take no more registers than words.
  if (mapping.vector == 2 * kWordsInAnAccess && mapping.column_repeats == 1 && is_plain_walk(shape) &&
      (!is_short || is_narrow(mapping)))
    mapping.batch = kLoadsInFlight;
  // A thread that takes a whole row of columns has loads enough in flight, and few registers to spare.
  if (is_short && mapping.column_lanes == 1 && mapping.column_repeats > kWideLoadsInFlight) mapping.batch = 1;
  const auto is_short_loop = [](const Axis& nested) {
    return nested.is_static && nested.extent <= kWordsInAnAccess;
  };
  const bool is_two_deep = std::ranges::equal(shape.nested, shape.outer_nested, {}, &Axis::var, &Axis::var);
  const bool has_light_steps =
      !shape.nested.empty() && (mapping.team > 1 || std::ranges::all_of(shape.nested, is_short_loop));
  if (shape.inner_reductions.size() > shape.beside.size() || !shape.nested.empty())
    mapping.batch = has_light_steps && is_two_deep ? kWideLoadsInFlight : 1;
  if (has_heavy_steps(shape, mapping)) mapping.batch = std::max<int64_t>(mapping.batch / 2, 1);
  const double load = load_of(shape, machine, mapping);
  if (shape.reduction->walk) {
    map_walk(shape, machine, load, mapping);
  } else if (shape.is_mostly_idle) {
    map_mostly_idle(shape, mapping);
  } else {
    map_range(shape, load, mapping);
  }
  // What follows the pieces of a reduction runs on one thread.
  const auto needs_lanes = [&](const Axis& other) { return 2 * other.extent >= shape.reduction->extent; };
  if (mapping.reduction_lanes > 1 && std::ranges::any_of(shape.beside, needs_lanes)) {
    mapping.limit = mapping.window = 0;
    mapping.parts = 1;
  }
}

}  // namespace sparloom::passes
