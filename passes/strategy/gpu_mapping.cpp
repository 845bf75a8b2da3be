// The automatic mapping.
#include "passes/strategy/gpu_mapping.h"

#include <algorithm>

#include "ir/build.h"
#include "passes/analysis/loops.h"
#include "passes/strategy/gpu_reductions.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// Of L2: what is gathered must be this large before tiles of columns pay, if each fetches some of it again.
constexpr double kShareThatRepaysRefetching = 1.5;

// Whether the nested reduction gives the same for every iteration of the axis.
bool is_common_along(const Axis& nested, const Axis& axis) {
  return !nested.result_varies_with.contains(axis.var);
}

void divide_axes(const Shape& shape, GpuMapping& mapping) {
  for (size_t at = 0; at < shape.free.size(); ++at)
    (is_row(shape, shape.free[at]) ? mapping.rows : mapping.columns).push_back(at);
  if (mapping.columns.empty()) return;
  const auto traffic = [&](size_t at) { return shape.traffic_along(shape.free[at]); };
  const auto best = std::min_element(mapping.columns.rbegin(), mapping.columns.rend(),
                                     [&](size_t a, size_t b) { return traffic(a) < traffic(b); });
  std::rotate(best.base() - 1, best.base(), mapping.columns.end());
  const bool columns_share = std::ranges::any_of(shape.outer_nested, [&](const Axis& nested) {
    return std::ranges::any_of(mapping.columns,
                               [&](size_t at) { return is_common_along(nested, shape.free[at]); });
  });
  if (shape.reduction && shape.reduction->extent > 1 && !columns_share &&
      shape.traffic_along(*shape.reduction) < traffic(mapping.columns.back())) {
    mapping.rows.insert(mapping.rows.end(), mapping.columns.begin(), mapping.columns.end());
    mapping.columns.clear();
    std::ranges::sort(mapping.rows);
  } else if (const Axis& last = shape.free[mapping.columns.back()];
             mapping.rows.empty() && last.extent >= (shape.is_mostly_idle ? kWarpWidth : kSmallBlock) &&
             !as_integer(last.bounds.end)) {
    // Fusing would cost each thread a division by an extent that is not constant.
    mapping.rows.assign(mapping.columns.begin(), mapping.columns.end() - 1);
    mapping.columns.erase(mapping.columns.begin(), mapping.columns.end() - 1);
  }
}

bool takes_wide_atomics(const Shape& shape, const Axis& axis, const GpuMachine& machine) {
  constexpr int kFirstWithThem = 90;
  const auto allows_them = [&](const Operand& operand) {
    return !operand.is_store ||
           (operand.along(axis) == Stride::Unit && operand.buffer->alignment == kAccessBytes &&
            operand.buffer->strides.empty());
  };
  return shape.has_atomics && shape.adds_in_fours && machine.architecture >= kFirstWithThem &&
         shape.vector_width(axis, kWordsInAnAccess) == kWordsInAnAccess &&
         std::ranges::all_of(shape.operands, allows_them);
}

// The widest access to halves leaves a small matrix with few threads, each of which has a long chain of work.
bool needs_more_threads(const Shape& shape, double columns, int vector, const GpuMachine& machine) {
  constexpr double kBusyShare = 8;  // entries for each thread that the GPU holds
  if (vector <= kWordsInAnAccess || !is_plain_walk(shape)) return false;
  const double load = shape.points() / vector / threads_held(machine);
  return load < 1 && (columns / vector < kLanesInASector ||
                      load * static_cast<double>(shape.reduction->extent) < kBusyShare);
}

