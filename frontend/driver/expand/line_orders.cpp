#include "frontend/driver/expand/line_orders.h"

#include <algorithm>

#include "frontend/driver/call/transfer.h"
#include "frontend/driver/expand/answers.h"
#include "frontend/driver/expand/helpers.h"
#include "frontend/driver/expand/patterns.h"

namespace sparloom::driver {
namespace {

constexpr int64_t kShortLine = 12;
// Fewer would not fill a GPU even with a warp each. The simulator's inputs are small.
constexpr int64_t kManyLines = 4096;
constexpr int64_t kManySimulatedLines = 5;

// The cells of `found`.
enum Count : uint8_t { kFalls, kInvalid, kLong, kCounts };

constexpr std::string_view kListDisorder = R"(
kernel find_disorder<At>(at: At[R, E], inout found: i64[3]) {
  let axis[p] = argmax(at[a, p - 1] != at[a, p] for a)
  found[0] = sum(at[axis[p], p - 1] >= at[axis[p], p] for p in 1..E)
})";

// A coordinate may fall only where a line starts, so those falls are taken off again.
constexpr std::string_view kLinesDisorder = R"(
kernel find_disorder<Offset, At>(offsets: Offset[O], at: At[E], extent: i64, short: i64, inout found: i64[3]) {
  const EACH = 4
  for block in 0..ceil_div(max(E, O), 256 * EACH) bind block.x {
    shared counts: i32[3]
    for t in 0..256 bind thread.x {
      let L = O - 1
      local falls: i32
      local is_invalid: bool
      local is_long: bool
      for turn in 0..EACH unroll {
        let p = (block * EACH + turn) * 256 + t
        if p < E and not (0 <= at[p] < extent) { is_invalid = bool(1) }
        falls += i32(0 < p < E and at[p - 1] >= at[p])
        if p <= L {
          let begin = i64(offsets[p])
          let end = select(p < L, i64(offsets[p + 1]), E)
          if not (0 <= begin <= end) { is_invalid = bool(1) }
          if p < L and end - begin > short { is_long = bool(1) }
          falls -= i32(p < L and 0 < begin < min(end, E) and at[begin - 1] >= at[begin])
        }
      }
      if t < 3 { counts[t] = 0 }
      if falls != 0 { counts[0] += falls }
      if is_invalid { counts[1] += 1 }
      if is_long { counts[2] += 1 }
      if t < 3 and counts[t] != 0 { found[t] += counts[t] }
    }
  }
})";

// The host counts in the same way, since a loop for each line would be mispredicted.
template <class Index>
bool rise_in_lines(const DenseView& offsets, std::span<const Index> indices, int64_t extent) {
  const int64_t first = integer_at(offsets, 0);
  const int64_t last = integer_at(offsets, offsets.shape[0] - 1);
  if (first < 0 || last < first || last > std::ssize(indices)) return false;
  int64_t falls = 0;
  auto highest = first < last ? static_cast<uint64_t>(indices[first]) : 0;
  for (int64_t at = first + 1; at < last; ++at) {
    falls += indices[at - 1] >= indices[at];
    highest = std::max(highest, static_cast<uint64_t>(indices[at]));
  }
  for (int64_t line = 1, begin = first; line < offsets.shape[0]; ++line) {
    const int64_t end = integer_at(offsets, line);
    if (end < begin || end > last) return false;
    if (first < begin && begin < end) falls -= indices[begin - 1] >= indices[begin];
    begin = end;
  }
  return falls == 0 && (first == last || highest < static_cast<uint64_t>(extent));
}

bool list_rises(const DenseView& coordinates) {
  const auto at = [&](int64_t axis, int64_t entry) {
    return integer_at(coordinates, axis * coordinates.strides[0] + entry * coordinates.strides[1]);
  };
  for (int64_t entry = 1; entry < coordinates.shape[1]; ++entry) {
    int64_t axis = 0;
    while (axis + 1 < coordinates.shape[0] && at(axis, entry - 1) == at(axis, entry)) ++axis;
    if (at(axis, entry - 1) >= at(axis, entry)) return false;
  }
  return true;
}

class Inspector {
 public:
  Inspector(Compiler& compiler, const Binding& binding) : compiler_(compiler), binding_(binding) {}

  // The simulator runs the same kernels as a GPU, though its arguments are on the host.
  bool takes_a_launch(int parameter) const {
    const Bound& bound = binding_.parameters[parameter];
    if (!bound.given || (is_list(parameter) && bound.offsets.shape[1] == 0)) return false;
    return !bound.offsets.device.is_host() || is_simulated();
  }

