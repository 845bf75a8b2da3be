// How a failed Check reaches the host. The first thread to fail claims a word of device memory, and then
// writes its report to the host's memory, where looking for it costs one load.
#pragma once

#include <atomic>
#include <deque>
#include <map>

#include "ir/evaluate.h"
#include "runtime/cuda/context.h"

namespace sparloom::runtime::cuda {

// The generated code's `sl_faults`.
struct FaultParameter {
  Address claimed = 0;
  Address report = 0;
  int64_t launch = 0;
};

// What the generated `sl_check` writes. `launch` comes last, and is 0 until then.
struct alignas(64) FaultReport {
  std::atomic<int64_t> launch = 0;
  int64_t site = 0;
  ir::Fault fault;
};

struct FaultSlot {
  FaultReport* report = nullptr;
  FaultParameter parameter;
};

// The slots of one context, and the messages of its launches. Thread-safe.
class FaultBoard {
 public:
  explicit FaultBoard(std::shared_ptr<Context> context) : context_(std::move(context)) {}

  // Gives a launch with these checks its number.
  int64_t enroll(std::vector<ir::Expr> checks);
  void withdraw(int64_t launch);

  FaultSlot take_slot();
  void return_slot(const FaultSlot& slot);

  // If the slot holds a report, throws it, and frees the slot once the stream's work so far is done.
  void throw_report(const FaultSlot& slot, Handle stream);

 private:
  void keep_spare_slots();
  ir::UserError error_of(const FaultReport& report) const;

  std::shared_ptr<Context> context_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<void>> memory_;
  std::deque<FaultSlot> spare_;
  std::map<int64_t, std::vector<ir::Expr>> checks_;
  std::deque<int64_t> withdrawn_;
  int64_t last_launch_ = 0;
};

// One kernel's or plan's slot, which it takes when it first runs a Check. Thread-safe.
class FaultMailbox {
 public:
  FaultMailbox() = default;
  FaultMailbox(const FaultMailbox&) = delete;
  FaultMailbox& operator=(const FaultMailbox&) = delete;
  ~FaultMailbox();

  FaultParameter parameter(const std::shared_ptr<FaultBoard>& board, int64_t launch);
  void throw_if_faulted(Handle stream);

 private:
  std::mutex mutex_;
  std::atomic<bool> has_slot_ = false;
  std::shared_ptr<FaultBoard> board_;
  FaultSlot slot_;
};

}  // namespace sparloom::runtime::cuda
