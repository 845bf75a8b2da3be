#include "frontend/driver/expand/accumulators.h"

#include <algorithm>

#include "frontend/driver/expand/helpers.h"
#include "frontend/driver/expand/prefix_sums.h"

namespace sparloom::driver {
namespace {

constexpr int64_t kMostHashed = 512;  // the kernels' MOST
constexpr int64_t kRun = 4096;        // the kernels' RUN
enum Tally : uint8_t { kEntries, kLongLines, kLongLinesTaken, kRuns, kLongestSorted, kTallies };

// Of the lanes that find one slot empty, the highest key takes it. The keys that are left are ranked, or if
// they are more than the lanes, go through a bitonic sort.
constexpr std::string_view kHashShortLines = R"(
kernel hash_short_lines<Key>(starts: i64[S], keys: Key[P], lines: i64, inout distinct: Key[P], inout lengths: i64[L],
                             inout long_lines: i64[Q], inout long_count: i64[1]) {
  const WARPS = 4
  const MOST = 512
  for block in 0..ceil_div(lines, WARPS) bind block.x {
    shared table: Key[WARPS, 2 * MOST]
    shared found: Key[WARPS, MOST]
    shared found_count: i32[WARPS]
    for warp in 0..WARPS bind thread.y {
      for lane in 0..32 bind thread.x {
        let line = block * WARPS + warp
        if line < lines {
          let begin = starts[line] - starts[0]
          let length = starts[line + 1] - starts[line]
          if length > MOST {
            if lane == 0 {
              let slot = fetch_add(long_count[0], 1)
              long_lines[slot] = line
            }
          } else {
            let count = min(max(length, 0), MOST)
            let bits = 5 + i64(count > 16) + i64(count > 32) + i64(count > 64) + i64(count > 128) + i64(count > 256)
            let rows = 1 << (bits - 5)
            for row in 0..rows { table[warp, 32 * row + lane] = -1 }
            if lane == 0 { found_count[warp] = 0 }
            for row in 0..ceil_div(count, 32) {
              local key: Key = select(32 * row + lane < count, keys[begin + 32 * row + lane], -1)
              local slot: i32 = i32((i64(key) * 7046029254386353131 >> (64 - bits)) & (32 * rows - 1))
              while key >= 0 {
                if table[warp, slot & (2 * MOST - 1)] < 0 { table[warp, slot & (2 * MOST - 1)] max= key }
                if table[warp, slot & (2 * MOST - 1)] == key { key = -1 }
                slot = (slot + 1) & i32(32 * rows - 1)
              }
            }
            for row in 0..rows {
              let key = table[warp, 32 * row + lane]
              if key >= 0 {
                let slot = fetch_add(found_count[warp], 1)
                found[warp, slot & (MOST - 1)] = key
              }
            }
            let kept = min(max(i64(found_count[warp]), 0), MOST)
            if kept <= 32 {
              if lane < kept {
                local rank: i32
                for other in 0..kept { rank += i32(found[warp, other] < found[warp, lane]) }
                distinct[begin + rank] = found[warp, lane]
              }
            } else {
              let levels = 6 + i64(kept > 64) + i64(kept > 128) + i64(kept > 256)
              for merged in 0..levels {
                for step in 0..merged + 1 {
                  let distance = i32(1) << i32((merged - step) & 15)
                  for row in 0..1 << (levels - 6) {
                    let pair = i32(32 * row + lane)
                    let left = (pair + (pair & -distance)) & (MOST - 1)
                    let right = select(step == 0, left ^ (2 * distance - 1), left + distance) & (MOST - 1)
                    let low = select(right < kept, found[warp, left], 0)
                    let high = select(right < kept, found[warp, right], 0)
                    if low > high { found[warp, left] = high }
                    if low > high { found[warp, right] = low }
                  }
                }
              }
              for row in 0..ceil_div(kept, 32) {
                if 32 * row + lane < kept { distinct[begin + 32 * row + lane] = found[warp, 32 * row + lane] }
              }
            }
            if lane == 0 { lengths[line] = kept }
          }
        }
      }
    }
  }
}
)";

// Each thread reads an odd number of words of the marks, so a warp's reads are in different banks. A line
// whose windows would cost more than sorting is left for that, as a list of its runs.
constexpr std::string_view kMarkLongLines = R"(
kernel mark_long_lines<Key>(starts: i64[S], keys: Key[P], long_lines: i64[Q], long_count: i64[1], blocks: i64, extent: i64,
                            inout distinct: Key[P], inout lengths: i64[L], inout runs: i64[R],
                            inout taken: i64[1], inout run_count: i64[1], inout longest: i64[1]) {
  const THREADS = 256
  const WINDOW = THREADS * 164
  const LOADS = 8
  const RUN = 4096
  for block in 0..blocks bind block.x {
    shared marks: bool[WINDOW]
    shared counts: i32[THREADS]
    shared groups: i32[16]
    shared ends: Key[2]
    shared item: i64[1]
    for t in 0..THREADS bind thread.x {
      if t == 0 { item[0] = block }
      while item[0] < long_count[0] {
        let line = long_lines[item[0]]
        if t == 0 {
          let next = fetch_add(taken[0], 1)
          item[0] = blocks + next
        }
        let begin = starts[line] - starts[0]
        let count = starts[line + 1] - starts[line]
        let rounds = ceil_div(count, LOADS * THREADS)
        local lowest: i64 = 0
        local highest: i64 = extent - 1
        if extent > WINDOW {
          local low: Key = Key(extent - 1)
          local high: Key = 0
          for round in 0..rounds {
            for at in 0..LOADS unroll {
              let key = keys[begin + min((LOADS * round + at) * THREADS + t, count - 1)]
              low = min(low, select(key >= 0, key, low))
              high = max(high, key)
            }
          }
          if t == 0 { ends[0] = low; ends[1] = high }
          ends[0] min= low
          ends[1] max= high
          lowest = ends[0]
          highest = ends[1]
        }
        let windows = (highest - lowest) / WINDOW + 1
        # In instructions: a window costs about as much as sorting 512 keys, and reads each key again.
        let is_sorted = windows > 1 and windows * (512 + count / 64) > count
        if is_sorted {
          if t == 0 {
            let slot = fetch_add(run_count[0], ceil_div(count, RUN))
            for run in 0..ceil_div(count, RUN) {
              runs[2 * (slot + run)] = line
              runs[2 * (slot + run) + 1] = run
            }
            longest[0] max= count
          }
        }
        local kept: i64 = 0
        for window in 0..select(is_sorted, 0, windows) {
          let base = lowest + window * WINDOW
          let each = min(max(4 * (ceil_div(highest + 1 - base, 4 * THREADS) | 1), 4), WINDOW / THREADS)
          for word in 0..each / 4 {
            for at in 0..4 unroll { marks[4 * (word * THREADS + t) + at] = bool(0) }
          }
          for round in 0..rounds {
            local near: Key[LOADS]
            for at in 0..LOADS unroll { near[at] = keys[begin + min((LOADS * round + at) * THREADS + t, count - 1)] - Key(base) }
            for at in 0..LOADS unroll {
              let place = near[at]
              if 0 <= place < WINDOW { marks[place] = bool(1) }
            }
          }
          local own: i32
          for word in 0..each / 4 {
            for at in 0..4 unroll { own += i32(marks[4 * (t * (each / 4) + word) + at]) }
          }
          counts[t] = own
          if t < 16 { groups[t] = i32(sum(counts[16 * t + ((q + t) & 15)] for q in 0..16)) }
          if own > 0 {
            local next: i64 = begin + kept + sum(groups[g] for g in 0..t / 16) + sum(counts[q] for q in t / 16 * 16..t)
            for at in 0..each {
              if marks[t * each + at] {
                distinct[next] = Key(base + t * each + at)
                next += 1
              }
            }
          }
          kept += sum(groups[g] for g in 0..16)
        }
        if t == 0 { lengths[line] = kept }
      }
    }
  }
}
)";