void choose_columns(const Shape& shape, const GpuMachine& machine, GpuMapping& mapping) {
  const Axis& contiguous = shape.free[mapping.columns.back()];
  const double columns = extent_of(shape, mapping.columns);
  mapping.vector = vector_along_columns(shape, contiguous, machine);
  if (needs_more_threads(shape, columns, mapping.vector, machine)) mapping.vector = kWordsInAnAccess;
  if (shape.sweep) {
    // Only more threads can hide the waits of a loop in order.
    while (mapping.vector > 1 && 2 * shape.points() / mapping.vector < threads_held(machine))
      mapping.vector /= 2;
    mapping.column_lanes =
        power_of_two(columns / mapping.vector, 1, mapping.rows.empty() ? kSmallBlock : kWarpWidth);
    return;
  }
  if (mapping.rows.empty()) {
    // With few points, threads matter more than wide accesses.
    if (shape.reduction && !shape.can_cut && !shape.can_part && shape.points() < threads_held(machine))
      mapping.vector = 1;
    mapping.threads = kLargeBlock;
    mapping.column_lanes = power_of_two(columns / mapping.vector, 1, mapping.threads);
    // With many, a thread that has no wide access takes as much in several.
    if (!shape.reduction && mapping.vector == 1 && columns > kWordsInAnAccess * threads_held(machine))
      mapping.column_repeats = kWordsInAnAccess;
    return;
  }
  const int64_t narrow = narrow_tile_lanes(mapping.vector);
  // So little is merged that one tile suits any width, and calls of different widths then share the code.
  if (shape.is_mostly_idle) {
    mapping.column_lanes = power_of_two(columns / mapping.vector, 1, narrow);
    return;
  }
  // On short lines the loads that find an entry cost the most, so a thread takes all of a few columns.
  if (mapping.vector == 1 && mapping.columns.size() == 1 && columns <= kLanesInASector && shape.reduction &&
      shape.reduction->extent < kWideLoadsInFlight &&
      extent_of(shape, mapping.rows) > threads_held(machine)) {
    mapping.column_repeats = contiguous.extent;
    return;
  }
  if (mapping.vector < kWordsInAnAccess && columns > kWarpWidth / 2.0) {
    // Rows that allow no wide access get the same from each thread in narrow ones.
    mapping.column_lanes = columns > 2 * kWarpWidth ? kWarpWidth : kWarpWidth / 2;
    mapping.column_repeats =
        std::min<int64_t>(parts_of(static_cast<int64_t>(columns), mapping.vector * mapping.column_lanes),
                          kWordsInAnAccess / mapping.vector);
    return;
  }
  // A narrow tile of columns may keep in L2 what all the columns would not. But lines of even length tend to
  // come from meshes, whose neighbours are close together anyway.
  const double column_bytes =
      shape.reduction ? gathered_bytes_per_column(shape, *shape.reduction, contiguous) : 0;
  // Each tile would fetch again a short row that is gathered for all the columns alike, so then the operand
  // must be larger for tiles to pay.
  const auto is_common = [&](const Operand& operand) {
    return operand.along(*shape.reduction) == Stride::Gathered && operand.along(contiguous) != Stride::Unit &&
           operand.indices.size() > 1 && operand.bytes() / operand.extent(0) <= 2 * kSectorBytes;
  };
  const bool refetches = column_bytes > 0 && std::ranges::any_of(shape.operands, is_common);
  const bool tiles_help =
      is_uneven(shape) &&
      narrow_tiles_keep(column_bytes, columns, mapping.vector,
                        refetches ? kShareThatRepaysRefetching : kNearShareOfCache, machine);
  // It also puts more lines on a multiprocessor, where they may share what they gather.
  const bool shares_more = columns_recur(shape) && shape.points() / mapping.vector > threads_held(machine);
  mapping.column_lanes =
      power_of_two(columns / mapping.vector, 1, tiles_help || shares_more ? narrow : kWarpWidth);
}

// A reduction inside the nest's own, such as a score, may be the same for all the columns. Then a thread
// takes them all if they are few, and otherwise their lanes share its terms.
void share_nested_reductions(const Shape& shape, GpuMapping& mapping) {
  const Axis& column = shape.free[mapping.columns.back()];
  const auto is_common = [&](const Axis& nested) { return is_common_along(nested, column); };
  if (shape.outer_nested.empty() || !std::ranges::all_of(shape.outer_nested, is_common) ||
      as_integer(column.bounds.step) != 1)
    return;
  const Expr extent = trip_count(column.bounds);
  if (mapping.columns.size() == 1 && as_integer(extent).value_or(kNoLimit) <= kWordsInAnAccess) {
    mapping.column_lanes = 1;
    mapping.column_repeats = column.extent / mapping.vector;
    return;
  }
  int64_t team = power_of_two(static_cast<double>(column.extent) / mapping.vector, 1, kWarpWidth);
  for (const Axis& nested : shape.outer_nested)
    team = power_of_two(static_cast<double>(nested.extent) / vector_along_nested(shape, nested), 1, team);
  if (team == 1) return;
  mapping.team = team;
  mapping.column_repeats = 1;
  mapping.column_lanes = std::max(mapping.column_lanes, team);
}

