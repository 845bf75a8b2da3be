// On a CPU, each thread takes runs of lines, and lists no more of them at once than stays in its cache.
#include <algorithm>
#include <mutex>
#include <numeric>

#include "frontend/driver/call/layout.h"
#include "frontend/driver/call/transfer.h"
#include "frontend/driver/expand/host_runs.h"

namespace sparloom::driver {
namespace {

constexpr int64_t kBatch = 1 << 16;  // candidates
constexpr int64_t kMostLinesInABatch = 1 << 12;

template <class Key>
class HostPattern {
 public:
  explicit HostPattern(const ListJob& job) : job_(job) {}

  Lines find() && {
    if (!job_.work.by_lines) list_all();
    return lines_in_runs<Key>(
        job_, [&](int64_t first, int64_t end, std::span<int64_t> lengths, inspect::Coordinates<Key>& found) {
          find_run(first, end, {lengths, found});
        });
  }

 private:
  struct Scratch {
    inspect::LineMerger<Key> merger;
    Array keys, ends;
  };

  struct Run {
    std::span<int64_t> lengths;
    inspect::Coordinates<Key>& found;
  };

  void list_all() {
    const coiteration::FindPattern& work = job_.work;
    const Array counts = job_.scratch(Type::i64, job_.lines);
    job_.run(job_.kernels.count.value(), {{work.counts, counts.view()}});
    const std::span<int64_t> cells(static_cast<int64_t*>(counts.data()), job_.lines);
    starts_.resize(job_.lines + 1);
    job_.until_counts_agree([&] {
      std::inclusive_scan(cells.begin(), cells.end(), starts_.begin() + 1);
      keys_ = job_.scratch(job_.key_type(), starts_.back());
      std::copy_n(starts_.begin(), job_.lines, cells.begin());
      job_.run(job_.kernels.fill.value(), {{work.keys, keys_.view()}, {work.cursors, counts.view()}});
      const bool agrees = std::equal(cells.begin(), cells.end(), starts_.begin() + 1);
      std::transform(cells.begin(), cells.end(), starts_.begin(), cells.begin(), std::minus());
      return agrees;
    });
  }

  std::unique_ptr<Scratch> take_scratch() {
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) return std::make_unique<Scratch>(Scratch{{job_.extent, job_.affords_dense_line}});
    std::unique_ptr<Scratch> scratch = std::move(idle_.back());
    idle_.pop_back();
    return scratch;
  }

  void find_run(int64_t line, int64_t end, const Run& run) {
    std::unique_ptr<Scratch> scratch = take_scratch();
    while (line < end) {
      if (job_.work.by_lines) {
        line = take_batch(line, std::min(end, line + kMostLinesInABatch), *scratch, run);
      } else {
        merge(line, keys_, starts_[line], starts_[line + 1], *scratch, run);
        ++line;
      }
    }
    const std::lock_guard lock(mutex_);
    idle_.push_back(std::move(scratch));
  }

  static void merge(int64_t line, const Array& keys, int64_t begin, int64_t end, Scratch& scratch,
                    const Run& run) {
    const std::span<const Key> candidates(static_cast<const Key*>(keys.data()) + begin,
                                          static_cast<size_t>(end - begin));
    run.lengths[line] = static_cast<int64_t>(scratch.merger.append_distinct(candidates, run.found));
  }

  // Gives the first line that is left.
  int64_t take_batch(int64_t first, int64_t end, Scratch& scratch, const Run& run) {
    // The host's allocator may not be ready for our threads.
    const auto own_memory = [](Type type, int64_t length) {
      return allocate_on_host(row_major(type, {length}, Device::host()));
    };
    if (scratch.keys.size() == 0) {
      scratch.keys = own_memory(type_of<Key>(), 2 * kBatch);
      scratch.ends = own_memory(Type::i64, kMostLinesInABatch);
    }
    const coiteration::FindPattern& work = job_.work;
    job_.run(job_.kernels.fill.value(), {{work.keys, scratch.keys.view()},
                                         {work.ends, scratch.ends.view()},
                                         {work.first, first},
                                         {work.end, end},
                                         {work.enough, kBatch}});
    const std::span<const int64_t> ends = scratch.ends.template elements<int64_t>();
    const int64_t capacity = scratch.keys.size();
    int64_t line = first;
    for (int64_t begin = 0; line < end && begin < kBatch; begin = ends[line++ - first]) {
      if (ends[line - first] > capacity) {
        scratch.keys = own_memory(type_of<Key>(), 2 * ends[line - first]);
        break;
      }
      merge(line, scratch.keys, begin, ends[line - first], scratch, run);
    }
    return line;
  }

  const ListJob& job_;
  // All the candidates, unless they come by lines.
  Array keys_;
  std::vector<int64_t> starts_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Scratch>> idle_;
};

}  // namespace

Lines pattern_on_host(const ListJob& job) {
  return job.key_type() == Type::i32 ? HostPattern<int32_t>(job).find() : HostPattern<int64_t>(job).find();
}

}  // namespace sparloom::driver