// A bitonic sort. The places beyond a run hold -1, and so end up before it.
constexpr std::string_view kSortRuns = R"(
kernel sort_runs<Key>(starts: i64[S], runs: i64[R], run_count: i64, inout keys: Key[P]) {
  const THREADS = 256
  const RUN = 4096
  for item in 0..run_count bind block.x {
    shared held: Key[RUN]
    for t in 0..THREADS bind thread.x {
      let line = runs[2 * item]
      let begin = starts[line] - starts[0] + runs[2 * item + 1] * RUN
      let count = min(starts[line + 1] - starts[0] - begin, RUN)
      let bits = 9 + i64(count > 512) + i64(count > 1024) + i64(count > 2048)
      let rows = 1 << (bits - 8)
      local own: Key[RUN / THREADS]
      for row in 0..RUN / THREADS unroll {
        own[row] = select(row * THREADS + t < count, keys[begin + row * THREADS + t], -1)
      }
      for merged in 0..bits {
        for step in 0..merged + 1 {
          let size = i32(2) << i32(merged & 15)
          let distance = i32(1) << i32((merged - step) & 15)
          for row in 0..RUN / THREADS unroll {
            if row < rows { held[row * THREADS + t] = own[row] }
          }
          for row in 0..RUN / THREADS unroll {
            if row < rows {
              let place = i32(row * THREADS + t)
              let other = held[(place ^ distance) & (RUN - 1)]
              let takes_lower = ((place & distance) == 0) == ((place & size) == 0)
              own[row] = select(takes_lower, min(own[row], other), max(own[row], other))
            }
          }
        }
      }
      for row in 0..RUN / THREADS unroll {
        let rank = row * THREADS + t - (rows * THREADS - count)
        if 0 <= rank < count { keys[begin + rank] = own[row] }
      }
    }
  }
}
)";