// With no loop of its own, a thread would wait out each row's chain of loads for one access, and the GPU
// could not start blocks as fast as they end.
void give_threads_several_rows(const Shape& shape, const GpuMachine& machine, GpuMapping& mapping) {
  if (mapping.rows.empty() || shape.reduction || shape.sweep || has_deeper_loops(shape)) return;
  const double waves =
      shape.points() / mapping.vector / static_cast<double>(mapping.column_repeats) / threads_held(machine);
  int64_t bytes = 0;  // that a thread loads for each row
  for (const Operand& operand : shape.operands) {
    if (!operand.is_store && operand.along(shape.free[mapping.columns.back()]) != Stride::None)
      bytes += operand.element_bytes() * mapping.vector * mapping.column_repeats;
  }
  for (int64_t rows = 2; rows <= kWideLoadsInFlight; rows *= 2) {
    if (static_cast<double>(rows) <= waves && rows * bytes <= kLoadsInFlight * kAccessBytes)
      mapping.row_repeats = rows;
  }
}

// Tiles that do not divide the columns leave lanes idle, and narrow ones then straddle cache lines. With rows
// enough to fill the GPU, threads do better to run on from one row into the next.
void run_rows_together(const Shape& shape, const GpuMachine& machine, GpuMapping& mapping) {
  if (mapping.rows.empty() || mapping.columns.size() != 1 || mapping.vector == 1 ||
      mapping.column_lanes < kLanesInASector || mapping.reduction_lanes > 1 || mapping.team > 1 ||
      has_deeper_loops(shape) || !shape.beside.empty() || shape.is_mostly_idle ||
      shape.points() / mapping.vector < threads_held(machine))
    return;
  const Axis& column = shape.free[mapping.columns[0]];
  const int64_t tile = mapping.vector * mapping.column_lanes * mapping.column_repeats;
  const double gathered =
      gathered_bytes_per_column(shape, *shape.reduction, column) * static_cast<double>(column.extent);
  // A wider row loses little in its last tile, and rows that meet in their columns share a narrow one. Nor do
  // idle lanes matter to a nest that waits for memory.
  if (column.extent > 2L * kWarpWidth * mapping.vector || columns_recur(shape) ||
      Ranges().divisor(trip_count(column.bounds)) % tile == 0 ||
      gathered > static_cast<double>(machine.l2_bytes) * kShareThatRepaysRefetching)
    return;
  mapping.flat = true;
  mapping.column_lanes = mapping.threads = kSmallBlock;
  mapping.column_repeats = 1;
}

// Where a store is contiguous along one axis and a load along the other, threads lie along the first, and
// each takes a whole sector of the second.
std::optional<GpuMapping> transposing_mapping(const Shape& shape) {
  if (shape.reduction || shape.free.size() != 2 ||
      std::ranges::min(shape.free, {}, &Axis::extent).extent < 2 * kLanesInASector)
    return std::nullopt;
  const auto any_along = [&](bool is_store, size_t axis) {
    return std::ranges::any_of(shape.operands, [&](const Operand& operand) {
      return operand.is_store == is_store && operand.along(shape.free[axis]) == Stride::Unit &&
             operand.along(shape.free[1 - axis]) == Stride::Other;
    });
  };
  const size_t column = any_along(true, 0) ? 0 : 1;
  if (!any_along(true, column) || !any_along(false, 1 - column)) return std::nullopt;
  return GpuMapping{.rows = {1 - column},
                    .columns = {column},
                    .column_lanes = kWarpWidth,
                    .row_repeats = kLanesInASector,
                    .threads = kLargeBlock};
}

}  // namespace

bool is_among(const std::vector<Axis>& axes, const Axis& axis) {
  return std::ranges::count(axes, axis.var, &Axis::var) > 0;
}

bool has_deeper_loops(const Shape& shape) {
  return shape.inner_reductions.size() + shape.inner_free.size() > shape.beside.size();
}

