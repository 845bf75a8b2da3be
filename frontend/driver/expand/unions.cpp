// The union of sorted patterns, two at a time. A CPU merges each line. On a GPU each entry has a thread,
// which finds its rank in the other pattern's line, so no line's length matters.
#include <algorithm>

#include "frontend/driver/call/transfer.h"
#include "frontend/driver/expand/helpers.h"
#include "frontend/driver/expand/host_runs.h"
#include "frontend/driver/expand/prefix_sums.h"

namespace sparloom::driver {
namespace {

struct Operand {
  DenseView offsets, indices;
};

// For each entry of the second pattern, the place in the first where it is or would go. Its arrays may be
// longer than its lines.
constexpr std::string_view kRankSecond = R"(
kernel rank_second<OffsetA, KeyA, OffsetB, KeyB>(a_offsets: OffsetA[O], a: KeyA[A], b_offsets: OffsetB[O],
                                                 b: KeyB[B], inout places: OffsetA[P], inout is_new: u8[P],
                                                 inout first_entries: i64[1]) {
  for block in 0..B / 256 + 1 bind block.x {
    for t in 0..256 bind thread.x {
      let q = block * 256 + t
      let L = O - 1
      if q == 0 { first_entries[q] = a_offsets[L] - a_offsets[0] }
      local found: bool = bool(1)
      if b_offsets[0] <= q < b_offsets[L] {
        local line: i64 = 0
        local past: i64 = L
        while line + 1 < past {
          let middle = (line + past) >> 1
          if b_offsets[middle] <= q { line = middle } else { past = middle }
        }
        local low: i64 = a_offsets[line]
        local high: i64 = a_offsets[line + 1]
        while low < high {
          let middle = (low + high) >> 1
          if a[middle] < b[q] { low = middle + 1 } else { high = middle }
        }
        places[q] = low
        found = low < a_offsets[line + 1] and a[low] == b[q]
      }
      if q < B { is_new[q] = u8(not found) }
    }
  }
}
)";

// An entry follows the first pattern's earlier entries, and the second's earlier new ones.
constexpr std::string_view kPlaceBoth = R"(
kernel place_both<OffsetA, KeyA, OffsetB, KeyB, Offset, Key>(
    a_offsets: OffsetA[O], a: KeyA[A], b_offsets: OffsetB[O], b: KeyB[B], places: OffsetA[P], is_new: u8[P],
    new_before: OffsetB[P], inout offsets: Offset[O], inout indices: Key[E]) {
  for block in 0..ceil_div(max(max(A, B), O), 256) bind block.x {
    for t in 0..256 bind thread.x {
      let p = block * 256 + t
      let L = O - 1
      let origin = i64(a_offsets[0])
      if p <= L { offsets[p] = Offset(a_offsets[p] - origin + new_before[b_offsets[p]]) }
      if p < B and is_new[p] != 0 { indices[places[p] - origin + new_before[p]] = Key(b[p]) }
      if origin <= p < a_offsets[L] {
        local line: i64 = 0
        local past: i64 = L
        while line + 1 < past {
          let middle = (line + past) >> 1
          if a_offsets[middle] <= p { line = middle } else { past = middle }
        }
        local low: i64 = b_offsets[line]
        local high: i64 = b_offsets[line + 1]
        while low < high {
          let middle = (low + high) >> 1
          if b[middle] < a[p] { low = middle + 1 } else { high = middle }
        }
        indices[p - origin + new_before[low]] = Key(a[p])
      }
    }
  }
}
)";

