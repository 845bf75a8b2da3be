#include "passes/tiles/pipeline.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/tiles.h"
#include "ir/traverse.h"
#include "passes/analysis/loop_tree.h"
#include "passes/analysis/loops.h"
#include "passes/schedule/rewrites.h"
#include "passes/tiles/chain.h"
#include "passes/tiles/staging.h"

namespace sparloom::passes {
namespace tiles {
namespace {

using namespace ir;

constexpr int64_t kRegistersOfABlock = 65536;
constexpr int64_t kMostRegisters = 255;
constexpr int64_t kOtherRegisters = 30;  // for addresses and counters, at least
constexpr int64_t kRoomyRegisters = 56;  // with which the rest of a thread's work does not spill

int64_t registers_for(const Tiling& tiling) {
  return std::min(kMostRegisters, kRegistersOfABlock / tiling.threads() / 8 * 8);
}

// The depth of a score's tiles.
int64_t padded_depth(const Score& score, Type type) {
  return (score.longest + depth_of(type) - 1) / depth_of(type) * depth_of(type);
}

class PipelineWriter {
 public:
  PipelineWriter(const Work& work, const Tiling& tiling, const Ranges& ranges, Draft& draft)
      : work_(work),
        tiling_(tiling),
        ranges_(ranges),
        draft_(draft),
        team_(tiling),
        steps_(work.folds, tiling.depth),
        position_(make_var(work.folds.back().var->name + "_part")),
        rows_{work.body.row, tiling.rows} {
    for (const Product& product : work.products)
      results_.cells[product.result] = team_.make_sums("sums", sum_type(work.type), tiling.group_columns());
    if (!work.scores.empty()) chain_.emplace(work, team_, steps_, position_, results_);
  }

  Stmt write() {
    const Expr stage = (ref(step_) + (tiling_.stages - tiling_.ahead)) % tiling_.stages;
    const auto multiply = [&](const Stmt& products) {
      const Expr is_due = both(less_equal(integer(tiling_.ahead), ref(step_)), team_.multiplies());
      return products ? branch(is_due, steps_.at(ref(step_) - tiling_.ahead, products)) : Stmt();
    };
    const auto [before, after] = chain_ ? Halves{{}, write_chain(stage)} : write_products(stage);
    const auto at_step = [&](const Expr& step, Stmt Staging::* phase) {
      const Stmt body = steps_.at(step, of_all(phase));
      return body ? branch(both(less(step, steps_.count()), team_.copies()), body) : Stmt();
    };
    // A barrier waits for a thread's loads, so the look ahead starts as soon as the step is done with the
    // last.
    const Stmt look_ahead = at_step(ref(step_) + 1, &Staging::look_ahead);
    const Effects staged = effects_of(sequence({of_all(&Staging::copies), of_all(&Staging::stores)}));
    const bool is_early = std::ranges::none_of(effects_of(of_all(&Staging::look_ahead)).writes,
                                               [&](const Buffer& local) { return staged.touches(local); });
    const Stmt copies =
        sequence({of_all(&Staging::locals), at_step(ref(step_), &Staging::checks),
                  is_early ? look_ahead : Stmt(), in_group(at_step(ref(step_), &Staging::copies))});
    const Stmt stores = at_step(ref(step_), &Staging::stores);
    const Stmt late = is_early ? Stmt() : look_ahead;
    const Stmt step = before || stores ? sequence({multiply(before), copies, multiply(after), stores, late})
                                       : sequence({copies, late, multiply(after)});
    const Epilogue epilogue = write_epilogue(
        work_, team_, steps_, results_,
        footprint_of(work_, tiling_, draft_.options->gpu).parks_in_a_stage ? stagings_[0].tile.buffer
                                                                           : Buffer());

    std::vector<Stmt> body = {of_all(&Staging::start), at_step(integer(0), &Staging::look_ahead),
                              sequence(once_)};
    for (const auto& [result, sums] : results_.cells) body.push_back(allocate(sums, /*zeroed=*/true));
    body.insert(body.end(),
                {chain_ ? chain_->start() : Stmt(),
                 loop(step_, range(integer(0), steps_.count() + tiling_.ahead), LoopKind::Rolled, step),
                 branch(team_.multiplies(), sequence({chain_ ? chain_->finish() : Stmt(), epilogue.body}))});
    return work_.body.after_preface(sequence(
        {steps_.define_count(), sequence(memory_), epilogue.shared_memory, team_.bind(sequence(body))}));
  }

