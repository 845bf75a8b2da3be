// Chooses how a nest runs on a CPU: which loop fills the vector registers, and how to keep them fed.
// Nothing here knows the number of threads, so a schedule gives the same bits with any.
#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "ir/build.h"
#include "passes/analysis/contraction.h"
#include "passes/analysis/estimates.h"
#include "passes/strategy/cpu_balance.h"
#include "passes/strategy/cpu_formulas.h"
#include "passes/strategy/cpu_measures.h"
#include "passes/strategy/cpu_scatters.h"
#include "passes/strategy/cpu_shared_work.h"
#include "passes/strategy/strategies.h"

namespace sparloom::passes {
namespace {

using namespace ir;

constexpr int64_t kGainOfGathers = 4;  // over scalar code, however wide the vector

// Merging a reduction's lanes costs as much as these many terms. A walk's lanes gather, and its last vector
// is part empty.
constexpr int64_t kShortestRange = 8;
constexpr int64_t kShortestWalk = 24;

constexpr int64_t kMostAccumulators = 8;  // vectors; more hide no more latency
constexpr double kMostOfACache = 0.75;    // that one operand may take, of a cache or of the registers

// What the tuner may turn. The defaults are the automatic choice.
struct Knobs {
  double lane_scale = 1;
  bool panels = true;
  bool blocks = true;
  double block_scale = 1;
  bool flip_prefetch = false;
  bool flip_stream = false;
  bool slices = true;

  bool plain = false;  // only rewrites that fit any nest
};

class Chooser {
 public:
  Chooser(const Shape& shape, const std::optional<Formula>& formula, const CpuMachine& machine,
          const Knobs& knobs)
      : shape_(shape), formula_(knobs.plain ? std::nullopt : formula), machine_(machine), knobs_(knobs) {}

  CpuMapping choose() {
    choose_vector_axis();
    if (mapping_.vector_axis != nullptr) choose_lanes();
    mapping_.cost = shape_.work / static_cast<double>(gain_from_lanes());
    if (has_free_lanes() && !knobs_.plain) {
      choose_register_rows();
      choose_blocks();
      choose_panels();
      choose_strip();
      keep_lines_whole();
    }
    choose_pieces();
    if (!knobs_.plain) {
      choose_slices();
      choose_prefetches();
      choose_streams();
    }
    return mapping_;
  }

 private:
  // ---- Measures

  bool has_free_lanes() const {
    return mapping_.vector_axis != nullptr &&
           !(shape_.reduction && mapping_.vector_axis == &*shape_.reduction);
  }
  // Null unless the reduction walks a pattern that a plan has seen.
  const LineStatistics* statistics() const {
    if (!shape_.reduction || !shape_.reduction->walk) return nullptr;
    const std::optional<LineStatistics>& lines = shape_.reduction->walk->statistics;
    return lines ? &*lines : nullptr;
  }
  bool all_static() const { return std::ranges::all_of(shape_.free, &Axis::is_static); }

  // How often each element is touched.
  double reuse_of(const Operand& operand) const {
    return operand.count * shape_.points() / operand.elements();
  }
  // The part of the tensor that one tile of lanes may touch.
  double slice_bytes(const Operand& operand, int64_t lanes) const {
    return operand.bytes() / static_cast<double>(mapping_.vector_axis->extent) * static_cast<double>(lanes);
  }
  int64_t hardware_lanes(const Axis& axis) const {
    return passes::hardware_lanes(shape_, axis.var, machine_);
  }

  int64_t gain_from_lanes() const {
    if (mapping_.vector_axis == nullptr) return 1;
    const bool gathers = std::ranges::any_of(shape_.operands, [&](const Operand& operand) {
      return operand.along(*mapping_.vector_axis) == Stride::Gathered;
    });
    return std::min(mapping_.lanes, gathers ? kGainOfGathers : hardware_lanes(*mapping_.vector_axis));
  }