// A thread finds by halving where its part of the result starts in the two runs, and merges from there.
// Passes come in pairs, so a line that is done is left in `keys`.
constexpr std::string_view kMergeRuns = R"(
kernel merge_runs<Key>(starts: i64[S], runs: i64[R], run_count: i64, pass: i64, keys: Key[P], inout merged: Key[P]) {
  const EACH = 8
  const RUN = 4096
  for item in 0..run_count bind block.x {
    for t in 0..RUN / EACH bind thread.x {
      let first = starts[runs[2 * item]] - starts[0]
      let past = starts[runs[2 * item] + 1] - starts[0]
      let p = first + runs[2 * item + 1] * RUN + t * EACH
      if p < past and past - first > RUN << (pass / 2 * 2) {
        let length = RUN << pass
        let left = first + ((p - first) & -2 * length)
        let right = min(left + length, past)
        let end = min(right + length, past)
        local low: i64 = max(left, p - (end - right))
        local high: i64 = min(p, right)
        while low < high {
          let middle = (low + high) >> 1
          if keys[middle] <= keys[right + p - middle - 1] { low = middle + 1 } else { high = middle }
        }
        for at in p..min(p + EACH, past) {
          let other = right + at - low
          let is_left = other == end or (low < right and keys[low] <= keys[other])
          merged[at] = keys[select(is_left, low, other)]
          low += i64(is_left)
        }
      }
    }
  }
}
)";

// The block of a sorted line's first run takes all of it.
constexpr std::string_view kKeepDistinct = R"(
kernel keep_distinct<Key>(starts: i64[S], runs: i64[R], run_count: i64, keys: Key[P], inout distinct: Key[P],
                          inout lengths: i64[L]) {
  const THREADS = 256
  const EACH = 8
  for item in 0..run_count bind block.x {
    shared counts: i32[THREADS]
    shared groups: i32[16]
    for t in 0..THREADS bind thread.x {
      let line = runs[2 * item]
      let begin = starts[line] - starts[0]
      let end = starts[line + 1] - starts[0]
      if runs[2 * item + 1] == 0 {
        local kept: i64 = 0
        for round in 0..ceil_div(end - begin, THREADS * EACH) {
          local own: Key[EACH]
          for at in 0..EACH unroll {
            let p = begin + (round * THREADS + t) * EACH + at
            own[at] = select(p < end and (p == begin or keys[p - 1] != keys[p]), keys[p], -1)
          }
          counts[t] = i32(sum(own[at] >= 0 for at in 0..EACH))
          if t < 16 { groups[t] = i32(sum(counts[16 * t + q] for q in 0..16)) }
          local next: i64 = begin + kept + sum(groups[g] for g in 0..t / 16) + sum(counts[q] for q in t / 16 * 16..t)
          kept += sum(groups[g] for g in 0..16)
          for at in 0..EACH unroll {
            if own[at] >= 0 {
              distinct[next] = own[at]
              next += 1
            }
          }
        }
        if t == 0 { lengths[line] = kept }
      }
    }
  }
}
)";