 private:
  // A step's products: those that start before its copies do, and the rest.
  using Halves = std::pair<Stmt, Stmt>;

  static Stmt in_group(const Stmt& copies) {
    return copies ? make_stmt(Async{Engine::Copies, copies}) : Stmt();
  }

  Stmt of_all(Stmt Staging::* phase) const {
    Stmt all;
    for (const Staging& staging : stagings_) all = sequence({all, staging.*phase});
    return all;
  }

  SharedTile stage_each_step(const Operand& operand, const TileAxis& own, const TileAxis& depth,
                             int64_t group_extent, bool is_packed = false) {
    const StagingRequest request = {steps_.by_position(operand, position_),
                                    own,
                                    depth,
                                    group_extent,
                                    tiling_.stages,
                                    ref(step_) % tiling_.stages,
                                    &team_,
                                    &steps_,
                                    &ranges_};
    stagings_.push_back(is_packed ? stage_packed(request, draft_) : stage(request));
    memory_.push_back(allocate(stagings_.back().tile.buffer));
    return stagings_.back().tile;
  }

  SharedTile stage_once(Operand operand, const TileAxis& depth) {
    operand.guards.insert(operand.guards.begin(), {less(integer(0), steps_.count())});
    const Staging staging =
        stage({operand, rows_, depth, tiling_.group_rows(), 1, integer(0), &team_, nullptr, &ranges_});
    const auto by_copiers = [&](const Stmt& stmt) { return stmt ? branch(team_.copies(), stmt) : stmt; };
    once_.insert(once_.end(), {in_group(by_copiers(staging.copies)), by_copiers(staging.stores)});
    memory_.push_back(allocate(staging.tile.buffer));
    return staging.tile;
  }

  std::vector<Team::Factors> with_rights(const std::vector<SharedTile>& lefts, const Expr& stage) {
    std::vector<SharedTile> rights;
    rights.reserve(work_.rights.size());
    for (const Operand& right : work_.rights)
      rights.push_back(stage_each_step(right, {work_.body.column, tiling_.columns},
                                       {position_, tiling_.depth}, tiling_.group_columns()));
    std::vector<Team::Factors> factors;
    factors.reserve(work_.products.size());
    for (const Product& product : work_.products)
      factors.push_back({results_.cells.at(product.result), lefts[product.left], rights[product.right], stage,
                         stage, team_.first_column()});
    return factors;
  }

  Halves write_products(const Expr& stage) {
    std::vector<SharedTile> lefts;
    lefts.reserve(work_.lefts.size());
    for (const Operand& left : work_.lefts)
      lefts.push_back(
          stage_each_step(left, rows_, {position_, tiling_.depth}, tiling_.group_rows(), tiling_.packs_left));
    const std::vector<Team::Factors> factors = with_rights(lefts, stage);
    if (tiling_.unit != Unit::Wgmma) return {{}, team_.multiply(factors, 0, tiling_.depth)};
    // A warpgroup stalls until most of its products have started. With half of them under way, it is free to
    // issue its copies while the tensor cores work.
    const int64_t unit = depth_of(work_.type);
    const int64_t half = tiling_.copy_warps > 0 ? tiling_.depth : (tiling_.depth / unit + 1) / 2 * unit;
    return {team_.multiply(factors, 0, half), team_.multiply(factors, half, tiling_.depth)};
  }

