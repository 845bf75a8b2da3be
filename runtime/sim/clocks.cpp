#include "runtime/sim/clocks.h"

#include <algorithm>
#include <bit>

namespace sparloom::sim {
namespace {

constexpr int kBlockLevel = kGroupLevels - 1;

// The level of the smallest group that holds both threads.
int common_level(int one, int other) {
  const auto differing = static_cast<unsigned>(one ^ other);
  return differing >= ir::kWarpWidth ? kBlockLevel : static_cast<int>(std::bit_width(differing));
}

int distance(const Access& one, const Access& other) {
  return one.block == other.block ? common_level(one.thread, other.thread) : kGroupLevels;
}

int group_of(int level, int thread) { return level == kBlockLevel ? 0 : thread >> level; }

std::shared_ptr<const Clocks::Releases> sorted_set(Clocks::Releases releases) {
  std::ranges::sort(releases);
  releases.erase(std::unique(releases.begin(), releases.end()), releases.end());
  return std::make_shared<const Clocks::Releases>(std::move(releases));
}

}  // namespace

int level_of_width(int width) { return common_level(0, width - 1); }

Clocks::Clocks(int threads) : acquired_(threads) {
  for (int level = 0; level < kGroupLevels; ++level)
    meetings_[level].resize(group_of(level, threads - 1) + 1);
}

// Time runs on, so the meetings of earlier blocks order nothing in this one.
void Clocks::begin_block(int64_t block) {
  block_ = block;
  if (any_acquired_) std::ranges::fill(acquired_, nullptr);
  any_acquired_ = false;
}

int64_t& Clocks::last_meeting(int level, int thread) { return meetings_[level][group_of(level, thread)]; }

std::array<int64_t, kGroupLevels> Clocks::clock_of(int thread) const {
  std::array<int64_t, kGroupLevels> known = {time_};
  int64_t latest = 0;
  for (int level = kBlockLevel; level > 0; --level) {
    latest = std::max(latest, meetings_[level][group_of(level, thread)]);
    known[level] = latest;
  }
  return known;
}

bool Clocks::orders(const Access& earlier, int thread) const {
  if (earlier.block < 0) return true;
  if (earlier.block == block_) {
    if (earlier.thread == thread) return true;
    for (int level = common_level(earlier.thread, thread); level < kGroupLevels; ++level) {
      if (earlier.time < meetings_[level][group_of(level, thread)]) return true;
    }
  }
  if (!any_acquired_ || !acquired_[thread]) return false;
  return std::ranges::any_of(std::ranges::equal_range(*acquired_[thread], earlier.block, {}, &Release::block),
                             [&](const Release& release) {
                               return earlier.time <
                                      release.known[common_level(earlier.thread, release.thread)];
                             });
}

void Clocks::barrier(int level, int first, int end) {
  last_meeting(level, first) = ++time_;
  if (!any_acquired_) return;
  Releases all;
  for (int thread = first; thread < end; ++thread) {
    const auto& own = acquired_[thread];
    if (own && (thread == first || own != acquired_[thread - 1]))
      all.insert(all.end(), own->begin(), own->end());
  }
  if (!all.empty()) std::fill(acquired_.begin() + first, acquired_.begin() + end, sorted_set(std::move(all)));
}

void Clocks::release(int thread, Releases& counter) {
  ++time_;
  counter.push_back({block_, thread, clock_of(thread)});
  if (const auto& own = acquired_[thread]) counter.insert(counter.end(), own->begin(), own->end());
}

void Clocks::acquire(int thread, Releases releases) {
  if (const auto& own = acquired_[thread]) releases.insert(releases.end(), own->begin(), own->end());
  acquired_[thread] = sorted_set(std::move(releases));
  any_acquired_ = true;
}

void CellHistory::keep(Concurrent& kept, const Access& access, const Clocks& clocks) {
  auto& [first, second] = kept;
  if (clocks.orders(second, access.thread)) second = {};
  if (clocks.orders(first, access.thread)) {
    first = access;
  } else if (!second || distance(first, access) > distance(first, second)) {
    second = access;
  }
}

const Access* CellHistory::add(const Access& access, AccessKind kind, const Clocks& clocks) {
  if (!clocks.orders(write_, access.thread)) return &write_;
  for (const Access& atomic : atomics_) {
    if (!atomic || (kind == AccessKind::Atomic && atomic.op == access.op)) continue;
    if (!clocks.orders(atomic, access.thread)) return &atomic;
    // Updates of another kind do not commute with it, so to them it is a plain write.
    if (kind == AccessKind::Atomic) write_ = atomic;
  }
  if (kind == AccessKind::Read) {
    keep(reads_, access, clocks);
    return nullptr;
  }
  for (const Access& read : reads_) {
    if (!clocks.orders(read, access.thread)) return &read;
  }
  if (kind == AccessKind::Atomic) {
    keep(atomics_, access, clocks);
  } else {
    *this = {};
    write_ = access;
  }
  return nullptr;
}

}  // namespace sparloom::sim