  // Whether a tile of `axis` reads a slice of the tensor.
  bool is_sliced(const Operand& operand, const Axis& axis) const {
    const auto spoils = [&](const Operand& other) {
      return other.buffer == operand.buffer &&
             (other.is_store || std::ranges::count(other.indices, axis.var, as_var) != 1);
    };
    return !knobs_.plain && all_static() && operand.indices.size() > 1 &&
           std::ranges::none_of(shape_.operands, spoils);
  }
  bool is_worth_transposing(const Operand& operand, const Axis& axis) const {
    return knobs_.panels && operand.along(axis) == Stride::Other && operand.in_reduction &&
           reuse_of(operand) >= 2 && is_sliced(operand, axis);
  }

  // ---- Vectors

  // As Shape::traffic_along, once panels have made contiguous what they can.
  double traffic_along(const Axis& axis) const {
    Shape packed = shape_;
    for (Operand& operand : packed.operands) {
      if (is_worth_transposing(operand, axis)) operand.strides[axis.var] = Stride::Unit;
      // A vector that is stored piecemeal costs more than one that is loaded so.
      if (operand.is_store) operand.count *= 2;
    }
    return packed.traffic_along(axis);
  }

  // The innermost loops keep the lanes, unless they cross the rows along which `axis` runs.
  bool suits_inner_loops(const Axis& axis) const {
    const auto is_contiguous = [&](const Axis& along) {
      return !has_stride(shape_, along.var, Stride::Other) &&
             !has_stride(shape_, along.var, Stride::Gathered);
    };
    return std::ranges::all_of(shape_.inner_free, [&](const Axis& inner) {
      return is_contiguous(axis) && !is_contiguous(inner) && !has_stride(shape_, inner.var, Stride::Unit);
    });
  }

  const Axis* best_free_axis() const {
    const Axis* best = nullptr;
    for (const Axis& axis : shape_.free) {
      const bool is_contiguous = std::ranges::any_of(shape_.operands, [&](const Operand& operand) {
        return operand.along(axis) == Stride::Unit || is_worth_transposing(operand, axis);
      });
      const bool can_move = all_static() || &axis == &shape_.free.back();
      if (!is_contiguous || !can_move || &axis == shape_.line_axis() || &axis == mapping_.short_axis ||
          axis.extent < 2 || (axis.walk && shape_.reduction) || !suits_inner_loops(axis))
        continue;
      if (best == nullptr || traffic_along(axis) <= traffic_along(*best)) best = &axis;
    }
    return best;
  }

  // Whether lanes that share the reduction do better than those along `rival`, which may be null.
  bool prefers_reduction(const Axis* rival) const {
    const Axis& reduction = *shape_.reduction;
    const double traffic = shape_.traffic_along(reduction);
    const auto is_worse = [&](const Axis& inner) {
      return traffic < shape_.traffic_along(inner) && !has_stride(shape_, reduction.var, Stride::Gathered);
    };
    if (!shape_.inner_free.empty() || shape_.nested.size() != shape_.inner_reductions.size() ||
        (!formula_ && !std::ranges::all_of(shape_.nested, is_worse)) ||
        reduction.extent < (reduction.walk && !formula_ ? kShortestWalk : kShortestRange))
      return false;
    return rival == nullptr || traffic < traffic_along(*rival) ||
           (formula_ && has_stride(shape_, rival->var, Stride::Gathered));
  }

  void choose_vector_axis() {
    if (formula_) {
      mapping_.short_axis = formula_->outputs;
      mapping_.unrolled = formula_->short_reductions;
    }
    mapping_.vector_axis = best_free_axis();
    if (shape_.reduction && prefers_reduction(mapping_.vector_axis))
      mapping_.vector_axis = &*shape_.reduction;
    if (mapping_.vector_axis == nullptr) mapping_.vector_axis = std::exchange(mapping_.short_axis, nullptr);
  }

  int64_t lanes_for_reduction(bool gathers, int64_t hardware, int64_t line) const {
    const int64_t terms = shape_.reduction->extent;
    if (gathers) {
      // The lanes are loaded one by one anyway. More of them pay sooner if there is more to do with them.
      constexpr int64_t kLongGather = 64;
      return terms < (formula_ ? kShortestWalk : kLongGather) ? kGainOfGathers : 2 * kGainOfGathers;
    }
    constexpr int64_t kFewestSteps = 4;  // of each lane, to repay the merge
    // Rows that are fetched ahead are asked for a cache line at a time.
    const int64_t fewest = walk_around_short_rows() != nullptr && terms % line == 0 ? line : hardware;
    // Two vectors hide the latency of adding.
    return std::clamp(terms / kFewestSteps, fewest, std::max(2 * hardware, line));
  }

