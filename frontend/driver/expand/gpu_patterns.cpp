// On a GPU, every candidate has a thread, so no line's length matters. The lines of a batch are sorted by
// merging runs of doubling length, and a scan then numbers the coordinates that differ from the one before.
#include <algorithm>
#include <numeric>

#include "frontend/driver/expand/answers.h"
#include "frontend/driver/expand/patterns.h"

namespace sparloom::driver {
namespace {

// In candidates, of some 20 bytes each. The simulator's are small, so that its inputs make several.
constexpr int64_t kBatch = 1 << 25;
constexpr int64_t kSimulatedBatch = 1 << 12;

// Each place of the result finds, by halving, how many of those before it come from the left run.
constexpr std::string_view kMergeRuns = R"(
kernel merge_runs<Key, Line>(starts: i64[L + 1], owners: Line[P], keys: Key[P], shift: i64) -> (
    merged: Key[P]) {
  for p in 0..P {
    let first = starts[owners[p]]
    let past = starts[owners[p] + 1]
    let left = first + ((p - first) >> (shift + 1) << (shift + 1))
    let right = min(left + (1 << shift), past)
    let end = min(right + (1 << shift), past)
    local low: i64 = max(left, p - (end - right))
    local high: i64 = min(p, right)
    while low < high {
      let middle = (low + high) >> 1
      if keys[middle] <= keys[right + p - middle - 1] { low = middle + 1 } else { high = middle }
    }
    let other = right + p - low
    merged[p] = keys[select(other == end or (low < right and keys[low] <= keys[other]), low, other)]
  }
}
)";

constexpr std::string_view kKeepDistinct = R"(
kernel keep_distinct<Key, Line>(starts: i64[L + 1], owners: Line[P], keys: Key[P], inout distinct: Key[P]) -> (
    ends: i64[L]) {
  temp is_new: u8[P]
  temp kept: i64[P]
  is_new[p] = p == 0 or owners[p - 1] != owners[p] or keys[p - 1] != keys[p]
  kept[p] = sum(is_new[q] for q in 0..p + 1)
  distinct[kept[p] - 1] = keys[p]
  ends[l] = select(starts[l + 1] > 0, kept[starts[l + 1] - 1], 0)
}
)";

// Turns the counts of candidates into those of distinct ones, and gives these.
Array distinct_of_batch(const PatternJob& job, int64_t first_line, std::span<int64_t> counts) {
  backend::Backend& backend = job.compiler.backend();
  Listed listed = list_candidates(job, first_line, counts);
  int64_t longest = 0;
  for (size_t line = 0; line < counts.size(); ++line)
    longest = std::max(longest, counts[line] = listed.starts[line + 1] - listed.starts[line]);
  if (longest == 0) return {};

  const Array starts = job.scratch(Type::i64, std::ssize(listed.starts));
  backend.upload(starts.data(), listed.starts.data(), listed.starts.size() * sizeof(int64_t), job.stream);
  Array spare = job.scratch(job.key_type(), listed.keys.size());
  const auto run = [&](std::string_view text, std::vector<Argument> arguments) {
    arguments.insert(
        arguments.end(),
        {{"starts", starts.view()}, {"owners", listed.owners.view()}, {"keys", listed.keys.view()}});
    run_helper(job.compiler, text, {{"Key", job.key_type()}, {"Line", listed.owners.type()}}, arguments,
               job.stream);
  };
  for (int64_t shift = 0; (int64_t{1} << shift) < longest; ++shift) {
    run(kMergeRuns, {{"shift", shift}, {"merged", spare.view()}});
    std::swap(listed.keys, spare);
  }
  const Array ends = job.scratch(Type::i64, std::ssize(counts));
  run(kKeepDistinct, {{"distinct", spare.view()}, {"ends", ends.view()}});
  backend.download(counts.data(), ends.data(), counts.size_bytes(), job.stream);
  const Array distinct = job.scratch(job.key_type(), counts.back());
  backend.copy(distinct.data(), spare.data(), counts.back() * size_in_bytes(job.key_type()), job.stream);
  std::adjacent_difference(counts.begin(), counts.end(), counts.begin());
  return distinct;
}

}  // namespace

Lines pattern_on_gpu(const PatternJob& job) {
  std::vector<int64_t> counts = job.count_candidates();
  const int64_t most = job.compiler.target().kind == Target::Kind::sim ? kSimulatedBatch : kBatch;
  std::vector<Array> batches;
  int64_t entries = 0;
  for (int64_t first = 0, end = 0; first < job.lines; first = end) {
    int64_t candidates = counts[end++];
    while (end < job.lines && (!job.work.by_lines || candidates + counts[end] <= most))
      candidates += counts[end++];
    entries +=
        batches.emplace_back(distinct_of_batch(job, first, std::span(counts).subspan(first, end - first)))
            .size();
  }
  const Array indices = job.result(job.key_type(), entries);
  char* next = static_cast<char*>(indices.data());
  for (const Array& batch : batches) {
    const auto bytes = static_cast<size_t>(batch.size() * size_in_bytes(job.key_type()));
    if (bytes > 0) job.compiler.backend().copy(next, batch.data(), bytes, job.stream);
    next += bytes;
  }
  return {offsets_of_lines(job, counts), indices};
}

}  // namespace sparloom::driver
