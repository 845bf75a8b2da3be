#include "passes/strategy/gpu_mapping.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "ir/build.h"
#include "passes/analysis/ranges.h"

namespace sparloom::passes {
namespace {

using namespace ir;

constexpr int kAccessBytes = 16;
constexpr int kMostChanges = 2;             // to the automatic mapping, in one candidate for the tuner
constexpr int64_t kResidentThreads = 2048;  // on one multiprocessor

int widest_vector(const Shape& shape, const Axis& axis) {
  // An atomic takes one element, so neighbouring threads should take neighbouring ones.
  if (shape.has_atomics) return 1;
  const Access* heaviest = nullptr;
  for (const Access& access : shape.accesses) {
    if (access.along(axis) != Stride::Unit) continue;
    const auto rank = [](const Access& each) { return std::pair(each.count, -each.element_bytes()); };
    if (heaviest == nullptr || rank(access) > rank(*heaviest)) heaviest = &access;
  }
  return heaviest != nullptr ? shape.vector_width(axis, std::min(kAccessBytes / heaviest->element_bytes(), 8))
                             : 1;
}

double extent_of(const Shape& shape, const std::vector<size_t>& axes) {
  double count = 1;
  for (const size_t at : axes) count *= static_cast<double>(shape.free[at].extent);
  return count;
}

// Whether the reduction's bounds change along the axis.
bool is_row(const Shape& shape, const Axis& axis) {
  if (!shape.reduction || shape.reduction->is_static) return false;
  if (shape.reduction->walk && as_var(shape.reduction->walk->line) == axis.var) return true;
  return std::ranges::any_of(shape.accesses, [&](const Access& access) {
    return access.in_reduction && access.along(*shape.reduction) == Stride::Unit &&
           access.along(axis) == Stride::Gathered;
  });
}

void divide_axes(const Shape& shape, GpuMapping& mapping) {
  for (size_t at = 0; at < shape.free.size(); ++at)
    (is_row(shape, shape.free[at]) ? mapping.rows : mapping.columns).push_back(at);
  if (mapping.columns.empty()) return;
  const auto traffic = [&](size_t at) { return shape.traffic_along(shape.free[at]); };
  const auto best = std::min_element(mapping.columns.rbegin(), mapping.columns.rend(),
                                     [&](size_t a, size_t b) { return traffic(a) < traffic(b); });
  std::rotate(best.base() - 1, best.base(), mapping.columns.end());
  if (shape.reduction && shape.reduction->extent > 1 &&
      shape.traffic_along(*shape.reduction) < traffic(mapping.columns.back())) {
    mapping.rows.insert(mapping.rows.end(), mapping.columns.begin(), mapping.columns.end());
    mapping.columns.clear();
    std::ranges::sort(mapping.rows);
  } else if (const Axis& last = shape.free[mapping.columns.back()];
             mapping.rows.empty() && last.extent >= 128 && !as_integer(last.bounds.end)) {
    // Fusing would cost each thread a division by an extent that is not constant.
    mapping.rows.assign(mapping.columns.begin(), mapping.columns.end() - 1);
    mapping.columns.erase(mapping.columns.begin(), mapping.columns.end() - 1);
  }
}

// The bytes of the operands that the reduction gathers, for each column.
double gathered_bytes_per_column(const Shape& shape, const Axis& column, const Compilation& compilation) {
  double bytes = 0;
  for (const Access& access : shape.accesses) {
    if (!shape.reduction || access.along(*shape.reduction) != Stride::Gathered ||
        access.along(column) != Stride::Unit)
      continue;
    double rows = access.element_bytes();
    for (size_t axis = 0; axis < access.gathered.size(); ++axis) {
      if (access.gathered[axis])
        rows *= static_cast<double>(compilation.estimate(access.buffer->shape[axis]));
    }
    bytes += rows;
  }
  return bytes;
}

bool is_uneven(const Shape& shape) {
  if (!shape.reduction || !shape.reduction->walk) return true;
  const auto& statistics = shape.reduction->walk->grouping.statistics;
  return !statistics || statistics->deviation > static_cast<double>(shape.reduction->extent) / 2;
}

// The arrays that are read in order, beside one that is gathered.
std::set<std::string> read_once(const Shape& shape) {
  std::set<std::string> in_order;
  std::set<std::string> others;
  for (const Access& access : shape.accesses) {
    const bool follows_walk =
        access.in_reduction && shape.reduction->walk && access.along(*shape.reduction) == Stride::Unit;
    const bool follows_points = !shape.reduction && std::ranges::count(access.gathered, true) == 0 &&
                                std::ranges::none_of(shape.free, [&](const Axis& axis) {
                                  return access.along(axis) == Stride::None;
                                });
    (!access.is_store && (follows_walk || follows_points) ? in_order : others).insert(access.buffer->name);
  }
  std::erase_if(in_order, [&](const std::string& name) { return others.contains(name); });
  return in_order;
}

void choose_columns(const Shape& shape, const Compilation& compilation, GpuMapping& mapping) {
  const Axis& contiguous = shape.free[mapping.columns.back()];
  const double columns = extent_of(shape, mapping.columns);
  const double filled = static_cast<double>(compilation.options.gpu.multiprocessors) * kResidentThreads;
  mapping.vector = widest_vector(shape, contiguous);
  if (mapping.rows.empty()) {
    // With few points, threads matter more than wide accesses.
    if (shape.reduction && !shape.can_cut && shape.points() < filled) mapping.vector = 1;
    mapping.threads = 256;
    mapping.column_lanes = power_of_two(columns / mapping.vector, 1, mapping.threads);
    if (!shape.reduction && mapping.vector == 1 && columns > 4 * filled) mapping.column_repeats = 4;
    return;
  }
  const int64_t narrow = std::max(32 / mapping.vector, 8);
  const double tile_bytes = gathered_bytes_per_column(shape, contiguous, compilation);
  const auto cache = static_cast<double>(compilation.options.gpu.l2_bytes);
  // Lines of even length tend to come from meshes, whose neighbours are close together anyway.
  const bool tiles_fit = is_uneven(shape) && tile_bytes * columns > cache / 2 &&
                         tile_bytes * static_cast<double>(narrow * mapping.vector) < cache;
  mapping.column_lanes = power_of_two(columns / mapping.vector, 1, tiles_fit ? narrow : 32);
  if (mapping.vector < 4 && columns > 16) {
    mapping.column_lanes = columns > 64 * mapping.vector ? 32 : 16;
    mapping.column_repeats = std::min<int64_t>(
        static_cast<int64_t>(std::ceil(columns / mapping.vector / static_cast<double>(mapping.column_lanes))),
        4 / mapping.vector);
  }
}

// The threads that the mapping starts for each lane of the reduction, as a share of those that the GPU holds.
double load_of(const Shape& shape, const Compilation& compilation, const GpuMapping& mapping) {
  return shape.points() / mapping.vector /
         static_cast<double>(mapping.column_repeats * compilation.options.gpu.multiprocessors *
                             kResidentThreads);
}

bool can_share_among_lanes(const Shape& shape, const GpuMapping& mapping) {
  return mapping.columns.empty() || (mapping.column_lanes <= 8 && shape.inner_free.empty());
}

// For a reduction that is as long for every point, or whose length is unknown.
void choose_for_range(const Shape& shape, const Compilation& compilation, GpuMapping& mapping) {
  constexpr double kMostPieces = 128;  // because the last merges alone
  const auto length = static_cast<double>(shape.reduction->extent);
  const double load = load_of(shape, compilation, mapping);
  const bool is_leaf = shape.inner_reductions.empty();
  if (can_share_among_lanes(shape, mapping) && mapping.column_lanes < 8) {
    mapping.reduction_vector =
        mapping.columns.empty() && is_leaf ? widest_vector(shape, *shape.reduction) : 1;
    const double accesses = length / mapping.reduction_vector;
    const bool takes_block = shape.points() < 64 && mapping.column_lanes == 1;
    mapping.reduction_lanes = power_of_two(std::max(accesses / 4, std::min(accesses, 8.0)), 1,
                                           takes_block ? 512 : kWarpWidth / mapping.column_lanes);
    mapping.threads = std::max(mapping.threads, mapping.reduction_lanes);
    mapping.batch = is_leaf ? 4 : 1;
    if (mapping.columns.empty() && is_leaf && load > 0.25) {
      // A short reduction gives a thread too little to do for what starting it costs.
      mapping.row_repeats = power_of_two(4 * static_cast<double>(mapping.reduction_lanes) / accesses, 2, 4);
      mapping.threads = std::max<int64_t>(mapping.threads, 256);
    }
  }
  if (mapping.rows.empty() && mapping.column_lanes >= 8 && is_leaf && shape.inner_free.empty() &&
      length >= 4096) {
    mapping.column_lanes = std::min<int64_t>(mapping.column_lanes, kWarpWidth);
    mapping.reduction_lanes = power_of_two(0.25 / (load * kMostPieces), 1, 16);
    mapping.threads = mapping.column_lanes * mapping.reduction_lanes;
  }
  const auto lanes = static_cast<double>(mapping.reduction_lanes);
  const double pieces =
      std::min({1 / (load * lanes), length / lanes / mapping.reduction_vector / 4, kMostPieces});
  if (shape.can_cut && pieces >= 4) mapping.limit = power_of_two(length / pieces, 16, 1 << 30);
}

// The partial states of all the pieces should take less memory than the matrix and the result.
int64_t shortest_affordable_piece(const Shape& shape, const Compilation& compilation) {
  const Grouping& grouping = shape.reduction->walk->grouping;
  const auto entries = static_cast<double>(compilation.estimate(grouping.entries));
  const double result_bytes = shape.points() * shape.state_bytes;
  double matrix_bytes = 0;
  for (const Access& access : shape.accesses) {
    if (access.in_reduction && access.along(*shape.reduction) == Stride::Unit)
      matrix_bytes += entries * access.element_bytes();
  }
  const double line_bytes =
      result_bytes / static_cast<double>(std::max<int64_t>(compilation.estimate(grouping.lines), 1));
  return power_of_two(1.5 * entries * line_bytes / (matrix_bytes + result_bytes), 1, 1 << 20);
}

// A small matrix takes as long as its longest chain of loads, which lanes and pieces shorten. A large one
// takes as long as its bytes, and there both only add work.
void choose_for_walk(const Shape& shape, const Compilation& compilation, GpuMapping& mapping) {
  constexpr double kLoadsThatCuttingCosts = 32;  // in the time to publish partial states and merge them
  const Grouping& grouping = shape.reduction->walk->grouping;
  const auto length = static_cast<double>(shape.reduction->extent);
  const auto longest = static_cast<double>(grouping.statistics ? grouping.statistics->longest
                                                               : compilation.estimate(grouping.entries));
  const double load = load_of(shape, compilation, mapping);
  const double share = length * load;  // of the entries, for each resident thread
  const bool uneven = is_uneven(shape);
  const bool is_narrow = mapping.column_lanes < 8;
  if (can_share_among_lanes(shape, mapping)) {
    const double for_chain = std::min(grouping.statistics ? longest / 8 : length, 1 / load);
    const double wanted =
        is_narrow ? std::max(length / (uneven ? 2 : 8) / static_cast<double>(mapping.column_lanes), for_chain)
        : length >= 6 && share < 20 ? std::min(for_chain, 2.0)
                                    : 1;
    mapping.reduction_lanes = power_of_two(wanted, 1, kWarpWidth / mapping.column_lanes);
  }
  if (!is_narrow && !uneven && load > 2) mapping.batch = std::min<int64_t>(mapping.batch, 4);
  if (!uneven && load > 2) mapping.threads = 256;
  mapping.aligned = mapping.reduction_lanes == 1 && length >= 48 && mapping.batch >= 4;
  if (!shape.can_cut) return;

  // A thread's share of the work bounds a useful piece from above, and the merge of the longest line from
  // below.
  const auto lanes = static_cast<double>(mapping.reduction_lanes);
  const double balanced = grouping.statistics ? std::sqrt(longest) / 2 : 32;
  const double shortest = std::max(16 * lanes, !uneven ? 64.0 : static_cast<double>(mapping.column_lanes));
  const int64_t most = power_of_two(std::max({128.0, 4 * length, shortest}), 1, 4096);
  mapping.limit = power_of_two(
      std::max({share * lanes * (uneven ? 1 : 4), balanced * std::min(lanes, 2.0), shortest}), 16, most);
  mapping.limit = std::max(mapping.limit, shortest_affordable_piece(shape, compilation));
  if (grouping.inspected && uneven && !is_narrow) {
    mapping.window = 1 << 30;
  } else if (longest <= static_cast<double>(mapping.limit) + kLoadsThatCuttingCosts * lanes) {
    mapping.limit = 0;
  }
}

void choose_reduction(const Shape& shape, const Compilation& compilation, GpuMapping& mapping) {
  const bool is_wide = mapping.column_repeats > 1 || mapping.vector > 4;
  mapping.batch = !shape.inner_reductions.empty()                                        ? 1
                  : is_wide || (shape.reduction->extent < 4 && !mapping.columns.empty()) ? 4
                                                                                         : 8;
  (shape.reduction->walk ? choose_for_walk : choose_for_range)(shape, compilation, mapping);
}

// Where a store is contiguous along one axis and a load along the other, threads lie along the first, and
// each takes a whole sector of the second.
std::optional<GpuMapping> transposing_mapping(const Shape& shape) {
  constexpr int64_t kSectorElements = 8;
  if (shape.reduction || shape.free.size() != 2 ||
      std::ranges::min(shape.free, {}, &Axis::extent).extent < 2 * kSectorElements)
    return std::nullopt;
  const auto any_along = [&](bool is_store, size_t axis) {
    return std::ranges::any_of(shape.accesses, [&](const Access& access) {
      return access.is_store == is_store && access.along(shape.free[axis]) == Stride::Unit &&
             access.along(shape.free[1 - axis]) == Stride::Other;
    });
  };
  const size_t column = any_along(true, 0) ? 0 : 1;
  if (!any_along(true, column) || !any_along(false, 1 - column)) return std::nullopt;
  return GpuMapping{.rows = {1 - column},
                    .columns = {column},
                    .column_lanes = kWarpWidth,
                    .row_repeats = kSectorElements,
                    .threads = 256};
}

std::vector<std::string> names_of(const Shape& shape, const std::vector<size_t>& axes) {
  std::vector<std::string> names;
  names.reserve(axes.size());
  for (const size_t at : axes) names.push_back(shape.free[at].name);
  return names;
}

std::string describe(const Shape& shape, const GpuMapping& mapping) {
  std::string reason;
  const auto say = [&](const std::string& part) { reason += (reason.empty() ? "" : "; ") + part; };
  if (!mapping.columns.empty()) {
    say(fmt::format("{} threads lie along {}, which touches the least memory, {} at a time",
                    mapping.column_lanes, shape.free[mapping.columns.back()].name,
                    mapping.vector * mapping.column_repeats));
  }
  if (mapping.reduction_lanes > 1)
    say(fmt::format("{} lanes share the reduction over {}, about {} long", mapping.reduction_lanes,
                    shape.reduction->name, shape.reduction->extent));
  if (mapping.limit > 0)
    say(fmt::format("pieces of at most {} keep the threads evenly loaded{}", mapping.limit,
                    mapping.window > 0 ? ", longest first" : ""));
  if (!mapping.panel.empty())
    say(fmt::format("a panel of {} fits in shared memory, where {} rows gather from it", mapping.panel,
                    mapping.panel_rows));
  if (mapping.batch > 1) say(fmt::format("{} loads are in flight", mapping.batch));
  return reason.empty() ? "a thread for each point" : reason;
}

void write_reduction(ScheduleWriter& writer, const Axis& reduction, const GpuMapping& mapping) {
  if (mapping.aligned && mapping.reduction_lanes == 1) {
    writer.apply("experimental.align", reduction.name, {4});
    writer.apply("vector",
                 writer.split(reduction.name, mapping.batch, reduction.name, "batch", "next").inner);
    return;
  }
  const auto wide = writer.split(reduction.name, mapping.reduction_vector, reduction.name, "group", "item");
  if (mapping.reduction_lanes > 1)
    writer.apply("lanes", wide.outer, {mapping.reduction_lanes, writer.fresh(reduction.name + "_lane")});
  writer.apply("vector", wide.inner);
  const auto exact = as_integer(reduction.bounds.end);
  const int64_t round = mapping.reduction_vector * mapping.reduction_lanes;
  if (exact && as_integer(reduction.bounds.begin) == 0 && mapping.limit == 0 && *exact % round == 0 &&
      *exact / round <= mapping.batch) {
    writer.apply("unroll", wide.outer);
  } else {
    writer.apply("unroll", writer.split(wide.outer, mapping.batch, reduction.name, "batch", "next").inner);
  }
}

}  // namespace

GpuMapping choose_mapping(const Shape& shape, const Compilation& compilation) {
  if (const auto mapping = transposing_mapping(shape)) return *mapping;
  GpuMapping mapping;
  divide_axes(shape, mapping);
  if (!mapping.columns.empty()) choose_columns(shape, compilation, mapping);
  if (shape.reduction) choose_reduction(shape, compilation, mapping);
  return mapping;
}

PanelMappings panel_mappings(const Shape& shape, const Compilation& compilation) {
  const GpuMachine& machine = compilation.options.gpu;
  const auto operand = std::ranges::find_if(shape.accesses, [&](const Access& access) {
    return !access.is_store && access.in_reduction == shape.reduction.has_value() &&
           access.gathered.size() == 2 && access.gathered[0] != access.gathered[1];
  });
  if (operand == shape.accesses.end() || shape.free.size() != 2 || !shape.inner_reductions.empty()) return {};
  const size_t gathered = operand->gathered[0] ? 0 : 1;
  const size_t column =
      std::ranges::find(shape.free, as_var(operand->indices[1 - gathered]), &Axis::var) - shape.free.begin();
  if (column == shape.free.size() || is_row(shape, shape.free[column])) return {};
  const int64_t lines = Ranges().interval(operand->buffer->shape[gathered]).high;
  const int64_t most = machine.shared_bytes / operand->element_bytes() / std::max<int64_t>(lines, 1) -
                       kAccessBytes / operand->element_bytes();
  const int64_t columns = shape.free[column].extent;
  const int64_t rows = shape.free[1 - column].extent;

  PanelMappings result;
  for (int64_t strip = 128; strip >= (shape.reduction ? 32 : 8); strip /= 2) {
    if (strip > most || strip >= 2 * columns) continue;
    GpuMapping mapping = {
        .rows = {1 - column}, .columns = {column}, .threads = kBlockWidth, .panel = operand->buffer->name};
    const int64_t tiles = (columns + strip - 1) / strip;
    const int64_t blocks = std::max<int64_t>(machine.multiprocessors / tiles, 1);
    mapping.panel_rows = (rows + blocks - 1) / blocks;
    mapping.vector = std::min(widest_vector(shape, shape.free[column]), shape.reduction ? 4 : 2);
    mapping.column_lanes = std::min<int64_t>(strip / mapping.vector, mapping.vector == 4 ? 8 : kWarpWidth);
    mapping.column_repeats = strip / mapping.vector / mapping.column_lanes;
    mapping.row_repeats = shape.reduction ? 1 : 8;
    mapping.batch = 4;
    mapping.streams = !shape.reduction;
    mapping.aligned = shape.reduction && shape.reduction->walk && shape.reduction->extent >= 16;
    if (result.mappings.empty()) {
      // Lanes that would each touch a sector of their own gain far more than those that read whole rows.
      const double reuse =
          static_cast<double>(mapping.panel_rows) * operand->count / static_cast<double>(lines);
      const auto& statistics = shape.reduction && shape.reduction->walk
                                   ? shape.reduction->walk->grouping.statistics
                                   : std::nullopt;
      const bool is_even = !statistics || statistics->longest <= 4 * shape.reduction->extent + 32;
      const bool fills_machine =
          tiles * rows * mapping.column_lanes * 2 >= machine.multiprocessors * mapping.threads;
      const bool others_coalesce =
          shape.reduction || std::ranges::all_of(shape.accesses, [&](const Access& access) {
            return &access == &*operand || access.along(shape.free[column]) != Stride::Other;
          });
      result.pays = is_even && fills_machine && others_coalesce &&
                    reuse >= (operand->along(shape.free[column]) == Stride::Unit ? 16 : 0.5);
    }
    result.mappings.push_back(mapping);
    for (const auto& change : std::vector<std::function<void(GpuMapping&)>>{
             [](GpuMapping& other) {
               other.batch = 8, other.row_repeats = std::min<int64_t>(other.row_repeats, 4);
             },
             [](GpuMapping& other) {
               other.aligned = !other.aligned, other.row_repeats *= other.row_repeats > 1 ? 2 : 1;
             },
             [](GpuMapping& other) { other.threads /= 2; },
             [](GpuMapping& other) { other.streams = !other.streams; }}) {
      change(result.mappings.emplace_back(mapping));
    }
  }
  return result;
}

std::vector<GpuMapping> nearby_mappings(const GpuMapping& best, const Shape& shape) {
  std::vector<std::pair<int, GpuMapping>> found = {{0, best}};  // each with its number of changes
  const auto vary = [&](auto GpuMapping::* field, const std::vector<int64_t>& values) {
    for (size_t at = 0, count = found.size(); at < count; ++at) {
      for (const int64_t value : values) {
        auto [changes, other] = found[at];
        other.*field = static_cast<std::remove_reference_t<decltype(other.*field)>>(value);
        if (other.limit == 0) other.window = 0;
        if (other.reduction_lanes > 1) other.aligned = false;
        const int64_t lanes = other.column_lanes * other.reduction_lanes;
        if (changes < kMostChanges && lanes > 0 && lanes <= other.threads &&
            std::ranges::count(found, other, &std::pair<int, GpuMapping>::second) == 0)
          found.emplace_back(changes + 1, other);
      }
    }
  };
  const double columns = extent_of(shape, best.columns) / best.vector;
  if (!best.rows.empty() && best.column_repeats == 1 && columns > 8)
    vary(&GpuMapping::column_lanes, {8, power_of_two(columns, 8, 32), 16});
  if (best.rows.empty() && !shape.reduction) vary(&GpuMapping::column_repeats, {1, 2, 4, 8});
  if (shape.reduction) {
    const bool walks = shape.reduction->walk.has_value();
    if (best.columns.empty() || best.column_lanes <= 8)
      vary(&GpuMapping::reduction_lanes, {best.reduction_lanes * 2, best.reduction_lanes / 2,
                                          std::min<int64_t>(best.reduction_lanes * 4, 32)});
    if (shape.can_cut && (walks || best.limit > 0)) {
      const int64_t limit = best.limit > 0
                                ? best.limit
                                : power_of_two(static_cast<double>(shape.reduction->extent), 16, 1 << 20);
      vary(&GpuMapping::limit, {limit, limit * 2, std::max<int64_t>(limit / 2, 8), limit * 4, 0});
      if (walks) vary(&GpuMapping::window, {0, 512, 1 << 30});
    } else if (best.columns.empty() && shape.reduction->is_static) {
      vary(&GpuMapping::row_repeats, {1, 2, 4, 8});
    }
    if (best.batch > 1) vary(&GpuMapping::batch, {4, 8});
    if (walks && shape.reduction->extent >= 12 && best.batch > 1) vary(&GpuMapping::aligned, {0, 1});
  }
  if (!best.rows.empty() && best.threads <= 256) vary(&GpuMapping::threads, {128, 256, 512});
  if (!read_once(shape).empty()) vary(&GpuMapping::streams, {0, 1});
  std::ranges::stable_sort(found, {}, &std::pair<int, GpuMapping>::first);
  std::vector<GpuMapping> others;
  for (size_t at = 1; at < found.size(); ++at) others.push_back(found[at].second);
  return others;
}

Choice write_mapping(ScheduleWriter writer, const Shape& shape, const GpuMapping& mapping) {
  std::vector<std::string> rows = names_of(shape, mapping.rows);
  std::vector<std::string> columns = names_of(shape, mapping.columns);
  std::string slices;  // the pieces of a reduction that is the same for every point
  if (mapping.limit > 0) {
    const std::string piece = writer.fresh("piece");
    std::vector<Rewrite::Argument> arguments = {mapping.limit, piece};
    if (mapping.window > 0) arguments.emplace_back(mapping.window);
    writer.apply("pieces", shape.reduction->name, arguments);
    if (shape.reduction->walk) {
      std::ranges::replace(
          rows, std::ranges::find(shape.free, as_var(shape.reduction->walk->line), &Axis::var)->name, piece);
    } else {
      slices = piece;
    }
  }
  std::vector<size_t> order = mapping.rows;
  order.insert(order.end(), mapping.columns.begin(), mapping.columns.end());
  if (!std::ranges::is_sorted(order)) {
    std::vector<std::string> names = rows;
    names.insert(names.end(), columns.begin(), columns.end());
    writer.reorder(names);
  }
  std::string items;
  const std::string column_stem = columns.empty() ? "" : columns.back();
  if (!columns.empty()) {
    const auto parts = writer.split(columns.back(), mapping.vector, column_stem, "group", "item");
    columns.back() = parts.outer;
    items = parts.inner;
  }
  const std::string row = writer.fuse(rows);
  const std::string column = writer.fuse(columns);
  const auto tiles = writer.split(column, mapping.column_lanes * mapping.column_repeats, column_stem, "tile",
                                  mapping.column_repeats > 1 ? "part" : "lane");
  const auto lanes = mapping.column_repeats > 1
                         ? writer.split(tiles.inner, mapping.column_lanes, column_stem, "repeat", "lane")
                         : ScheduleWriter::Parts{"", tiles.inner};
  const int64_t slots =
      std::clamp<int64_t>(mapping.threads / mapping.column_lanes / mapping.reduction_lanes, 1,
                          mapping.reduction_lanes > 1 && !lanes.inner.empty() ? 64 : kBlockWidth);
  const int64_t round_rows = slots * mapping.row_repeats;
  const auto shares = mapping.panel.empty()
                          ? ScheduleWriter::Parts{"", row}
                          : writer.split(row, (mapping.panel_rows + round_rows - 1) / round_rows * round_rows,
                                         row, "block", "share");
  const auto blocks = writer.split(shares.inner, round_rows, row, mapping.panel.empty() ? "block" : "round",
                                   mapping.row_repeats > 1 ? "part" : "slot");
  const std::string block = mapping.panel.empty() ? blocks.outer : shares.outer;
  const auto slot = mapping.row_repeats > 1
                        ? writer.split(blocks.inner, mapping.row_repeats, row, "slot", "repeat")
                        : ScheduleWriter::Parts{blocks.inner, ""};
  if (!row.empty() || mapping.column_repeats > 1)
    writer.reorder(
        {tiles.outer, shares.outer, blocks.outer, slot.outer, lanes.inner, slot.inner, lanes.outer, items});

  const auto bind_in_turn = [&](std::string_view level, const std::vector<std::string>& loops, char axis) {
    for (const std::string& name : loops) {
      if (!name.empty()) writer.apply("bind", name, {fmt::format("{}.{}", level, axis++)});
    }
  };
  bind_in_turn("block", {block, tiles.outer, slices}, 'x');
  bind_in_turn("thread", {lanes.inner, slot.outer}, mapping.reduction_lanes > 1 ? 'y' : 'x');
  writer.apply("unroll", slot.inner);
  writer.apply("unroll", lanes.outer);
  writer.apply("vector", items);
  if (shape.reduction) write_reduction(writer, *shape.reduction, mapping);
  writer.apply("stage", mapping.panel, {"shared", block});
  for (const std::string& name : mapping.streams ? read_once(shape) : std::set<std::string>())
    writer.apply("experimental.stream", name);
  return {writer.schedule(), describe(shape, mapping)};
}

}  // namespace sparloom::passes
