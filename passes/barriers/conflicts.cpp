// Two accesses touch one cell if they agree on every axis. On one axis that means
//   second.table(b) - first.table(a) = first.terms - second.terms,
// so the right side is reduced to a few intervals, and the threads are enumerated against them.
#include "passes/barriers/conflicts.h"

#include <algorithm>

#include "passes/barriers/differences.h"
#include "passes/barriers/intervals.h"

namespace sparloom::passes::barriers {
namespace {

using namespace ir;

// Larger tables are hashes rather than addresses, and nothing is concluded from them.
constexpr Interval kTameTable = {-(int64_t{1} << 60), int64_t{1} << 60};

struct Pairing {
  const Symbol* symbol = nullptr;
  Wide first = 0, second = 0;  // its coefficients
};

std::vector<Pairing> pair_terms(const Value& first, const Value& second) {
  std::vector<Pairing> pairs;
  pairs.reserve(first.terms.size() + second.terms.size());
  for (const Term& term : first.terms) pairs.push_back({term.symbol, term.coefficient, 0});
  for (const Term& term : second.terms) {
    auto pair = std::ranges::find(pairs, term.symbol, &Pairing::symbol);
    if (pair == pairs.end()) pair = pairs.insert(pair, {term.symbol, 0, 0});
    pair->second = term.coefficient;
  }
  return pairs;
}

void add_same(Differences& sum, const Pairing& pair) {
  sum.add(pair.first - pair.second, pair.symbol->range);
}

void add_unrelated(Differences& sum, const Pairing& pair) {
  sum.add(pair.first, pair.symbol->range);
  sum.add(-pair.second, pair.symbol->range);
}

// The symbol is greater at the second access by one of `steps`.
void add_advanced(Differences& sum, const Pairing& pair, const Interval& steps) {
  add_same(sum, pair);
  sum.add(-pair.second, steps);
}

void add_cycles(Differences& sum, const std::vector<Pairing>& pairs, const Interval& steps) {
  std::vector<Wide> offsets;
  for (int64_t step = steps.low; step <= std::min(steps.high, steps.low + kCycleLength - 1); ++step) {
    for (int iteration = 0; iteration < kCycleLength; ++iteration) {
      int64_t offset = 0;
      for (const auto& [symbol, first, second] : pairs) {
        offset = static_cast<int64_t>(offset + first * symbol->cycle[iteration] -
                                      second * symbol->cycle[(iteration + step) % kCycleLength]);
      }
      offsets.push_back(offset);
    }
  }
  sum.add_one_of(offsets);
}

// first.terms - second.terms, for two threads whose width is at most `width`.
Differences within_block(const Value& first, const Value& second, const Timing& timing, int width) {
  const Interval steps = {timing.distance, timing.distance == 1 ? 1 : timing.most_trips - 1};
  Differences sum;
  std::map<int, std::vector<Pairing>> cycles;
  for (const Pairing& pair : pair_terms(first, second)) {
    const Symbol& symbol = *pair.symbol;
    const bool same = symbol.depth <= timing.same_depth && symbol.width >= width;
    const bool advanced = timing.distance > 0 && symbol.depth == timing.same_depth + 1;
    if (!symbol.cycle.empty() && (same || advanced)) {
      cycles[symbol.depth].push_back(pair);
    } else if (same) {
      add_same(sum, pair);
    } else if (advanced && symbol.is_counter) {
      add_advanced(sum, pair, steps);
    } else {
      add_unrelated(sum, pair);
    }
  }
  for (const auto& [depth, pairs] : cycles)
    add_cycles(sum, pairs, depth > timing.same_depth ? steps : Interval{0, 0});
  return sum;
}

// The values of second.table(b) - first.table(a), or nothing if they are too large to reason about.
std::optional<Interval> window_of(const Value& first, const Value& second) {
  const Interval& a = first.table->range;
  const Interval& b = second.table->range;
  if (!kTameTable.contains(a) || !kTameTable.contains(b)) return std::nullopt;
  return Interval{b.low - a.high, b.high - a.low};
}

// Finds the threads of the second access that may agree on one axis with a thread of the first.
class AxisMatch {
 public:
  AxisMatch(const Table& first, const Table& second, const Threads& active, std::vector<Interval> differences)
      : first_(&first), differences_(std::move(differences)), below_(1) {
    std::vector<std::pair<int64_t, int>> order;
    for (int thread = 0; thread < std::ssize(second.values); ++thread) {
      if (active[thread] || second.is_constant()) order.emplace_back(second.at(thread), thread);
    }
    std::ranges::sort(order);
    below_.reserve(order.size() + 1);
    for (const auto& [value, thread] : order) {
      if (values_.empty() || values_.back() != value) {
        values_.push_back(value);
        below_.push_back(below_.back());
      }
      below_.back().set(thread);
    }
    if (second.is_constant()) below_.back() = active;
  }

