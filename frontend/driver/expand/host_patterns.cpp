// On a CPU, each thread takes runs of lines, and lists no more of them at once than stays in its cache.
#include <algorithm>
#include <mutex>

#include "frontend/driver/call/layout.h"
#include "frontend/driver/call/transfer.h"
#include "frontend/driver/expand/patterns.h"
#include "runtime/inspect/line_merger.h"

namespace sparloom::driver {
namespace {

constexpr int64_t kBatch = 1 << 16;  // candidates
constexpr int64_t kMostLinesInABatch = 1 << 12;
// So many for each thread, since lines are uneven.
constexpr int64_t kRunsForAThread = 32;

template <class Key>
class HostPattern {
 public:
  explicit HostPattern(const PatternJob& job)
      : job_(job), backend_(job.compiler.backend()), lengths_(job.lines) {
    const int64_t wanted = backend_.threads() == 1 ? 1 : backend_.threads() * kRunsForAThread;
    // A run of a few lines would not repay its call.
    constexpr int64_t kFewestLines = 16;
    run_length_ = std::max((job.lines + wanted - 1) / wanted, kFewestLines);
    runs_.resize((job.lines + run_length_ - 1) / run_length_);
  }

  Lines find() && {
    if (!job_.work.by_lines) all_ = list_candidates(job_, 0, job_.count_candidates());
    backend_.for_each_task(std::ssize(runs_), [&](int64_t run) { find_run(run); });
    std::vector<int64_t> starts = {0};
    for (const inspect::Coordinates<Key>& run : runs_) starts.push_back(starts.back() + run.size());
    const Array indices = job_.result(type_of<Key>(), starts.back());
    backend_.for_each_task(std::ssize(runs_), [&](int64_t run) {
      std::move(runs_[run]).move_to(static_cast<Key*>(indices.data()) + starts[run]);
    });
    return {offsets_of_lines(job_, lengths_), indices};
  }

 private:
  struct Scratch {
    inspect::LineMerger<Key> merger;
    Array keys, ends;
  };

  std::unique_ptr<Scratch> take_scratch() {
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) return std::make_unique<Scratch>(Scratch{{job_.extent, job_.affords_dense_line}});
    std::unique_ptr<Scratch> scratch = std::move(idle_.back());
    idle_.pop_back();
    return scratch;
  }

  void find_run(int64_t run) {
    std::unique_ptr<Scratch> scratch = take_scratch();
    const int64_t end = std::min(job_.lines, (run + 1) * run_length_);
    for (int64_t line = run * run_length_; line < end;) {
      if (job_.work.by_lines) {
        line = take_batch(line, std::min(end, line + kMostLinesInABatch), *scratch, runs_[run]);
      } else {
        merge(line, all_.keys, all_.starts[line], all_.starts[line + 1], *scratch, runs_[run]);
        ++line;
      }
    }
    const std::lock_guard lock(mutex_);
    idle_.push_back(std::move(scratch));
  }

  void merge(int64_t line, const Array& keys, int64_t begin, int64_t end, Scratch& scratch,
             inspect::Coordinates<Key>& found) {
    const std::span<const Key> candidates(static_cast<const Key*>(keys.data()) + begin,
                                          static_cast<size_t>(end - begin));
    lengths_[line] = static_cast<int64_t>(scratch.merger.append_distinct(candidates, found));
  }

  // Gives the first line that is left.
  int64_t take_batch(int64_t first, int64_t end, Scratch& scratch, inspect::Coordinates<Key>& found) {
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
      merge(line, scratch.keys, begin, ends[line - first], scratch, found);
    }
    return line;
  }

  const PatternJob& job_;
  backend::Backend& backend_;
  std::vector<int64_t> lengths_;
  int64_t run_length_ = 0;
  std::vector<inspect::Coordinates<Key>> runs_;
  Listed all_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Scratch>> idle_;
};

}  // namespace

Lines pattern_on_host(const PatternJob& job) {
  return job.key_type() == Type::i32 ? HostPattern<int32_t>(job).find() : HostPattern<int64_t>(job).find();
}

}  // namespace sparloom::driver