  LineOrder on_host(int parameter) const {
    const Bound& bound = binding_.parameters[parameter];
    if (!bound.given) return {};
    if (is_list(parameter)) return {list_rises(bound.offsets)};
    const auto rise = [&]<class Index>(const Index* indices) {
      return rise_in_lines<Index>(bound.offsets, {indices, static_cast<size_t>(bound.indices.shape[0])},
                                  extent_of(parameter));
    };
    LineOrder order = {bound.indices.type == Type::i32
                           ? rise(static_cast<const int32_t*>(bound.indices.data))
                           : rise(static_cast<const int64_t*>(bound.indices.data))};
    // Only a GPU's kernels ask this. Their arguments are on the host when they are explained.
    order.has_many_short_lines =
        compiler_.target().kind != Target::Kind::cpu && order.is_sorted && has_many_lines(parameter);
    for (int64_t line = 1; order.has_many_short_lines && line < bound.offsets.shape[0]; ++line)
      order.has_many_short_lines =
          integer_at(bound.offsets, line) - integer_at(bound.offsets, line - 1) <= kShortLine;
    return order;
  }

  std::map<int, LineOrder> on_gpu(const std::set<int>& parameters, Stream stream) const {
    require_waiting(compiler_, stream);
    const PatternJob job = {compiler_, stream};
    const Array cells = job.zeros(int64_t{kCounts} * compiler_.signature().count());
    std::map<int, int64_t> first_cells;
    for (const int parameter : parameters) {
      const int twin =
          *std::ranges::find_if(parameters, [&](int other) { return have_one_pattern(other, parameter); });
      first_cells[parameter] = int64_t{kCounts} * twin;
      if (twin == parameter) launch(parameter, stretch_in(cells, first_cells[parameter], kCounts), stream);
    }
    const std::vector<int64_t> counts = job.read(cells);
    std::map<int, LineOrder> orders;
    for (const auto& [parameter, first] : first_cells) {
      const bool is_sorted = counts[first + kFalls] == 0 && counts[first + kInvalid] == 0;
      orders[parameter] = {is_sorted, is_sorted && counts[first + kLong] == 0 && has_many_lines(parameter)};
    }
    return orders;
  }

 private:
  bool is_simulated() const { return compiler_.target().kind == Target::Kind::sim; }
  bool is_list(int parameter) const { return compiler_.signature().parameters[parameter].axes != 2; }

  bool has_many_lines(int parameter) const {
    return !is_list(parameter) && binding_.parameters[parameter].offsets.shape[0] >
                                      (is_simulated() ? kManySimulatedLines : kManyLines);
  }

  int64_t extent_of(int parameter) const {
    const Bound& bound = binding_.parameters[parameter];
    return compiler_.signature().parameters[parameter].format == Format::csc ? bound.rows : bound.columns;
  }

  bool have_one_pattern(int first, int second) const {
    const auto same = [&](const DenseView Bound::* part) {
      const DenseView& left = binding_.parameters[first].*part;
      const DenseView& right = binding_.parameters[second].*part;
      return left.data == right.data && left.type == right.type && left.shape == right.shape;
    };
    return first == second || (!is_list(first) && !is_list(second) && same(&Bound::offsets) &&
                               same(&Bound::indices) && extent_of(first) == extent_of(second));
  }

  void launch(int parameter, const DenseView& found, Stream stream) const {
    const Bound& bound = binding_.parameters[parameter];
    if (is_list(parameter)) {
      run_helper(compiler_, kListDisorder, {{"At", bound.offsets.type}},
                 {{"at", bound.offsets}, {"found", found}}, stream);
    } else {
      run_helper(compiler_, kLinesDisorder, {{"Offset", bound.offsets.type}, {"At", bound.indices.type}},
                 {{"offsets", bound.offsets},
                  {"at", bound.indices},
                  {"extent", extent_of(parameter)},
                  {"short", kShortLine},
                  {"found", found}},
                 stream);
    }
  }

  Compiler& compiler_;
  const Binding& binding_;
};

}  // namespace

std::map<int, LineOrder> line_orders(Compiler& compiler, const Binding& binding, int parameter,
                                     std::set<int> likely, Stream stream) {
  const Inspector inspector(compiler, binding);
  if (!inspector.takes_a_launch(parameter)) return {{parameter, inspector.on_host(parameter)}};
  std::erase_if(likely, [&](int other) { return !inspector.takes_a_launch(other); });
  likely.insert(parameter);
  return inspector.on_gpu(likely, stream);
}

}  // namespace sparloom::driver