  Stmt write_chain(const Expr& stage) {
    std::vector<Stmt> steps;
    std::vector<Stmt> products;
    std::vector<Buffer> scores;
    for (const Score& score : work_.scores) {
      const TileAxis depth = {score.depth.var, padded_depth(score, work_.type)};
      const auto within_depth = [&](Operand operand) {
        operand.guards.insert(operand.guards.begin(), {less(ref(depth.var), score.depth.end), true});
        return operand;
      };
      const SharedTile queries = stage_once(within_depth(score.query), depth);
      const SharedTile keys =
          stage_each_step(within_depth(score.key), {position_, tiling_.depth}, depth, tiling_.depth);
      scores.push_back(team_.make_sums("scores", Type::F32, tiling_.depth));
      steps.push_back(allocate(scores.back(), /*zeroed=*/true));
      products.push_back(
          team_.multiply({{scores.back(), queries, keys, integer(0), stage, integer(0)}}, 0, depth.extent));
    }
    std::vector<Buffer> weights;
    std::vector<SharedTile> lefts;
    for (const Operand& left : work_.lefts) {
      weights.push_back(team_.make_sums(left.name, work_.type, tiling_.depth));
      lefts.push_back({weights.back()});
    }
    return sequence({sequence(steps), sequence(products), chain_->weigh(scores, weights),
                     team_.multiply(with_rights(lefts, stage), 0, tiling_.depth)});
  }

