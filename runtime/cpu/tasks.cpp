#include "runtime/cpu/tasks.h"

#include <fmt/format.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <new>

#include "runtime/cpu/pool.h"
#include "runtime/process/fork.h"

namespace sparloom::runtime::cpu {
namespace {

constexpr std::align_val_t kScratchAlignment{64};
constexpr int kMostShares = 64;
constexpr int64_t kChunksInAShare = 32;

class Scratch {
 public:
  ~Scratch() { ::operator delete(memory_, kScratchAlignment); }

  // Null if there is not that much memory.
  void* at_least(int64_t bytes) {
    if (bytes > bytes_) {
      void* larger = ::operator new(static_cast<size_t>(bytes), kScratchAlignment, std::nothrow);
      if (larger == nullptr) return nullptr;
      ::operator delete(memory_, kScratchAlignment);
      memory_ = larger;
      bytes_ = bytes;
    }
    return memory_;
  }

 private:
  void* memory_ = nullptr;
  int64_t bytes_ = 0;
};

std::optional<pthread_key_t> make_scratch_key() {
  pthread_key_t made{};
  if (pthread_key_create(&made, [](void* owned) { delete static_cast<Scratch*>(owned); }) != 0) return {};
  return made;
}

// It is kept under a pthread key and is not thread_local, so that a static destructor can still run a kernel.
void* scratch_of_this_thread(int64_t bytes) {
  const std::optional<pthread_key_t>& key = made_once<make_scratch_key>();
  if (!key) return nullptr;
  if (pthread_getspecific(*key) == nullptr) pthread_setspecific(*key, new (std::nothrow) Scratch);
  auto* scratch = static_cast<Scratch*>(pthread_getspecific(*key));
  return scratch != nullptr ? scratch->at_least(bytes) : nullptr;
}

[[noreturn]] void out_of_scratch(int64_t bytes) {
  throw ir::UserError(
      ir::ErrorKind::OutOfMemory, {},
      fmt::format("out of memory: cannot allocate {} bytes for a thread's shared and local arrays", bytes));
}

std::optional<FailedCheck> run_range(const Tasks& tasks, int64_t first, int64_t end, void* scratch) {
  ir::Fault fault;
  const int32_t failed = tasks.function(tasks.arguments, first, end, scratch, &fault);
  if (failed == 0) return std::nullopt;
  return FailedCheck{static_cast<size_t>(failed - 1), fault};
}

// Each participant starts on a share of its own, which from one call to the next is still in its cache.
// Then it helps with the others.
class SharedTasks final : public Job {
 public:
  SharedTasks(const Tasks& tasks, int threads)
      : tasks_(tasks),
        share_count_(std::min(threads, kMostShares)),
        chunk_(tasks.come_in_runs ? tasks.count
                                  : std::max<int64_t>(1, tasks.count / (threads * kChunksInAShare))),
        failed_from_(tasks.count) {
    const auto start = [&](int64_t share) {
      return tasks.count / share_count_ * share + std::min(share, tasks.count % share_count_);
    };
    for (int share = 0; share < share_count_; ++share) shares_[share] = {start(share), start(share + 1)};
  }

  void take_part(int participant) noexcept override {
    void* scratch = tasks_.scratch_bytes > 0 ? scratch_of_this_thread(tasks_.scratch_bytes) : nullptr;
    if (tasks_.scratch_bytes > 0 && scratch == nullptr) {
      lacked_scratch_.store(true, std::memory_order_relaxed);
      return;
    }
    for (int turn = 0; turn < share_count_; ++turn)
      drain(shares_[(participant + turn) % share_count_], scratch);
    drained_.store(true, std::memory_order_relaxed);
  }

  std::optional<FailedCheck> outcome(const Warn& warn) const {
    if (!drained_) out_of_scratch(tasks_.scratch_bytes);
    if (lacked_scratch_ && warn) {
      warn("this kernel runs on fewer threads, because some had no memory for its shared and local arrays");
    }
    return failure_;
  }

 private:
  struct alignas(64) Share {
    int64_t next, end;
  };

  void drain(Share& share, void* scratch) {
    const std::atomic_ref next(share.next);
    while (next.load(std::memory_order_relaxed) < share.end) {
      const int64_t first = next.fetch_add(chunk_, std::memory_order_relaxed);
      if (first >= share.end || first > failed_from_.load(std::memory_order_relaxed)) return;
      if (const auto failure = run_range(tasks_, first, std::min(first + chunk_, share.end), scratch)) {
        const std::lock_guard lock(failing_);
        if (first < failed_from_) {
          failed_from_ = first;
          failure_ = failure;
        }
      }
    }
  }

  std::array<Share, kMostShares> shares_;
  const Tasks& tasks_;
  int share_count_;
  int64_t chunk_;
  std::atomic<int64_t> failed_from_;  // where the earliest chunk that has failed starts
  std::atomic<bool> drained_ = false;
  std::atomic<bool> lacked_scratch_ = false;
  std::mutex failing_;
  std::optional<FailedCheck> failure_;
};

std::optional<FailedCheck> run_together(const Tasks& tasks, const Threads& threads, const Warn& warn) {
  const int count = static_cast<int>(std::min<int64_t>(threads.count, tasks.count));
  SharedTasks job(tasks, count);
  if (threads.parallel_for) {
    threads.parallel_for(count, [&job](int participant) { job.take_part(participant); });
  } else if (const int available = share(job, count); available < count && warn) {
    warn(fmt::format("this kernel runs on {} thread{}, because the system refused to start more", available,
                     available == 1 ? "" : "s"));
  }
  return job.outcome(warn);
}

class TasksInTurn final : public Job {
 public:
  TasksInTurn(int64_t count, const std::function<void(int64_t)>& task) : task_(task), end_(count) {}

  void take_part(int) noexcept override {
    for (int64_t at = next_++; at < end_; at = next_++) {
      try {
        task_(at);
      } catch (...) {
        const std::lock_guard lock(failing_);
        if (at >= end_) return;
        end_ = at;
        error_ = std::current_exception();
      }
    }
  }

  void throw_if_failed() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  const std::function<void(int64_t)>& task_;
  std::atomic<int64_t> next_ = 0;
  std::atomic<int64_t> end_;  // the lowest task that has failed, or else the count
  std::mutex failing_;
  std::exception_ptr error_;
};

}  // namespace

void for_each_task(int64_t count, const Threads& threads, const std::function<void(int64_t)>& task) {
  TasksInTurn job(count, task);
  const int participants = static_cast<int>(std::min<int64_t>(threads.count, count));
  if (participants <= 1) {
    job.take_part(0);
  } else if (threads.parallel_for) {
    threads.parallel_for(participants, [&job](int participant) { job.take_part(participant); });
  } else {
    share(job, participants);
  }
  job.throw_if_failed();
}

std::optional<FailedCheck> run_tasks(const Tasks& tasks, const Threads& threads, const Warn& warn) {
  if (tasks.count <= 0) return std::nullopt;
  if (tasks.count > 1 && threads.count > 1) {
    const std::optional<FailedCheck> failure = run_together(tasks, threads, warn);
    // Which failure comes first would depend on how the tasks were divided, so they are run again as one.
    if (!failure || !tasks.come_in_runs) return failure;
  }
  void* scratch = tasks.scratch_bytes > 0 ? scratch_of_this_thread(tasks.scratch_bytes) : nullptr;
  if (tasks.scratch_bytes > 0 && scratch == nullptr) out_of_scratch(tasks.scratch_bytes);
  return run_range(tasks, 0, tasks.count, scratch);
}

}  // namespace sparloom::runtime::cpu
