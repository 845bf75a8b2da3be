// Each GPU strategy that suits the shape of a nest makes a proposal, and the cost model ranks them.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "ir/build.h"
#include "passes/analysis/estimates.h"
#include "passes/analysis/linear_walk.h"
#include "passes/strategy/gpu_bands.h"
#include "passes/strategy/gpu_costs.h"
#include "passes/strategy/gpu_pipelines.h"
#include "passes/strategy/gpu_ranges.h"
#include "passes/strategy/strategies.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// The cost model may be wrong by this factor, so the tuner tries a dense copy that seems no slower than that.
constexpr double kModelError = 1.5;

// A strategy's offer. Writing it out may still be refused, and then the next one is taken.
struct Proposal {
  double cycles = 0;
  std::function<Choices()> write;
};

Choices with_preface(Choices choices, const std::string& preface) {
  for (Choice& choice : choices) choice.reason.insert(0, preface);
  return choices;
}

class GpuStrategies {
 public:
  GpuStrategies(const Draft& draft, bool alternatives)
      : blank_(draft),
        shape_(shape_of(draft.nest.body)),
        machine_(draft.options->gpu),
        alternatives_(alternatives) {
    if (draft.pieces_to_merge > 0 && shape_.reduction) {
      shape_.is_mostly_idle = true;
      shape_.can_part = false;
      shape_.reduction->extent = std::llround(std::ceil(draft.pieces_to_merge));
    }
  }

  Choices choices() {
    if (shape_.is_mostly_idle) return mapped(blank_, shape_);
    const size_t dependent = std::ranges::find(shape_.free, false, &Axis::is_static) - shape_.free.begin();
    const bool is_box = dependent == shape_.free.size();
    const bool has_tiles = propose_tiles(blank_, shape_, "");
    propose_pipelines(blank_, shape_, !has_tiles || !shape_.nested.empty(), "");
    if (is_box) {
      propose_panel();
      propose_mapping();
      propose_bands();
      propose_dense_copy();
      propose_narrow_copy();
    } else if (dependent > 0) {
      if (shape_.free[dependent].walk) propose_pipelines_of_entries(dependent);
      // Nothing says how these compare with tiles, which have won wherever both apply.
      proposals_.push_back({INFINITY, [&] {
                              return shape_.free[dependent].walk ? by_entries(dependent)
                                                                 : write_ragged_tiles(blank_, shape_);
                            }});
    }
    std::ranges::stable_sort(proposals_, {}, &Proposal::cycles);
    Choices found;
    for (const Proposal& proposal : proposals_) {
      if (found.empty() || alternatives_) append(found, proposal.write());
    }
    if (found.empty() && !is_box) found = write_strided_columns(blank_, shape_, dependent, machine_);
    return found.empty() && !is_box ? write_strided_rows(blank_, shape_, dependent) : found;
  }

 private:
  // The others stand or fall with the first.
  template <class Option, class Write>
  Choices write_all(const std::vector<Option>& options, const Write& write) const {
    Choices found;
    for (const Option& option : options) {
      append(found, write(option));
      if (found.empty() || !alternatives_) break;
    }
    return found;
  }

  // `shape` must outlive the proposal.
  bool propose_tiles(const ScheduleWriter& writer, const Shape& shape, const std::string& preface) {
    const std::optional<Contraction> contraction = contraction_to_tile(shape);
    if (!contraction) return false;
    const auto cycles = [&](const Tiling& tiling) {
      return cycles_of(tiling, *contraction, shape, machine_);
    };
    // Of ragged blocks only the largest is known, so they get the tile that wastes least on a small one.
    const bool is_ragged = !contraction->row->is_static || !contraction->column->is_static;
    std::vector<Tiling> tilings = tilings_for(shape);
    std::ranges::stable_sort(tilings, {}, [&](const Tiling& tiling) {
      return is_ragged ? static_cast<double>(tiling.rows * tiling.columns) : cycles(tiling);
    });
    proposals_.push_back({cycles(tilings[0]), [=, this, &shape] {
                            const auto write = [&](const Tiling& tiling) {
                              return write_tiles(writer, shape, *contraction, tiling);
                            };
                            return with_preface(write_all(tilings, write), preface);
                          }});
    return true;
  }

  void propose_pipelines(const ScheduleWriter& writer, const Shape& shape, bool by_threads_too,
                         const std::string& preface) {
    const std::vector<Pipeline> pipelines = pipelines_for(writer.draft(), shape, by_threads_too);
    if (pipelines.empty()) return;
    proposals_.push_back({pipelines[0].cycles, [=, this] {
                            const auto write = [&](const Pipeline& pipeline) {
                              return write_pipeline(writer, shape, pipeline);
                            };
                            return with_preface(write_all(pipelines, write), preface);
                          }});
  }

  ScheduleWriter with_entries_fused(size_t walk) const {
    ScheduleWriter writer = blank_;
    writer.fuse({shape_.free[walk - 1].var, shape_.free[walk].var});
    return writer;
  }

  // Tiles may run on from one line into the next, if their other operand is the same for all.
  void propose_pipelines_of_entries(size_t walk) {
    if (!shape_.reduction || shape_.free.size() < 3) return;
    const ScheduleWriter writer = with_entries_fused(walk);
    if (const auto fused = writer.shape()) propose_pipelines(writer, *fused, true, "");
  }

