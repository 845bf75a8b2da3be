// On a GPU: count each line's candidates, scan, list them, drop their repeats, scan, and gather. The counts
// stay there, and the host waits only for the two totals that it must allocate.
#include <algorithm>

#include "frontend/driver/expand/accumulators.h"
#include "frontend/driver/expand/helpers.h"
#include "frontend/driver/expand/prefix_sums.h"

namespace sparloom::driver {
namespace {

// In candidates, each of which has two keys' room. The simulator's are small, so that its inputs make
// several.
constexpr int64_t kBatch = 1 << 25;
constexpr int64_t kSimulatedBatch = 1 << 12;

constexpr std::string_view kStartCursors = R"(
kernel start_cursors(starts: i64[L + 1]) -> (cursors: i64[L]) { cursors[l] = starts[l] - starts[0] }
)";

constexpr std::string_view kCountAgain = R"(
kernel count_again(starts: i64[L + 1], cursors: i64[L], inout counts: i64[L], inout differs: i64[1]) {
  for l in 0..L {
    let count = cursors[l] - (starts[l] - starts[0])
    if count != counts[l] { differs[0] max= 1 }
    counts[l] = count
  }
}
)";

class GpuPattern {
 public:
  explicit GpuPattern(const ListJob& job)
      : job_(job),
        counts_(job.scratch(Type::i64, job.lines)),
        starts_(job.scratch(Type::i64, job.lines + 1)),
        lengths_(job.scratch(Type::i64, job.lines)),
        total_(job.scratch(Type::i64, 1)) {}

  Lines find() && {
    job_.run(job_.kernels.count.value(), {{job_.work.counts, counts_.view()}});
    job_.until_counts_agree([&] { return try_counts(); });
    return found_;
  }

 private:
  struct Batch {
    int64_t first = 0;
    int64_t lines = 0;
    int64_t candidates = 0;
  };

  bool try_counts() {
    prefix_sums(job_, counts_, job_.lines, starts_, total_);
    const int64_t candidates = job_.read(total_)[0];
    job_.kernels.count.value().check(job_.stream);
    const std::vector<Batch> batches = batches_of(candidates);
    // With one batch that cannot pass 32 bits, the result is made in place.
    const bool is_whole = batches.size() == 1 && candidates <= INT32_MAX;
    std::vector<Lines> parts;
    bool agrees = true;
    for (const Batch& batch : batches) {
      const Array offsets = is_whole ? job_.result(job_.offset_type(candidates), batch.lines + 1)
                                     : job_.scratch(Type::i64, batch.lines + 1);
      const Listed listed = {batch.lines, batch.candidates, stretch_in(starts_, batch.first, batch.lines + 1),
                             job_.room(job_.key_type(), batch.candidates)};
      agrees = list(batch.first, listed) && agrees;
      if (!agrees) continue;
      Accumulators accumulators(job_, listed, stretch_in(lengths_, batch.first, batch.lines));
      const int64_t entries = accumulators.finish(offsets);
      job_.kernels.fill.value().check(job_.stream);
      const Array indices = job_.result(job_.key_type(), entries);
      accumulators.gather(offsets, indices);
      parts.push_back({is_whole ? offsets : Array(), indices});
    }
    if (agrees) found_ = is_whole ? parts[0] : joined(parts);
    return agrees;
  }

  std::vector<Batch> batches_of(int64_t candidates) const {
    const int64_t most = job_.compiler.target().kind == Target::Kind::sim ? kSimulatedBatch : kBatch;
    if (candidates <= most || !job_.work.by_lines) return {{0, job_.lines, candidates}};
    const std::vector<int64_t> starts = job_.read(starts_);
    std::vector<Batch> batches;
    for (auto first = starts.begin(); first + 1 != starts.end();) {
      const auto end = std::upper_bound(first + 2, starts.end(), *first + most) - 1;
      batches.push_back({first - starts.begin(), end - first, *end - *first});
      first = end;
    }
    return batches;
  }

  // Gives whether each line had the candidates that were counted. Otherwise it corrects the counts.
  bool list(int64_t first, const Listed& listed) const {
    const coiteration::FindPattern& work = job_.work;
    const bool is_swept = !work.starts.empty();
    const Array cursors = is_swept ? job_.zeros(listed.lines) : job_.scratch(Type::i64, listed.lines);
    if (!is_swept)
      run_helper(job_.compiler, kStartCursors, {}, {{"starts", listed.starts}, {"cursors", cursors.view()}},
                 job_.stream);
    if (listed.lines > 0 || !work.by_lines) {
      job_.run(job_.kernels.fill.value(), {{work.keys, listed.keys.view()},
                                           {work.starts, listed.starts},
                                           {work.cursors, cursors.view()},
                                           {work.first, first}});
    }
    if (is_swept) return true;
    const Array differs = job_.zeros(1);
    run_helper(job_.compiler, kCountAgain, {},
               {{"starts", listed.starts},
                {"cursors", cursors.view()},
                {"counts", stretch_in(counts_, first, listed.lines)},
                {"differs", differs.view()}},
               job_.stream);
    const bool agrees = job_.read(differs)[0] == 0;
    job_.kernels.fill.value().check(job_.stream);
    return agrees;
  }

  Lines joined(const std::vector<Lines>& parts) const {
    int64_t entries = 0;
    for (const Lines& part : parts) entries += part.indices.size();
    const Lines all = {job_.result(job_.offset_type(entries), job_.lines + 1),
                       job_.result(job_.key_type(), entries)};
    prefix_sums(job_, lengths_, job_.lines, all.offsets, total_);
    char* next = static_cast<char*>(all.indices.data());
    for (const Lines& part : parts) {
      const auto bytes = static_cast<size_t>(part.indices.size() * size_in_bytes(job_.key_type()));
      if (bytes > 0) job_.compiler.backend().copy(next, part.indices.data(), bytes, job_.stream);
      next += bytes;
    }
    return all;
  }

  const ListJob& job_;
  Array counts_, starts_;  // of the candidates
  Array lengths_;
  Array total_;
  Lines found_;
};

}  // namespace

Lines pattern_on_gpu(const ListJob& job) { return GpuPattern(job).find(); }

}  // namespace sparloom::driver