  const Work& work_;
  const Tiling& tiling_;
  const Ranges& ranges_;
  Draft& draft_;
  Team team_;
  Steps steps_;
  Var step_ = make_var("step");
  Var position_;
  TileAxis rows_;
  Results results_;
  std::optional<Chain> chain_;
  std::vector<Staging> stagings_;
  std::vector<Stmt> memory_, once_;
};

int64_t extent_of(const Var& var, const Draft& draft) {
  const For& target = *draft.plain_loop(var).as<For>();
  const int64_t extent = constant_extent(target).value_or(0);
  if (target.kind != LoopKind::Free || extent == 0 || !covers(target.domain, integer(extent)))
    refuse(fmt::format("'{}' must be the inner part of a split of an independent loop", draft.name_of(var)));
  return extent;
}

// The outer of the two loops.
Stmt root_of(const rewrite::Tiles& how, const Draft& draft) {
  const Stmt row = draft.plain_loop(how.row);
  Stmt root = path_to(row, how.column).empty() ? draft.plain_loop(how.column) : row;
  std::set<Var> free;
  for (const Layer& layer : layers_of(root)) {
    if (layer.loop() != nullptr && layer.loop()->accumulators.empty()) free.insert(layer.loop()->var);
  }
  if (how.row == how.column || free != std::set{how.row, how.column})
    refuse("name the two innermost independent loops");
  return root;
}

// Empty if there is none.
std::string_view obstacle_to(const Work& work, const Tiling& tiling, const GpuMachine& machine) {
  if (machine.architecture < kFirstWithTiles) return "it needs sm_80 or later";
  if (tiling.unit == Unit::Wgmma && machine.architecture != kWithWarpgroups) return "only sm_90 has wgmma";
  if (tiling.rows % (tiling.row_groups * tiling.width() / 2) != 0 ||
      tiling.columns % (tiling.column_groups * kColumnMultiple) != 0 ||
      tiling.group_columns() > kMostTileColumns)
    return "a warp takes rows in sixteens, a warpgroup in sixty-fours, and both take up to 256 columns in "
           "sixteens";
  if (tiling.depth % std::max(depth_of(work.type), kSwizzledLines) != 0)
    return "the depth must be a multiple of 8, and of 32 bytes";
  if (tiling.ahead >= tiling.stages || tiling.stages == 5 || tiling.stages == 7)
    return "it takes 2, 3, 4, 6 or 8 stages, and fetches fewer steps ahead";
  if (!work.scores.empty() && (tiling.column_groups > 1 || tiling.unit == Unit::Fma || tiling.packs_left))
    return "in a product of products, each group takes all the columns, on tensor cores";
  if (tiling.copy_warps > 0 && !std::has_single_bit(static_cast<uint64_t>(tiling.copy_warps)))
    return "the warps that copy are a power of two";
  if (tiling.threads() > kBlockWidth) return "a block has 1024 threads at most";
  const Footprint taken = footprint_of(work, tiling, machine);
  if (taken.registers + kOtherRegisters > registers_for(tiling))
    return "its sums do not fit in a thread's registers";
  if (taken.shared_bytes > machine.shared_bytes) return "its stages do not fit in shared memory";
  return {};
}

}  // namespace

int64_t Footprint::resident_blocks(const Tiling& tiling, const GpuMachine& machine) const {
  constexpr int64_t kReservedBytes = 1024;  // for each block
  constexpr int64_t kMostBlocks = 8;
  const int64_t by_registers =
      kRegistersOfABlock / tiling.threads() / ((registers + kRoomyRegisters + 7) / 8 * 8);
  return std::clamp<int64_t>(
      std::min({(machine.shared_bytes + kReservedBytes) / (shared_bytes + kReservedBytes), by_registers,
                machine.resident_threads / tiling.threads()}),
      1, kMostBlocks);
}

bool Footprint::is_cramped(const Tiling& tiling) const {
  return registers + kRoomyRegisters > registers_for(tiling);
}

Footprint footprint_of(const Work& work, const Tiling& tiling, const GpuMachine& machine) {
  const int64_t size = size_in_bytes(work.type);
  const int64_t own_rows = tiling.strips() * 2;
  const int64_t own_keys = own_rows * tiling.depth / 4;
  Footprint taken = {
      0,
      std::ssize(work.products) * own_rows * tiling.group_columns() / 4 * size_in_bytes(sum_type(work.type)) /
          4,
      std::ssize(work.rights) * tiling.columns * tiling.depth * size,
      static_cast<double>(std::ssize(work.products) * tiling.rows * tiling.columns * tiling.depth)};
  if (work.scores.empty()) taken.step_bytes += std::ssize(work.lefts) * tiling.rows * tiling.depth * size;
  for (const Score& score : work.scores) {
    const int64_t depth = padded_depth(score, work.type);
    taken.shared_bytes += tiling.rows * depth * size;
    taken.step_bytes += tiling.depth * depth * size;
    taken.step_terms += static_cast<double>(tiling.rows * tiling.depth * depth);
    taken.registers += own_keys;
  }
  if (!work.scores.empty()) taken.registers += std::ssize(work.lefts) * own_keys / 4;
  if (tiling.unit != Unit::Wgmma) taken.registers += own_rows * 4;
  taken.shared_bytes += taken.step_bytes * tiling.stages;
  // It costs a barrier, so it is a last resort.
  const int64_t patches = patch_bytes(work, tiling);
  taken.parks_in_a_stage =
      taken.shared_bytes + patches > machine.shared_bytes && can_park_in_left(work, tiling);
  if (!taken.parks_in_a_stage) taken.shared_bytes += patches;
  return taken;
}

bool fits(const Work& work, const Tiling& tiling, const GpuMachine& machine) {
  return obstacle_to(work, tiling, machine).empty();
}

}  // namespace tiles

void carry_out(const rewrite::Tiles& how, Draft& draft) {
  using namespace tiles;
  if (!draft.on_gpu()) refuse("it is for a GPU");
  if (draft.hand_bound) refuse("the kernel's own bound loops stay as they are written");
  const Tiling tiling = {how.unit,
                         extent_of(how.row, draft),
                         extent_of(how.column, draft),
                         how.depth,
                         how.row_groups,
                         how.column_groups,
                         how.stages,
                         how.ahead,
                         how.copy_warps,
                         how.packs_left};
  const ir::Stmt root = root_of(how, draft);
  const Ranges ranges = ranges_within(draft.nest.body);
  const Work work = find_work(
      {root, how.row, how.column, tiling.rows, tiling.columns, how.unit != Unit::Fma, draft.options->tf32},
      ranges);
  if (const std::string obstacle(obstacle_to(work, tiling, draft.options->gpu)); !obstacle.empty())
    refuse(obstacle);
  if (tiling.packs_left && !packable_left(work, draft))
    refuse("only a dense copy of a matrix of halves can be packed, and with no filter that differs by row");
  draft.tile_blocks = {
      static_cast<int>(
          footprint_of(work, tiling, draft.options->gpu).resident_blocks(tiling, draft.options->gpu)),
      tiling.rows * tiling.columns / tiling.multipliers()};
  draft.replace(root, PipelineWriter(work, tiling, ranges, draft).write());
}

}  // namespace sparloom::passes
