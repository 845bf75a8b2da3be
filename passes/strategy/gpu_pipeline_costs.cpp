#include "passes/strategy/gpu_pipeline_costs.h"

#include <algorithm>
#include <cmath>

#include "ir/tiles.h"
#include "passes/tiles/epilogue.h"
#include "passes/tiles/staging.h"

namespace sparloom::passes {
namespace {

using namespace ir;
using tiles::Unit;

// Of one multiprocessor, fitted as `GpuRates` are. Rates are for a cycle.
constexpr double kSchedulers = 4;         // each with its own tensor core, for one warp at a time
constexpr double kWarpTerms = 1100;       // of 16 bits, that warps multiply and add on tensor cores
constexpr double kWarpgroupTerms = 1750;  // and that warpgroups do
constexpr double kStagedBytes = 42;       // that asynchronous copies bring from L2
constexpr double kStoredCells = 10;       // that the epilogue finishes
constexpr double kMemoryShare = 0.55;     // of the far rate, that memory gives

constexpr double kCyclesOfAScore = 0.08;    // from its product to its weight
constexpr double kCyclesOfAnEntry = 0.2;    // to unpack it
constexpr double kCyclesOfACopy = 38;       // that a thread takes to issue one
constexpr double kCyclesOfAnElement = 115;  // that a thread takes to stage one by itself
constexpr double kCyclesOfABarrier = 40;
constexpr double kCyclesOfAStep = 230;   // that a lone block's tensor cores idle, if it does its own copies
constexpr double kCyclesOfADrain = 135;  // and if it waits for its products
constexpr double kCyclesOfAWarpsProduct = 80;  // from its loads to its sums, which the next one waits for
constexpr double kCyclesOfAStart = 1800;
constexpr double kCyclesOfAThread = 1.0 / 16;  // at a barrier

bool runs_on(const PipelineJob& job, const tiles::Tiling& tiling) {
  return tiling.stages > tiling.ahead + 1 && job.work->scores.empty();
}

// Such tilings ran slower than the rates say.
double measured_excess(const PipelineJob& job, const tiles::Tiling& tiling, const tiles::Footprint& taken) {
  constexpr int64_t kQuickRegisters = 170;
  constexpr int64_t kQuickMultipliers = 256;
  constexpr double kExcessOfLargeBlocks = 1.15;  // for each of those two limits that is passed
  constexpr double kExcessOfSplitLines = 1.2;
  const bool splits_cache_lines = tiling.unit != Unit::Fma && static_cast<double>(tiling.depth) < job.depth &&
                                  tiling.depth * size_in_bytes(job.work->type) < kLongestLineBytes;
  // Products that run on hide what so many registers cost. But such a tile wastes much of sizes that are not
  // known.
  const bool is_hidden = job.is_exact && runs_on(job, tiling);
  return (taken.registers > kQuickRegisters && !is_hidden ? kExcessOfLargeBlocks : 1) *
         (tiling.multipliers() > kQuickMultipliers ? kExcessOfLargeBlocks : 1) *
         (splits_cache_lines ? kExcessOfSplitLines : 1);
}

double idle_schedulers_factor(const tiles::Tiling& tiling) {
  return std::max(kSchedulers * kWarpWidth / static_cast<double>(tiling.multipliers()), 1.0);
}

// How much more a packed left takes than a dense one, as a share of that. Each entry has a value and a place,
// both of 16 bits.
double packing_excess(const PipelineJob& job) { return 2 * job.left_density.value_or(1) - 1; }

// Uneven extents end half a tile short on average.
double tiles_along(int64_t extent, int64_t tile, bool is_uneven) {
  const double exact = static_cast<double>(extent) / static_cast<double>(tile);
  return is_uneven ? std::max(exact + 0.5, 1.0) : std::ceil(exact);
}

}  // namespace

PipelineCosts::PipelineCosts(const PipelineJob& job, const GpuMachine& machine)
    : job_(job),
      machine_(machine),
      rates_(machine.rates),
      stores_along_rows_(tiles::stores_along_rows(job.work->body)) {}

// What a step takes on a multiprocessor that has enough else to do meanwhile.
double PipelineCosts::busy_step(const tiles::Tiling& tiling, const tiles::Footprint& taken) const {
  constexpr double kWarpgroupRows = 64;
  const double size = size_in_bytes(job_.work->type);
  const double rate = tiling.unit == Unit::Fma
                          ? rates_.tile_terms * 4 / size
                          : (tiling.unit == Unit::Mma ? kWarpTerms : kWarpgroupTerms) * 2 / size;
  // Each warp reads its own rows and columns. The warps of a warpgroup read the columns once, for each strip.
  const double rows = tiling.unit == Unit::Wgmma ? kWarpgroupRows : static_cast<double>(tiling.group_rows());
  const double read_bytes = taken.step_terms * size *
                            (1 / rows + 1 / static_cast<double>(tiling.group_columns())) *
                            (tiling.unit == Unit::Fma ? 2 : 1);
  const auto staged = static_cast<double>(taken.step_bytes);
  const auto left_cells = static_cast<double>(tiling.rows * tiling.depth);
  double others = job_.work->scores.empty() ? 0 : kCyclesOfAScore * left_cells;
  double fetched = staged * kSwizzleBytes / job_.access_bytes / (job_.access_bytes < kSwizzleBytes ? 2 : 1);
  if (tiling.packs_left) {
    others += left_cells * job_.left_density.value_or(1) * kCyclesOfAnEntry;
    fetched += left_cells * size * packing_excess(job_);
  }
  const std::array<double, 3> limits = {taken.step_terms / rate + others,
                                        (read_bytes + staged) / rates_.shared_bytes + others,
                                        fetched / kStagedBytes};
  // They overlap, though not perfectly.
  constexpr double kOverlappedShare = 0.86;
  constexpr double kSerialShare = 0.14;
  return kOverlappedShare * std::ranges::max(limits) + kSerialShare * (limits[0] + limits[1] + limits[2]) +
         kCyclesOfABarrier + static_cast<double>(tiling.threads()) * kCyclesOfAThread;
}

// And what it takes in a block that has a multiprocessor to itself. A thread spends `issue` on its copies.
double PipelineCosts::lone_step(const tiles::Tiling& tiling, double busy, double issue) const {
  const int64_t in_turn = tiling.unit == Unit::Mma ? tiling.depth / depth_of(job_.work->type) : 0;
  const double products =
      std::max(busy * idle_schedulers_factor(tiling), static_cast<double>(in_turn) * kCyclesOfAWarpsProduct) +
      (runs_on(job_, tiling) ? 0 : kCyclesOfADrain);
  const bool is_beside_products = tiling.unit == Unit::Wgmma && job_.access_bytes >= tiles::kFewestAsyncBytes;
  const double step = tiling.copy_warps > 0 ? std::max(products, issue + kCyclesOfAStep / 2)
                      : is_beside_products  ? std::max(products, issue) + kCyclesOfAStep
                                            : products + issue + kCyclesOfAStep;
  // Copies that start halfway through the step before are not there in time.
  // Under nested folds a step waits for its indices anyway.
  const bool is_late =
      (tiling.ahead == 1 || job_.work->folds.size() > 1) && is_beside_products && job_.work->scores.empty();
  auto bytes = static_cast<double>(tiles::footprint_of(*job_.work, tiling, machine_).step_bytes);
  if (tiling.packs_left)
    bytes += static_cast<double>(tiling.rows * tiling.depth * size_in_bytes(job_.work->type)) *
             packing_excess(job_);
  const double fetch = 2 * rates_.load_cycles + bytes / kStagedBytes;
  return std::max(step + (is_late ? rates_.load_cycles : 0), fetch / static_cast<double>(tiling.ahead));
}

double PipelineCosts::memory_cycles(const tiles::Tiling& tiling) const {
  double bytes = job_.bytes;
  if (tiling.packs_left)
    bytes +=
        static_cast<double>(job_.rows) * job_.depth * size_in_bytes(job_.work->type) * packing_excess(job_);
  return bytes / (rates_.far_bytes * kMemoryShare) / machine_.multiprocessors;
}

double PipelineCosts::cycles_of(const tiles::Tiling& tiling) const {
  constexpr double kCostOfStoringAlongRows = 1.5;  // as a factor of the epilogue
  constexpr double kCostOfSpills = 0.3;            // in that factor, beside 1 for each product
  constexpr double kIdleShareOfALoneWarp = 0.3;
  constexpr double kUnhiddenShare = 0.05;  // of the shorter of computing and waiting for memory
  const tiles::Footprint taken = tiles::footprint_of(*job_.work, tiling, machine_);
  const double blocks = job_.batches * tiles_along(job_.rows, tiling.rows, job_.has_uneven_rows) *
                        tiles_along(job_.columns, tiling.columns, job_.has_uneven_columns);
  const double turns = tiles_along(std::llround(blocks), machine_.multiprocessors, !job_.is_exact);
  const double together = std::min(turns, static_cast<double>(taken.resident_blocks(tiling, machine_)));
  const double steps = job_.outer_steps * std::ceil(job_.depth / static_cast<double>(tiling.depth));

  const double busy = busy_step(tiling, taken);
  const double issue = static_cast<double>(taken.step_bytes) / job_.access_bytes /
                       static_cast<double>(tiling.copiers()) *
                       (job_.access_bytes < tiles::kFewestAsyncBytes ? kCyclesOfAnElement : kCyclesOfACopy);
  const auto products = static_cast<double>(job_.work->products.size());
  const double epilogue = static_cast<double>(tiling.rows * tiling.columns) * products / kStoredCells *
                          (stores_along_rows_ ? kCostOfStoringAlongRows : 1) *
                          (taken.is_cramped(tiling) ? kCostOfSpills + products : 1);
  const double busy_block = steps * busy + epilogue / 2;
  const double lone_block = steps * lone_step(tiling, busy, issue) + kCyclesOfAStart +
                            static_cast<double>(tiling.ahead) * issue +
                            epilogue * idle_schedulers_factor(tiling);
  // Blocks that share a multiprocessor fill many of each other's gaps. So do the warps of one block.
  const double rounds = job_.is_exact ? std::ceil(turns / together) : turns / together;
  const double warps = together * static_cast<double>(tiling.multipliers()) / kWarpWidth;
  const double cycles = (turns * busy_block + rounds * (lone_block - busy_block) / std::sqrt(together)) *
                        (1 + kIdleShareOfALoneWarp / warps) * measured_excess(job_, tiling, taken);

  const double memory = memory_cycles(tiling);
  return std::max(cycles, memory) + kUnhiddenShare * std::min(cycles, memory);
}

}  // namespace sparloom::passes