int widest_vector(const Shape& shape, const Axis& axis) {
  constexpr int kLargestVector = 8;  // each element needs registers for its state
  // An atomic takes one element, so neighbouring threads should take neighbouring ones.
  if (shape.has_atomics) return 1;
  const Operand* heaviest = nullptr;
  for (const Operand& operand : shape.operands) {
    if (operand.along(axis) != Stride::Unit) continue;
    const auto rank = [](const Operand& each) { return std::pair(each.count, -each.element_bytes()); };
    if (heaviest == nullptr || rank(operand) > rank(*heaviest)) heaviest = &operand;
  }
  return heaviest != nullptr
             ? shape.vector_width(axis, std::min(kAccessBytes / heaviest->element_bytes(), kLargestVector))
             : 1;
}

int vector_along_columns(const Shape& shape, const Axis& axis, const GpuMachine& machine) {
  return takes_wide_atomics(shape, axis, machine) ? kWordsInAnAccess : widest_vector(shape, axis);
}

int vector_along_nested(const Shape& shape, const Axis& nested) {
  return is_among(shape.nested, nested) ? widest_vector(shape, nested) : 1;
}

int64_t narrow_tile_lanes(int vector) { return std::max<int64_t>(kWarpWidth / vector, kLanesInASector); }

double gathered_bytes_per_column(const Shape& shape, const Axis& walk, const Axis& column) {
  double bytes = 0;
  for (const Operand& operand : shape.operands) {
    if (operand.along(walk) != Stride::Gathered || operand.along(column) != Stride::Unit) continue;
    double rows = operand.element_bytes();
    for (size_t axis = 0; axis < operand.gathered.size(); ++axis) {
      if (operand.gathered[axis]) rows *= operand.extent(axis);
    }
    bytes += rows;
  }
  return bytes;
}

bool narrow_tiles_keep(double column_bytes, double columns, int vector, double share,
                       const GpuMachine& machine) {
  const auto cache = static_cast<double>(machine.l2_bytes);
  return column_bytes * columns > cache * share &&
         column_bytes * static_cast<double>(narrow_tile_lanes(vector) * vector) < cache;
}

double extent_of(const Shape& shape, const std::vector<size_t>& axes) {
  double count = 1;
  for (const size_t at : axes) count *= static_cast<double>(shape.free[at].extent);
  return count;
}

bool is_row(const Shape& shape, const Axis& axis) {
  if (!shape.reduction || shape.reduction->is_static) return false;
  if (&axis == shape.line_axis()) return true;
  return std::ranges::any_of(shape.operands, [&](const Operand& operand) {
    return operand.in_reduction && operand.along(*shape.reduction) == Stride::Unit &&
           operand.along(axis) == Stride::Gathered;
  });
}

std::set<Buffer> read_once(const Shape& shape) {
  std::set<Buffer> in_order;
  std::set<Buffer> others;
  for (const Operand& operand : shape.operands) {
    const bool follows_walk =
        operand.in_reduction && shape.reduction->walk && operand.along(*shape.reduction) == Stride::Unit;
    const bool follows_points = !shape.reduction && std::ranges::count(operand.gathered, true) == 0 &&
                                std::ranges::none_of(shape.free, [&](const Axis& axis) {
                                  return operand.along(axis) == Stride::None;
                                });
    (!operand.is_store && (follows_walk || follows_points) ? in_order : others).insert(operand.buffer);
  }
  std::erase_if(in_order, [&](const Buffer& buffer) { return others.contains(buffer); });
  return in_order;
}

GpuMapping choose_mapping(const Shape& shape, const GpuMachine& machine) {
  if (const auto mapping = transposing_mapping(shape)) return *mapping;
  GpuMapping mapping;
  divide_axes(shape, mapping);
  if (!mapping.columns.empty()) {
    choose_columns(shape, machine, mapping);
    share_nested_reductions(shape, mapping);
    give_threads_several_rows(shape, machine, mapping);
  }
  if (shape.reduction) {
    map_reduction(shape, machine, mapping);
    run_rows_together(shape, machine, mapping);
  }
  if (shape.sweep) mapping.batch = mapping.vector > 1 ? kWideLoadsInFlight : kLoadsInFlight;
  return mapping;
}

}  // namespace sparloom::passes