  Threads partners_of(int thread) const {
    const int64_t own = first_->at(thread);
    Threads partners;
    for (const Interval& difference : differences_) {
      const auto low = std::lower_bound(values_.begin(), values_.end(), own + difference.low);
      const auto high = std::upper_bound(low, values_.end(), own + difference.high);
      if (low != high) partners |= below_[high - values_.begin()] ^ below_[low - values_.begin()];
    }
    return partners;
  }

 private:
  const Table* first_;
  std::vector<Interval> differences_;
  std::vector<int64_t> values_;  // of the second table, ordered
  std::vector<Threads> below_;   // the threads with a value before each of them
};

Threads group_of(int thread, int width) { return ~Threads() >> (kBlockWidth - width) << (thread & -width); }

// Nothing if the accesses differ on some axis whatever the threads.
std::optional<std::vector<AxisMatch>> match_axes(const Access& first, const Access& second,
                                                 const Timing& timing, int width) {
  std::vector<std::pair<size_t, std::vector<Interval>>> telling;
  for (size_t axis = 0; axis < first.indices.size(); ++axis) {
    const auto window = window_of(first.indices[axis], second.indices[axis]);
    if (!window) continue;
    auto differences = within_block(first.indices[axis], second.indices[axis], timing, width).within(*window);
    if (differences.empty()) return std::nullopt;
    if (differences.front() != *window) telling.emplace_back(axis, std::move(differences));
  }
  std::vector<AxisMatch> axes;
  axes.reserve(telling.size());
  for (auto& [axis, differences] : telling) {
    axes.emplace_back(*first.indices[axis].table, *second.indices[axis].table, second.threads,
                      std::move(differences));
  }
  return axes;
}

// Among the threads whose width is over `floor` and at most `ceiling`.
Conflict widest_between(const Access& first, const Access& second, const Timing& timing, int floor,
                        int ceiling) {
  Conflict widest;
  const auto axes = match_axes(first, second, timing, ceiling);
  for (int a = 0; axes && a < kBlockWidth && floor < ceiling && widest.width <= kWarpWidth; ++a) {
    if (!first.threads[a]) continue;
    Threads partners = second.threads & ~group_of(a, floor);
    for (const AxisMatch& axis : *axes) partners &= axis.partners_of(a);
    if (partners.none()) continue;
    for (int b = a & -ceiling; b < (a & -ceiling) + ceiling; ++b) {
      if (!partners[b] || width_between(a, b) <= floor) continue;
      floor = width_between(a, b);
      widest = {floor, a, b};
    }
  }
  return widest;
}

// Whether two blocks that differ in `place`, and agree in `same`, must differ in this index.
bool separates_blocks(const Value& first, const Value& second, const Symbol* place, Causes same) {
  const auto window = window_of(first, second);
  if (!window) return false;
  const int64_t furthest = place->range.high - place->range.low;
  for (const Interval steps : {Interval{1, furthest}, Interval{-furthest, -1}}) {
    Differences sum;
    for (const Pairing& pair : pair_terms(first, second)) {
      if (pair.symbol == place) {
        add_advanced(sum, pair, steps);
      } else if (pair.symbol->width == kBlockWidth && (pair.symbol->causes & ~same).none()) {
        add_same(sum, pair);
      } else {
        add_unrelated(sum, pair);
      }
    }
    if (!sum.within(*window).empty()) return false;
  }
  return true;
}

// Whether the accesses never share a cell, in whichever blocks they run.
bool never_meet(const Access& first, const Access& second) {
  for (size_t axis = 0; axis < first.indices.size(); ++axis) {
    const Interval a = first.indices[axis].range().value_or(Interval());
    const Interval b = second.indices[axis].range().value_or(Interval());
    if (a.high < b.low || b.high < a.low) return true;
  }
  return first.threads.none() || second.threads.none();
}

bool includes(const std::vector<Value>& all, const std::vector<Value>& some) {
  return std::ranges::all_of(some,
                             [&](const Value& value) { return std::ranges::find(all, value) != all.end(); });
}

std::vector<int64_t> cell_of(const Access& access, int thread) {
  std::vector<int64_t> cell;
  cell.reserve(access.indices.size());
  for (const Value& index : access.indices) cell.push_back(index.table->at(thread));
  return cell;
}

}  // namespace

Conflict widest_conflict(const Access& first, const Access& second, const Timing& timing, int excluded) {
  // A symbol cancels only between threads that agree on it, so each of the symbols' widths is a case.
  std::set<int, std::greater<>> floors = {excluded};
  for (const Value& index : first.indices) {
    for (const Term& term : index.terms) {
      if (term.symbol->depth <= timing.same_depth) floors.insert(std::max(term.symbol->width, excluded));
    }
  }
  int ceiling = kBlockWidth;
  for (const int floor : floors) {
    if (floor == ceiling) continue;
    Conflict conflict = widest_between(first, second, timing, floor, ceiling);
    if (conflict.width > kWarpWidth) conflict.width = kBlockWidth;
    if (conflict.width > 1) return conflict;
    ceiling = floor;
  }
  return {};
}

bool may_meet(const Access& first, const Access& second, const Timing& timing) {
  const auto axes = match_axes(first, second, timing, kBlockWidth);
  for (int thread = 0; axes && thread < kBlockWidth; ++thread) {
    if (!first.threads[thread]) continue;
    Threads partners = second.threads;
    for (const AxisMatch& axis : *axes) partners &= axis.partners_of(thread);
    if (partners.any()) return true;
  }
  return false;
}

bool blocks_may_conflict(const Outline& outline, const Access& first, const Access& second) {
  if (never_meet(first, second)) return false;
  const auto& first_block = outline.arm_of(first.node).guard.block;
  const auto& second_block = outline.arm_of(second.node).guard.block;
  Causes same;
  // One axis of the grid may be told apart only once another is known to be the same.
  for (int round = 0; round < 3; ++round) {
    for (size_t axis = 0; axis < 3; ++axis) {
      const Value& place = first_block[axis];
      if (place != second_block[axis]) return true;
      if (place.constant()) same.set(axis);
      for (size_t index = 0; index < first.indices.size() && !same[axis]; ++index) {
        same[axis] =
            separates_blocks(first.indices[index], second.indices[index], place.terms[0].symbol, same);
      }
    }
  }
  return same.count() < 3;
}

std::optional<Conflict> certain_conflict(const Access& first, const Guard& first_guard, const Access& second,
                                         const Guard& second_guard, bool different_blocks) {
  const bool first_is_stricter = includes(first_guard.undecided, second_guard.undecided);
  if (!first_is_stricter && !includes(second_guard.undecided, first_guard.undecided)) return std::nullopt;
  // The width over which all that is unknown is equal.
  int width = least_width((first_is_stricter ? first_guard : second_guard).undecided);
  for (size_t axis = 0; axis < first.indices.size(); ++axis) {
    if (first.indices[axis].terms != second.indices[axis].terms) return std::nullopt;
    for (const Term& term : first.indices[axis].terms) width = std::min(width, term.symbol->width);
  }
  std::map<std::pair<int, std::vector<int64_t>>, int> owners;
  for (int a = 0; a < kBlockWidth; ++a) {
    if (first.threads[a]) owners.try_emplace({a / width, cell_of(first, a)}, a);
  }
  for (int b = 0; b < kBlockWidth; ++b) {
    if (!second.threads[b]) continue;
    const auto owner = owners.find({b / width, cell_of(second, b)});
    if (owner == owners.end() || (owner->second == b && !different_blocks)) continue;
    return Conflict{width_between(owner->second, b), owner->second, b};
  }
  return std::nullopt;
}

}  // namespace sparloom::passes::barriers