  void choose_lanes() {
    const Axis& axis = *mapping_.vector_axis;
    const int64_t hardware = hardware_lanes(axis);
    const auto has = [&](Stride stride) {
      return std::ranges::any_of(shape_.operands, [&](const Operand& operand) {
        return operand.along(axis) == stride && !is_worth_transposing(operand, axis);
      });
    };
    const bool has_inner_loop =
        std::ranges::any_of(shape_.operands, [](const Operand& operand) { return operand.count > 1; });
    const int64_t line = kCacheLine * hardware / machine_.vector_bytes;
    int64_t most = hardware;
    if (!has_free_lanes()) {
      most = lanes_for_reduction(has(Stride::Gathered), hardware, line);
    } else if (has_inner_loop && !has(Stride::Other) && !has(Stride::Gathered)) {
      const auto varying = shape_.state_bytes_along.find(axis.var);
      const int64_t state_bytes = std::max<int64_t>(
          varying != shape_.state_bytes_along.end() ? varying->second : 0, machine_.vector_bytes / hardware);
      most =
          mapping_.short_axis != nullptr ? hardware : kMostAccumulators * machine_.vector_bytes / state_bytes;
    } else if (!has_inner_loop) {
      most = line;
    }
    const double scaled =
        std::clamp(static_cast<double>(most) * knobs_.lane_scale, 2.0, static_cast<double>(kMostCpuLanes));
    const auto limit = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(scaled)));
    mapping_.lanes = has_free_lanes() ? even_tiles(axis.extent, limit, hardware)
                                      : power_of_two(static_cast<double>(axis.extent), 2, limit);
  }

  // The fewest tiles that cover the extent, as narrow as whole vectors allow.
  static int64_t even_tiles(int64_t extent, int64_t limit, int64_t hardware) {
    if (extent <= hardware || limit <= hardware) return power_of_two(static_cast<double>(extent), 2, limit);
    const int64_t vectors = (extent + hardware - 1) / hardware;
    const int64_t tiles = (vectors * hardware + limit - 1) / limit;
    return (vectors + tiles - 1) / tiles * hardware;
  }

  // Whether several iterations of the axis can go through the reduction side by side, and share its vectors.
  bool shares_vectors(const Axis& axis) const {
    constexpr int64_t kFewestRows = 4;
    const Axis& lanes = *mapping_.vector_axis;
    const auto is_own = [&](const Operand& operand) {
      return operand.in_reduction && operand.along(axis) != Stride::None &&
             operand.along(lanes) != Stride::None;
    };
    const bool is_next_to_lanes = all_static() || &axis + 1 == &lanes;
    if (&axis == &lanes || (axis.walk && axis.walk->coordinates) || axis.extent < kFewestRows ||
        !is_next_to_lanes || shape_.steering.contains(axis.var))
      return false;
    return shape_.nested.empty() ? separates(shape_, axis, lanes)
                                 : std::ranges::none_of(shape_.operands, is_own);
  }