  // Tensor cores repay far more zeros, as far as memory allows.
  void propose_narrow_copy() {
    if (!shape_.is_linear || !may_use_tensor_cores(blank_.draft(), shape_) ||
        !is_barely_sparse(shape_.reduction->walk))
      return;
    ScheduleWriter writer = blank_;
    writer.apply(rewrite::Densify{shape_.reduction->var, /*is_narrow=*/true});
    if (const auto dense = writer.shape())
      propose_pipelines(writer, *dense, false, "the matrix is barely sparse; ");
  }

  // Multiplying a matrix's zeros too may be quicker than skipping them.
  void propose_dense_copy() {
    if (!shape_.is_linear) return;
    const double to_beat =
        std::ranges::min(proposals_, {}, &Proposal::cycles).cycles * (alternatives_ ? kModelError : 1);
    if (least_tile_cycles(shape_.points() * estimated_count(shape_.reduction->walk->extent), machine_) >
        to_beat)
      return;
    ScheduleWriter writer = blank_;
    writer.apply(rewrite::Densify{shape_.reduction->var});
    dense_shape_ = writer.shape();
    if (dense_shape_) propose_tiles(writer, *dense_shape_, "the matrix is barely sparse; ");
  }

  void propose_panel() {
    const std::vector<GpuMapping> panels = panel_mappings(shape_, machine_);
    if (panels.empty()) return;
    proposals_.push_back({cycles_of(panels[0], shape_, machine_), [this, panels] {
                            return write_all(panels, [&](const GpuMapping& mapping) {
                              return write_mapping(blank_, shape_, mapping);
                            });
                          }});
  }

  void propose_mapping(const ScheduleWriter& writer, const Shape& shape, double cycles_before) {
    const double cycles = cycles_of(choose_mapping(shape, machine_), shape, machine_);
    proposals_.push_back({cycles_before + cycles, [this, writer, shape] { return mapped(writer, shape); }});
  }

  // An operand whose gathered lines are not contiguous may be copied first.
  void propose_mapping() {
    propose_mapping(blank_, shape_, 0);
    for (const Operand& operand : shape_.operands) {
      if (!operand.in_reduction || operand.along(*shape_.reduction) != Stride::Gathered ||
          operand.gathered.size() != 2)
        continue;
      const int64_t axis = operand.gathered[0] ? 1 : 0;
      const auto column = std::ranges::find(shape_.free, as_var(operand.indices[axis]), &Axis::var);
      if (column == shape_.free.end() || operand.along(*column) != Stride::Other) continue;
      ScheduleWriter writer = blank_;
      writer.apply(rewrite::Pack{operand.buffer, axis});
      if (const auto packed = writer.shape())
        return propose_mapping(writer, *packed,
                               operand.buffer->constant ? 0 : packing_cycles(operand, machine_));
    }
  }

  // Neighbouring lines that share their coordinates can load what those gather once.
  void propose_bands() {
    for (const int64_t height : band_heights_for(shape_)) {
      ScheduleWriter writer = blank_;
      writer.apply(rewrite::Bands{shape_.reduction->var, height, writer.fresh("band")});
      const std::optional<Shape> banded = writer.shape();
      if (!banded) continue;
      const GpuMapping mapping = band_mapping(*banded, machine_);
      const std::string preface = fmt::format("each {} lines share what they gather; ", height);
      proposals_.push_back({band_cycles(mapping, *banded, height, machine_),
                            [=, this] { return with_preface(mapped(writer, *banded, mapping), preface); }});
    }
  }

  Choices mapped(const ScheduleWriter& writer, const Shape& shape) const {
    return mapped(writer, shape, choose_mapping(shape, machine_));
  }

  Choices mapped(const ScheduleWriter& writer, const Shape& shape, GpuMapping best) const {
    const auto write = [&] {
      return write_all(alternatives_ ? nearby_mappings(best, shape) : std::vector{best},
                       [&](const GpuMapping& mapping) { return write_mapping(writer, shape, mapping); });
    };
    Choices found = write();
    if (!found.empty()) return found;
    // A shape does not say whether threads may work together on the nest's other loops.
    best.team = 1;
    best.lane_terms = 0;
    best.spreads_beside = false;
    return write();
  }

  // The entries of a matrix are one axis.
  Choices by_entries(size_t walk) const {
    constexpr size_t kMostTriesAcross = 12;
    const Var& line = shape_.free[walk - 1].var;
    const Axis& entries = shape_.free[walk];
    const ScheduleWriter writer = with_entries_fused(walk);
    const auto fused = writer.shape();
    if (!fused || !std::ranges::all_of(fused->free, &Axis::is_static)) return {};
    Choices found = mapped(writer, *fused);

    // What is indexed by the shorter axis is the likelier to stay in L1, so that axis should be the gathered
    // one.
    if (!alternatives_ || found.empty() || !shape_.reduction || !entries.walk->coordinates ||
        estimate(entries.walk->lines) >= estimate(entries.walk->extent))
      return found;
    ScheduleWriter across = blank_;
    across.apply(rewrite::FuseAcross{line, entries.var, across.fresh("entry")});
    if (const auto crossed = across.shape()) {
      const Choices others = mapped(across, *crossed);
      found.insert(found.begin() + 1, others.begin(),
                   others.begin() + static_cast<long>(std::min(others.size(), kMostTriesAcross)));
    }
    return found;
  }

  ScheduleWriter blank_;
  Shape shape_;
  std::optional<Shape> dense_shape_;
  const GpuMachine& machine_;
  bool alternatives_;
  std::vector<Proposal> proposals_;
};

}  // namespace

Choices gpu_choices(const Draft& draft, bool alternatives) {
  return GpuStrategies(draft, alternatives).choices();
}

}  // namespace sparloom::passes