Lines united_on_gpu(const PatternJob& job, const Operand& first, const Operand& second) {
  const int64_t count = second.indices.shape[0];
  const Array places = job.room(first.offsets.type, count);
  const Array is_new = job.room(Type::u8, count);
  const Array new_before = job.room(second.offsets.type, count);
  const Array totals = job.scratch(Type::i64, 2);
  std::map<std::string, Type> types = {{"OffsetA", first.offsets.type},
                                       {"KeyA", first.indices.type},
                                       {"OffsetB", second.offsets.type},
                                       {"KeyB", second.indices.type}};
  std::vector<Argument> arguments = {{"a_offsets", first.offsets},  {"a", first.indices},
                                     {"b_offsets", second.offsets}, {"b", second.indices},
                                     {"places", places.view()},     {"is_new", is_new.view()}};
  arguments.emplace_back("first_entries", stretch_in(totals, 0, 1));
  run_helper(job.compiler, kRankSecond, types, arguments, job.stream);
  arguments.pop_back();
  prefix_sums(job, is_new, count, new_before, stretch_in(totals, 1, 1));
  const std::vector<int64_t> counts = job.read(totals);
  const int64_t entries = counts[0] + counts[1];

  const Lines lines = {job.result(job.offset_type(entries), job.lines + 1),
                       job.result(job.key_type(), entries)};
  types.insert({{"Offset", lines.offsets.type()}, {"Key", job.key_type()}});
  arguments.insert(arguments.end(), {{"new_before", new_before.view()},
                                     {"offsets", lines.offsets.view()},
                                     {"indices", lines.indices.view()}});
  run_helper(job.compiler, kPlaceBoth, types, arguments, job.stream);
  return lines;
}

// No branch depends on the coordinates.
template <class Key, class First, class Second>
Key* merge_line(const First* first, const First* first_end, const Second* second, const Second* second_end,
                Key* next) {
  while (first != first_end && second != second_end) {
    const auto left = static_cast<Key>(*first);
    const auto right = static_cast<Key>(*second);
    *next++ = std::min(left, right);
    first += left <= right;
    second += right <= left;
  }
  while (first != first_end) *next++ = static_cast<Key>(*first++);
  while (second != second_end) *next++ = static_cast<Key>(*second++);
  return next;
}

template <class Key, class First, class Second>
Lines united_on_host(const PatternJob& job, const Operand& first, const Operand& second) {
  const auto* left = static_cast<const First*>(first.indices.data);
  const auto* right = static_cast<const Second*>(second.indices.data);
  return lines_in_runs<Key>(
      job, [&](int64_t line, int64_t end, std::span<int64_t> lengths, inspect::Coordinates<Key>& found) {
        const auto offsets_at = [&](int64_t at) {
          return std::pair(integer_at(first.offsets, at), integer_at(second.offsets, at));
        };
        for (auto from = offsets_at(line); line < end; ++line) {
          const auto to = offsets_at(line + 1);
          Key* const start = found.room_for(to.first - from.first + to.second - from.second);
          lengths[line] =
              merge_line(left + from.first, left + to.first, right + from.second, right + to.second, start) -
              start;
          found.keep(lengths[line]);
          from = to;
        }
      });
}

// Calls `use` with a zero of the type.
template <class Use>
Lines with_index(Type type, const Use& use) {
  return type == Type::i32 ? use(int32_t{0}) : use(int64_t{0});
}

Lines united_pair(const PatternJob& job, const Operand& first, const Operand& second) {
  if (job.compiler.target().kind != Target::Kind::cpu) return united_on_gpu(job, first, second);
  return with_index(job.key_type(), [&]<class Key>(Key) {
    return with_index(first.indices.type, [&]<class First>(First) {
      return with_index(second.indices.type, [&]<class Second>(Second) {
        return united_on_host<Key, First, Second>(job, first, second);
      });
    });
  });
}

}  // namespace

Lines united(const PatternJob& job, std::span<const SparseView> operands) {
  Operand so_far = {operands[0].offsets, operands[0].indices};
  Lines lines;
  // A lone operand is united with itself, which copies it.
  for (size_t at = operands.size() > 1 ? 1 : 0; at < operands.size(); ++at) {
    PatternJob step = job;
    step.outlasts_call = job.outlasts_call && at + 1 == operands.size();
    lines = united_pair(step, so_far, {operands[at].offsets, operands[at].indices});
    so_far = {lines.offsets, lines.indices};
  }
  return lines;
}

}  // namespace sparloom::driver