  // A reduction whose vector operand does not depend on some axis loads it once for several iterations.
  void choose_register_rows() {
    if (!shape_.reduction || shape_.inner_reductions.size() > shape_.nested.size() ||
        mapping_.short_axis != nullptr)
      return;
    // A walk that only gathers needs its prefetches and its pieces more.
    if (shape_.reduction->walk && shape_.reduction->walk->coordinates && shape_.nested.empty()) return;
    const Axis& lanes = *mapping_.vector_axis;
    const int64_t hardware = hardware_lanes(lanes);
    for (const Axis& axis : shape_.free) {
      if (shares_vectors(axis)) mapping_.register_axis = &axis;
    }
    if (mapping_.register_axis == nullptr) return;
    // Where extents vary, narrow tiles waste less.
    const int64_t vectors =
        lanes.is_static ? std::max<int64_t>(machine_.vector_registers / kMostAccumulators, 2) : 2;
    mapping_.lanes = even_tiles(lanes.extent, std::min(mapping_.lanes, vectors * hardware), hardware);
    if (!lanes.is_static) mapping_.lanes = vectors * hardware;
    const int64_t row_registers =
        (mapping_.lanes * shape_.state_bytes + machine_.vector_bytes - 1) / machine_.vector_bytes;
    mapping_.register_rows =
        std::min({static_cast<int64_t>(machine_.vector_registers * kMostOfACache) / row_registers,
                  kMostAccumulators, mapping_.register_axis->extent});
    if (mapping_.register_rows < 2) mapping_.register_axis = nullptr;
    if (all_static()) mapping_.inside_tiles = mapping_.register_axis;
  }

  // ---- Caches

  // The operand that the lanes of the reduction read most of.
  const Operand* main_operand() const {
    const Operand* main = nullptr;
    for (const Operand& operand : shape_.operands) {
      if (!operand.in_reduction || operand.is_store || operand.along(*mapping_.vector_axis) == Stride::None)
        continue;
      if (main == nullptr || operand.bytes() > main->bytes()) main = &operand;
    }
    return main;
  }

  void choose_blocks() {
    // In entries of one line in one block. The states are loaded and stored for each segment.
    constexpr double kShortestSegment = 6;
    constexpr double kGoodSegment = 12;
    const Axis* lines = shape_.line_axis();
    const Operand* operand = main_operand();
    if (!knobs_.blocks || lines == nullptr || operand == nullptr || !shape_.can_cut ||
        shape_.free.size() != 2 || mapping_.short_axis != nullptr)
      return;
    const Level& level = shape_.reduction->walk;
    if (level->trust != Trust::Inspected || !level->coordinates || lines->extent < kLinesInABand ||
        operand->along(*lines) == Stride::Unit)
      return;
    const auto coordinates = estimated_count(level->extent);
    const double bytes_per_coordinate = slice_bytes(*operand, mapping_.lanes) / coordinates;
    const double fitting = static_cast<double>(machine_.l1_bytes) / bytes_per_coordinate;
    // A segment's states are loaded and stored, so short ones are worth some misses to lengthen.
    const double density = static_cast<double>(shape_.reduction->extent) / coordinates;
    const double size =
        std::clamp(kGoodSegment / density, kMostOfACache * fitting, 2 * kMostOfACache * fitting) *
        knobs_.block_scale;
    if (size < 1 || 2 * size > coordinates || size * density < kShortestSegment ||
        mapping_.lanes < kMostAccumulators / 2 * hardware_lanes(*mapping_.vector_axis))
      return;
    mapping_.block_size = static_cast<int64_t>(std::ceil(coordinates / std::round(coordinates / size)));
    mapping_.inside_tiles = lines;
  }

  void choose_panels() {
    constexpr double kLeastReuse = 16;  // that repays copying an operand whose lanes are contiguous already
    const Axis& axis = *mapping_.vector_axis;
    for (const Operand& operand : shape_.operands) {
      if (!knobs_.panels || !operand.in_reduction || !is_sliced(operand, axis)) continue;
      const auto l2 = static_cast<double>(machine_.l2_bytes);
      const bool keeps_slice_close = axis.extent > mapping_.lanes &&
                                     slice_bytes(operand, mapping_.lanes) <= l2 * kMostOfACache &&
                                     (operand.bytes() > l2 / 2 || mapping_.inside_tiles != nullptr);
      const bool helps = operand.along(axis) == Stride::Unit && reuse_of(operand) >= kLeastReuse &&
                         (keeps_slice_close || (mapping_.block_size > 0 && axis.extent > mapping_.lanes));
      if (!helps && !is_worth_transposing(operand, axis)) continue;
      if (std::ranges::count(mapping_.panels, operand.buffer) == 0) mapping_.panels.push_back(operand.buffer);
      const auto reuses = std::ranges::find_if(shape_.free, [&](const Axis& other) {
        return &other != mapping_.short_axis &&
               (&other == shape_.line_axis() || operand.along(other) == Stride::None);
      });
      if (reuses != shape_.free.end()) mapping_.inside_tiles = &*reuses;
    }
  }

