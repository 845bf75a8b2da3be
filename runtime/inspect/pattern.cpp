#include "runtime/inspect/pattern.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace sparloom::inspect {
namespace {

constexpr size_t kScanBlock = 1024;

// The first position whose value is negative or at least `limit`, else the size.
template <class T>
size_t first_outside(std::span<const T> values, int64_t limit) {
  const auto last = static_cast<T>(std::min<int64_t>(limit - 1, std::numeric_limits<T>::max()));
  size_t at = 0;
  // A block of constant length with no early exit is vectorised. A bad value leaves the sign bit set.
  for (; at + kScanBlock <= values.size(); at += kScanBlock) {
    using Bits = std::make_unsigned_t<T>;
    const T* block = values.data() + at;
    Bits signs = 0;
    for (size_t lane = 0; lane < kScanBlock; ++lane) {
      const auto value = static_cast<Bits>(block[lane]);
      signs |= value | (static_cast<Bits>(last) - value);
    }
    if (static_cast<T>(signs) < 0) break;
  }
  while (at < values.size() && values[at] >= 0 && values[at] <= last) ++at;
  return at;
}

template <class T>
bool never_falls(std::span<const T> values) {
  size_t at = 0;
  T falls = 0;
  for (; at + kScanBlock < values.size(); at += kScanBlock) {
    const T* block = values.data() + at;
    for (size_t lane = 0; lane < kScanBlock; ++lane) falls |= block[lane + 1] < block[lane] ? 1 : 0;
  }
  return falls == 0 && std::ranges::is_sorted(values.subspan(at));
}

}  // namespace

const Integers& Pattern::indices() {
  if (!indices_) indices_ = fetch_indices_(0, description_.length);
  return *indices_;
}

Integers Pattern::indices_between(int64_t begin, int64_t end) const {
  if (!indices_) return fetch_indices_(begin, end);
  const void* first = indices_->visit([&](auto values) -> const void* { return values.data() + begin; });
  return {indices_->type(), end - begin, first, indices_->owner()};
}

void Pattern::validate_offsets() const {
  if (!is_compressed()) {
    validate_coordinates(offsets_, 0, "rows");
    return;
  }
  const auto is_sound = [&](auto values) {
    return values.front() >= 0 && values.back() <= description_.length && never_falls(values);
  };
  if (offsets_.size() > 0 && offsets_.visit(is_sound)) return;
  int64_t previous = 0;
  for (int64_t at = 0; at < offsets_.size(); ++at) {
    const int64_t offset = offsets_[at];
    if (offset < previous || offset > description_.length) {
      const std::string fault = offset > description_.length
                                    ? fmt::format("past the end of its {} entries", description_.length)
                                : at == 0 ? "which is negative"
                                          : fmt::format("below the {} before it", previous);
      throw ir::UserError(ir::ErrorKind::Data, description_.span,
                          fmt::format("'{}' has bad offsets: position {} holds {}, {}", description_.name, at,
                                      offset, fault));
    }
    previous = offset;
  }
}

void Pattern::validate_indices() { validate_coordinates(indices(), index_axis(), "indices"); }

void Pattern::validate_coordinates(const Integers& coordinates, int axis, std::string_view array) const {
  const int64_t bad = coordinates.visit([&](auto values) {
    return begin() +
           static_cast<int64_t>(first_outside(values.subspan(begin(), end() - begin()), extent(axis)));
  });
  if (bad == end()) return;
  throw ir::UserError(
      ir::ErrorKind::Data, description_.span,
      fmt::format("index out of range: '{}' has {} {}, but position {} of its {} holds {}", description_.name,
                  extent(axis), axis == 0 ? "rows" : "columns", bad, array, coordinates[bad]));
}

const Integers& Pattern::line_offsets(int axis) {
  if (is_native(axis)) return offsets_;
  std::optional<Integers>& known = grouped_offsets_.at(axis);
  if (known) return *known;

  const int64_t lines = extent(ir::axis_across(axis));
  const Integers& line_of = axis == index_axis() ? offsets_ : indices();
  Integers starts(description_.length <= INT32_MAX ? ir::Type::I32 : ir::Type::I64, lines + 1);
  starts.fill(0, lines + 1, 0);
  for (int64_t at = begin(), stop = end(); at < stop; ++at) {
    const int64_t next = line_of[at] + 1;
    starts.set(next, starts[next] + 1);
  }
  for (int64_t line = 0; line < lines; ++line) starts.set(line + 1, starts[line + 1] + starts[line]);
  return known.emplace(std::move(starts));
}

ir::LineStatistics Pattern::statistics(int axis) {
  const Integers& starts = line_offsets(axis);
  const int64_t lines = starts.size() - 1;
  ir::LineStatistics result;
  result.cover_all = begin() == 0 && end() == description_.length;
  if (lines == 0) return result;
  const double mean = static_cast<double>(end() - begin()) / static_cast<double>(lines);
  // Whole numbers, because a chain of float additions would take several times as long.
  unsigned __int128 squares = 0;
  starts.visit([&](auto values) {
    int64_t longest = 0;
    int64_t empty = 0;
    for (int64_t line = 0; line < lines; ++line) {
      const auto length = static_cast<uint64_t>(values[line + 1] - values[line]);
      longest = std::max(longest, static_cast<int64_t>(length));
      empty += length == 0 ? 1 : 0;
      squares += static_cast<unsigned __int128>(length) * length;
    }
    result.longest = longest;
    result.empty = empty;
  });
  result.deviation =
      std::sqrt(std::max(static_cast<double>(squares) / static_cast<double>(lines) - mean * mean, 0.0));
  return result;
}

}  // namespace sparloom::inspect