// A warp finds the lines of its first and last entries, so that each entry has few to choose from.
constexpr std::string_view kGatherLines = R"(
kernel gather_lines<Key, Offset>(starts: i64[S], offsets: Offset[O], lines: i64, distinct: Key[P], inout indices: Key[E]) {
  const WARPS = 4
  const EACH = 16
  for block in 0..ceil_div(E, WARPS * 32 * EACH) bind block.x {
    shared bounds: i64[WARPS, 32]
    for warp in 0..WARPS bind thread.y {
      for lane in 0..32 bind thread.x {
        let first = (block * WARPS + warp) * 32 * EACH
        local low: i64 = 0
        local high: i64 = lines
        while low + 1 < high {
          let middle = (low + high) >> 1
          if offsets[middle] <= first + 32 * min(lane, EACH) { low = middle } else { high = middle }
        }
        bounds[warp, lane] = low
        for at in 0..EACH {
          let p = first + 32 * at + lane
          low = bounds[warp, at]
          high = bounds[warp, at + 1] + 1
          if p < E {
            while low + 1 < high {
              let middle = (low + high) >> 1
              if offsets[middle] <= p { low = middle } else { high = middle }
            }
            indices[p] = distinct[starts[low] - starts[0] + p - offsets[low]]
          }
        }
      }
    }
  }
}
)";

}  // namespace

Accumulators::Accumulators(const PatternJob& job, const Listed& listed, const DenseView& lengths)
    : job_(job),
      listed_(listed),
      lengths_(lengths),
      distinct_(job.scratch(job.key_type(), listed.keys.size())),
      tallies_(job.zeros(kTallies)) {
  const int64_t most_long = std::min(listed.lines, listed.candidates / (kMostHashed + 1));
  const Array long_lines = job.room(Type::i64, most_long);
  const std::vector<Argument> shared = {{"keys", listed.keys.view()},
                                        {"distinct", distinct_.view()},
                                        {"lengths", lengths},
                                        {"long_lines", long_lines.view()},
                                        {"long_count", tally(kLongLines)}};
  const auto with_shared = [&](std::vector<Argument> own) {
    own.insert(own.end(), shared.begin(), shared.end());
    return own;
  };
  run(kHashShortLines, with_shared({{"lines", listed.lines}}));
  if (most_long == 0) return;
  // About as many as fit at once, since each goes on until no line is left.
  constexpr int64_t kBlocksOfAMultiprocessor = 5;
  const int64_t most_blocks = job.compiler.target().kind == Target::Kind::sim
                                  ? 2
                                  : kBlocksOfAMultiprocessor * job.compiler.ir_options().gpu.multiprocessors;
  runs_ = job.room(Type::i64, 2 * (most_long + listed.candidates / kRun));
  run(kMarkLongLines, with_shared({{"blocks", std::min(most_long, most_blocks)},
                                   {"extent", job.extent},
                                   {"taken", tally(kLongLinesTaken)},
                                   {"runs", runs_.view()},
                                   {"run_count", tally(kRuns)},
                                   {"longest", tally(kLongestSorted)}}));
}

void Accumulators::run(std::string_view text, std::vector<Argument> arguments) const {
  arguments.emplace_back("starts", listed_.starts);
  run_helper(job_.compiler, text, {{"Key", job_.key_type()}}, arguments, job_.stream);
}

void Accumulators::sort(int64_t runs, int64_t longest) const {
  const auto on_runs = [&](std::string_view text, std::vector<Argument> arguments) {
    arguments.insert(arguments.end(), {{"runs", runs_.view()}, {"run_count", runs}});
    run(text, std::move(arguments));
  };
  std::array<DenseView, 2> arrays = {listed_.keys.view(), distinct_.view()};
  on_runs(kSortRuns, {{"keys", arrays[0]}});
  for (int64_t pass = 0; (kRun << pass) < longest || pass % 2 == 1; ++pass)
    on_runs(kMergeRuns, {{"pass", pass}, {"keys", arrays[pass % 2]}, {"merged", arrays[1 - pass % 2]}});
  on_runs(kKeepDistinct, {{"keys", arrays[0]}, {"distinct", arrays[1]}, {"lengths", lengths_}});
}

int64_t Accumulators::finish(const DenseView& offsets) {
  const auto sum_lengths = [&] {
    prefix_sums(job_, lengths_, listed_.lines, offsets, tally(kEntries));
    return job_.read(tallies_);
  };
  const std::vector<int64_t> tallies = sum_lengths();
  if (tallies[kRuns] == 0) return tallies[kEntries];
  sort(tallies[kRuns], tallies[kLongestSorted]);
  return sum_lengths()[kEntries];
}

void Accumulators::gather(const DenseView& offsets, const DenseView& indices) const {
  if (indices.shape[0] == 0) return;
  run_helper(job_.compiler, kGatherLines, {{"Key", job_.key_type()}, {"Offset", offsets.type}},
             {{"starts", listed_.starts},
              {"offsets", offsets},
              {"lines", listed_.lines},
              {"distinct", distinct_.view()},
              {"indices", indices}},
             job_.stream);
}

}  // namespace sparloom::driver