  // Lanes that each gather from a column of their own stay within a strip of the tensor.
  void choose_strip() {
    constexpr double kLeastReuse = 0.5;  // copying in order costs half of what a gather does
    const Axis& axis = *mapping_.vector_axis;
    if (shape_.reduction || !knobs_.panels) return;
    for (const Operand& operand : shape_.operands) {
      if (operand.along(axis) != Stride::Gathered || !is_sliced(operand, axis) ||
          reuse_of(operand) < kLeastReuse)
        continue;
      const auto l2 = static_cast<double>(machine_.l2_bytes);
      const int64_t lanes = std::max(
          mapping_.lanes, static_cast<int64_t>(2 * kCacheLine * knobs_.lane_scale) / operand.element_bytes());
      if (operand.bytes() < 2 * l2 || slice_bytes(operand, lanes) > l2 || lanes > kMostCpuLanes) continue;
      mapping_.strip = operand.buffer;
      mapping_.lanes = lanes;
      mapping_.inside_tiles = &shape_.free.front();
      return;
    }
  }

  // If the lanes cross a tensor's contiguous axis, that axis runs next, while their cache lines are still
  // here.
  void keep_lines_whole() {
    if (shape_.reduction || mapping_.inside_tiles != nullptr || !all_static()) return;
    for (const Operand& operand : shape_.operands) {
      const auto along = std::ranges::find_if(
          shape_.free, [&](const Axis& axis) { return operand.along(axis) == Stride::Unit; });
      if (operand.along(*mapping_.vector_axis) == Stride::Other && along != shape_.free.end())
        mapping_.inside_tiles = &*along;
    }
  }

  // A walk that gathers a row at a time, of which the axes inside it take one part after another, as heads
  // do.
  const Axis* walk_around_short_rows() const {
    const auto walk = std::ranges::find_if(shape_.free, [](const Axis& axis) { return bool(axis.walk); });
    return walk != shape_.free.end() && &*walk != &shape_.free.back() ? &*walk : nullptr;
  }

  // The loop whose later iterations read vectors that the hardware cannot foresee; null if there is none.
  const Axis* axis_to_fetch_along() const {
    if (mapping_.strip && shape_.free.size() == 1) return nullptr;
    if (mapping_.strip) return &shape_.free.back() - (mapping_.vector_axis == &shape_.free.back() ? 1 : 0);
    if (!shape_.reduction || mapping_.vector_axis == nullptr || mapping_.block_size > 0 ||
        mapping_.register_axis != nullptr)
      return nullptr;
    if (has_free_lanes()) return &*shape_.reduction;
    const bool fills_lines =
        mapping_.lanes / hardware_lanes(*mapping_.vector_axis) * machine_.vector_bytes >= kCacheLine;
    if (const Axis* entries = walk_around_short_rows()) return entries;
    return fills_lines && !shape_.free.empty() ? &shape_.free.back() : nullptr;
  }

  void choose_prefetches() {
    constexpr int64_t kStripRowsAhead = 8;
    const Axis* along = axis_to_fetch_along();
    if (along == nullptr) return;
    const Stride jump = !mapping_.strip ? Stride::Gathered : Stride::Other;
    for (const Operand& operand : shape_.operands) {
      const Buffer& buffer = operand.buffer;
      const bool is_new = std::ranges::count(mapping_.prefetches, buffer, &rewrite::Prefetch::tensor) == 0 &&
                          std::ranges::count(mapping_.panels, buffer) == 0;
      if (!operand.is_store && operand.along(*along) == jump && is_new &&
          operand.along(*mapping_.vector_axis) == Stride::Unit &&
          outgrows_caches(operand.bytes(), machine_) != knobs_.flip_prefetch)
        mapping_.prefetches.push_back(
            {buffer, along->var, mapping_.strip ? kStripRowsAhead : prefetch_distance(operand)});
    }
  }

  void choose_streams() {
    if (!has_free_lanes() || mapping_.register_axis != nullptr) return;
    for (const Operand& operand : shape_.operands) {
      const auto uses = std::ranges::count(shape_.operands, operand.buffer, &Operand::buffer);
      if (operand.is_store && uses == 1 && operand.count == 1 &&
          operand.along(*mapping_.vector_axis) == Stride::Unit &&
          outgrows_caches(operand.bytes(), machine_) != knobs_.flip_stream) {
        mapping_.streamed.push_back(operand.buffer);
      }
    }
  }

  // ---- Balance

  void choose_pieces() {
    if (mapping_.block_size > 0 || mapping_.register_axis != nullptr) return;
    const int64_t side_by_side = mapping_.short_axis != nullptr ? mapping_.short_axis->extent : 1;
    balance_reduction(shape_, side_by_side * (has_free_lanes() ? mapping_.lanes : 1), machine_, mapping_);
  }

  // With no dense axis to fill the vectors, lines of like length can.
  void choose_slices() {
    constexpr int64_t kLinesInASlice = 2 * kGainOfGathers;
    constexpr int64_t kFewestLines = 64;

    if (!knobs_.slices || !shape_.can_cut || statistics() == nullptr ||
        !shape_.reduction->walk->coordinates || has_free_lanes() || mapping_.short_axis != nullptr ||
        mapping_.piece_limit > 0 || !shape_.inner_free.empty() || !shape_.inner_reductions.empty() ||
        shape_.line_axis()->extent < kFewestLines)
      return;
    // Threads that share a window share the cache lines of its results, so there are several.
    constexpr double kWindows = 8;
    constexpr int64_t kShortestWindow = 256;
    constexpr int64_t kLongestWindow = 4096;
    const int64_t window = power_of_two(static_cast<double>(shape_.line_axis()->extent) / kWindows,
                                        kShortestWindow, kLongestWindow);
    mapping_ = {.sort_window = window,
                .slice_lines = power_of_two(kLinesInASlice * knobs_.lane_scale, 2, 2 * kLinesInASlice),
                .cost = shape_.work / kGainOfGathers};
  }

  const Shape& shape_;
  std::optional<Formula> formula_;
  const CpuMachine& machine_;
  Knobs knobs_;
  CpuMapping mapping_;
};

std::string text_of(const Schedule& schedule) {
  std::string text;
  for (const Rewrite& rewrite : schedule) text += to_text(rewrite);
  return text;
}

}  // namespace

Choices cpu_choices(const Draft& draft, bool alternatives) {
  const std::initializer_list<Knobs> settings = {{},
                                                 {.blocks = false},
                                                 {.panels = false, .blocks = false},
                                                 {.flip_prefetch = true},
                                                 {.flip_stream = true},
                                                 {.slices = false},
                                                 {.lane_scale = 0.5},
                                                 {.lane_scale = 2},
                                                 {.block_scale = 0.67},
                                                 {.block_scale = 2},
                                                 {.flip_prefetch = true, .flip_stream = true},
                                                 {.lane_scale = 0.25},
                                                 {.plain = true}};
  const Shape shape = shape_of(draft.nest.body);
  Choices choices;
  std::set<std::string> seen;
  const auto offer = [&](const Choices& written) {
    if (!written.empty() && seen.insert(text_of(written[0].draft.applied)).second) append(choices, written);
  };
  const auto wants_more = [&] { return choices.empty() || alternatives; };
  const Stmt& nest = draft.nest.body;
  const CpuMachine& machine = draft.options->cpu;
  // The shape is a summary, so the rewrites themselves have the last word on what is legal.
  for (const bool shares_cells : {true, false}) {
    if (wants_more()) offer(write_ordered_scatter(draft, shape, shares_cells));
  }
  if (const auto mapping = wants_more() ? map_shared_work(nest, shape, machine) : std::nullopt)
    offer(write_cpu_schedule(draft, shape, *mapping));
  const std::optional<Formula> formula = as_formula(nest, shape);
  for (const Knobs& knobs : settings) {
    if (wants_more())
      offer(write_cpu_schedule(draft, shape, Chooser(shape, formula, machine, knobs).choose()));
  }
  return choices;
}

}  // namespace sparloom::passes
